//! The files that an input names.

use std::io::{self, ErrorKind};
use std::path::PathBuf;

use super::backend::Storage;
use super::disk::real_path;
use super::error::Fault;
use super::folder::{Folder, FoundFile};
use super::location::Location;
use super::metadata::Metadata;
use super::sift::{self, Sift};
use super::steps::in_steps;
use super::walk::{self, Walk};
use crate::BoxError;
use crate::threads::blocking;

/// The files that a source reads: one, or those that match a [pattern](crate::source#globs).
#[derive(Clone, Debug)]
pub struct FileSet {
    /// The file, or the pattern.
    input: Location,
    is_glob: bool,
}

/// One of the files that a [`FileSet`] has found.
#[derive(Clone, Debug)]
pub struct Entry {
    name: Box<str>,
    full_name: String,
    location: Location,
    state: Result<Metadata, Box<Fault>>,
}

impl FileSet {
    /// Names one file, by its path or its address.
    pub fn open(path: impl Into<PathBuf>) -> Self {
        Self {
            input: Location::new(path),
            is_glob: false,
        }
    }

    /// Names the files that match a pattern.
    pub fn glob(pattern: impl Into<String>) -> Self {
        Self {
            input: Location::new(pattern.into()),
            is_glob: true,
        }
    }

    /// Gives the storage that an address is in. A path stays on the local disk.
    #[must_use]
    pub fn storage(mut self, storage: impl Storage) -> Self {
        self.input = self.input.storage(storage);
        self
    }

    /// The full path or pattern, without links, which suits [`Source::name`](crate::source::Source::name).
    pub fn name(&self) -> String {
        match (self.is_glob, self.input.address()) {
            (false, _) => self.input.full_name(),
            (true, Some(pattern)) => {
                let (folder, rest) = sift::split_pattern(pattern);
                folder + &rest
            }
            (true, None) => {
                let (folder, rest) = walk::split_pattern(&self.input.to_string());
                real_path(&folder).join(rest).display().to_string()
            }
        }
    }

    /// Whether it is a pattern.
    pub fn is_glob(&self) -> bool {
        self.is_glob
    }

    /// Finds the files, in the order of their names, with `9.csv` before `10.csv`. There may be none.
    ///
    /// # Cancel safety
    ///
    /// It changes nothing, so it may be dropped.
    pub async fn list(&self) -> Result<Vec<Entry>, BoxError> {
        let folder = self.search().await?;
        let entry = |file: &FoundFile| Entry {
            name: file.name.clone(),
            full_name: folder.real_path(file).display().to_string(),
            location: self.location(&file.name),
            state: file.state.clone(),
        };
        Ok(folder.files.iter().map(entry).collect())
    }

    /// The error for a listing that has found no file.
    pub fn nothing_there(&self) -> BoxError {
        match self.is_glob {
            true => format!("{}: no file matches; check the pattern", self.input).into(),
            false => self.input.error(ErrorKind::NotFound.into()),
        }
    }

    /// Where this process has the file with this [name](Entry::name).
    pub fn location(&self, name: &str) -> Location {
        let path = match (self.is_glob, self.input.address()) {
            (false, _) => return self.input.clone(),
            (true, Some(pattern)) => (sift::split_pattern(pattern).0 + name).into(),
            (true, None) => walk::split_pattern(&self.input.to_string()).0.join(name),
        };
        self.input.with_path(path)
    }

    pub(crate) fn is_local(&self) -> bool {
        self.input.local().is_some()
    }

    pub(crate) async fn search(&self) -> Result<Folder, BoxError> {
        let files = self.clone();
        let begin = move || Search::begin(&files).and_then(|mut it| Ok((it.step()?, it)));
        match blocking(begin).await? {
            (true, search) => Ok(search.finish()),
            (false, search) => Ok(in_steps(search, Search::step).await?.finish()),
        }
    }

    /// [`Self::search`], in one blocking call.
    pub(crate) fn search_at_once(&self) -> Result<Folder, BoxError> {
        let mut search = Search::begin(self)?;
        while !search.step()? {}
        Ok(search.finish())
    }
}

impl Entry {
    /// Its path within the input's folder, which is the same wherever that is mounted.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its address, or its full path without links.
    pub fn full_name(&self) -> &str {
        &self.full_name
    }

    /// Where to read it.
    pub fn location(&self) -> &Location {
        &self.location
    }

    /// The version that it had. It is an error if the name is that of a directory, a pipe, a broken
    /// link or the like.
    pub fn metadata(&self) -> Result<&Metadata, BoxError> {
        let state = self.state.as_ref();
        state.map_err(|fault| self.location.error(Fault::clone(fault).into()))
    }
}

enum Search {
    Done(Folder),
    Local(Box<Walk>),
    Stored(Box<Sift>),
}

impl Search {
    fn begin(FileSet { input, is_glob }: &FileSet) -> Result<Self, BoxError> {
        Ok(match (is_glob, input.address()) {
            (false, _) => Self::Done(single(input).map_err(|error| input.error(error))?),
            (true, Some(pattern)) => Self::Stored(Box::new(Sift::new(input, pattern)?)),
            (true, None) => Self::Local(Box::new(Walk::new(&input.to_string())?)),
        })
    }

    fn step(&mut self) -> Result<bool, BoxError> {
        match self {
            Self::Done(_) => Ok(true),
            Self::Local(walk) => Ok(walk.step()?),
            Self::Stored(sift) => sift.step(),
        }
    }

    fn finish(self) -> Folder {
        match self {
            Self::Done(folder) => folder,
            Self::Local(walk) => walk.folder,
            Self::Stored(sift) => sift.folder,
        }
    }
}

/// A folder that has only this file, if it is there.
fn single(file: &Location) -> io::Result<Folder> {
    let state = match file.find() {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Folder::default()),
        Err(error) if file.local().is_none() => return Err(error),
        other => other.map_err(|error| Box::new(error.into())),
    };
    let path = file.as_path();
    let (folder, name, target) = match file.address() {
        Some(address) => {
            let (folder, name) = address.split_at(address.rfind('/').map_or(0, |at| at + 1));
            (folder.into(), name.into(), None)
        }
        None => (
            real_path(path.parent().unwrap_or(path)),
            (path
                .file_name()
                .unwrap_or(path.as_os_str())
                .to_string_lossy())
            .into(),
            Some(real_path(path).into()),
        ),
    };
    Ok(Folder {
        real_path: folder,
        files: vec![FoundFile {
            name,
            real_path: target,
            state,
        }],
    })
}
