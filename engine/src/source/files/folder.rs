//! Which files on a local disk an input names, and in what order.

use std::cmp::Ordering;
use std::collections::HashSet;
use std::fs::{self, DirEntry, ReadDir};
use std::io::{self, ErrorKind};
use std::path::{self, Path, PathBuf};

use glob::{MatchOptions, Pattern};

use super::FileError;
use super::disk::stamp;
use super::input::{Input, real_path, split_pattern};

/// The most names that one blocking call looks at.
const NAMES_IN_STEP: usize = 4096;

/// One of an input's files.
pub(super) struct FoundFile {
    /// Its path within the input's folder, which is the same wherever that is mounted.
    pub(super) name: Box<str>,
    /// Its path without links, if there is one between the folder and it.
    real_path: Option<Box<Path>>,
    /// Its stamp and size.
    pub(super) state: Result<(u64, u64), Box<FileError>>,
}

/// An input's files, in order.
pub(super) struct Folder {
    real_path: PathBuf,
    pub(super) files: Vec<FoundFile>,
}

impl Folder {
    pub(super) fn real_path(&self, file: &FoundFile) -> PathBuf {
        match &file.real_path {
            Some(path) => path.to_path_buf(),
            None => self.real_name(&file.name),
        }
    }

    /// The folder's path without links, and a file's name as it is.
    pub(super) fn real_name(&self, name: &str) -> PathBuf {
        self.real_path.join(name)
    }
}

/// A search for an input's files.
pub(super) struct Walk {
    input: Input,
    /// The pattern's parts, where `None` is `**`.
    parts: Vec<Option<Pattern>>,
    /// The folders still to be read.
    pending: Vec<Subfolder>,
    open: Option<(Subfolder, ReadDir)>,
    /// The targets of the links to folders that have been followed, lest they loop.
    followed: HashSet<(PathBuf, usize)>,
    folder: Folder,
}

/// A folder that the pattern leads into.
#[derive(Clone)]
struct Subfolder {
    /// Within the input's folder.
    path: PathBuf,
    real_path: PathBuf,
    /// The part of the pattern that its entries must match.
    part: usize,
}

impl Walk {
    pub(super) fn new(input: Input) -> Self {
        Self {
            input,
            parts: Vec::new(),
            pending: Vec::new(),
            open: None,
            followed: HashSet::new(),
            folder: Folder {
                real_path: PathBuf::new(),
                files: Vec::new(),
            },
        }
    }

    /// Goes on for a while, and says whether it has finished.
    pub(super) fn step(&mut self) -> Result<bool, String> {
        match self.input.clone() {
            Input::Path(path) => {
                self.find(&path);
                return Ok(true);
            }
            Input::Glob(pattern) if self.parts.is_empty() => self.begin(&pattern)?,
            Input::Glob(_) => {}
        }
        for _ in 0..NAMES_IN_STEP {
            let Some((subfolder, mut entries)) = self.next_folder()? else {
                self.put_in_order();
                return Ok(true);
            };
            if let Some(entry) = entries.next() {
                let looked = entry.and_then(|entry| self.look(&subfolder, &entry));
                looked.map_err(|error| unreadable(&subfolder, &error))?;
                self.open = Some((subfolder, entries));
            }
        }
        Ok(false)
    }

    pub(super) fn finish(self) -> Folder {
        self.folder
    }

    fn find(&mut self, path: &Path) {
        let state = match fs::metadata(path).map_err(FileError::from) {
            Err(FileError::NotFound) => return,
            other => other.and_then(|metadata| Ok((stamp(&metadata)?, metadata.len()))),
        };
        let name = path.file_name().unwrap_or(path.as_os_str());
        self.folder.real_path = real_path(path.parent().unwrap_or(path));
        self.folder.files.push(FoundFile {
            name: name.to_string_lossy().into(),
            real_path: Some(real_path(path).into()),
            state: state.map_err(Box::new),
        });
    }

    fn begin(&mut self, pattern: &str) -> Result<(), String> {
        let (folder, rest) = split_pattern(pattern);
        let part = |part: &str| (part != "**").then(|| Pattern::new(part)).transpose();
        let parts = rest.iter().map(|text| part(&text.to_string_lossy()));
        let parts = parts.collect::<Result<_, _>>();
        self.parts = parts.map_err(|error| format!("{pattern}: {error}"))?;
        if self.parts.last().is_none_or(Option::is_none) {
            self.parts.push(Pattern::new("*").ok());
        }
        self.folder.real_path = real_path(&folder);
        self.pending.push(Subfolder {
            path: PathBuf::new(),
            real_path: self.folder.real_path.clone(),
            part: 0,
        });
        Ok(())
    }

    fn next_folder(&mut self) -> Result<Option<(Subfolder, ReadDir)>, String> {
        if let Some(open) = self.open.take() {
            return Ok(Some(open));
        }
        while let Some(subfolder) = self.pending.pop() {
            if self.parts[subfolder.part].is_none() {
                let part = subfolder.part + 1;
                self.pending.push(Subfolder {
                    part,
                    ..subfolder.clone()
                });
            }
            match fs::read_dir(&subfolder.real_path) {
                Ok(entries) => return Ok(Some((subfolder, entries))),
                Err(error) if is_absent(&error) => {}
                Err(error) => return Err(unreadable(&subfolder, &error)),
            }
        }
        Ok(None)
    }

    fn look(&mut self, subfolder: &Subfolder, entry: &DirEntry) -> io::Result<()> {
        let name = entry.file_name();
        let options = MatchOptions {
            require_literal_leading_dot: true,
            ..MatchOptions::new()
        };
        let part = match &self.parts[subfolder.part] {
            Some(part) if part.matches_with(&name.to_string_lossy(), options) => subfolder.part + 1,
            None if !name.as_encoded_bytes().starts_with(b".") => subfolder.part,
            _ => return Ok(()),
        };
        let kind = match entry.file_type() {
            Err(error) if is_absent(&error) => return Ok(()),
            other => other?,
        };
        let is_last = part == self.parts.len();
        if !is_last && kind.is_file() {
            return Ok(());
        }
        let (path, is_link) = (subfolder.path.join(&name), kind.is_symlink());
        let (real_path, metadata) = match is_link {
            true => (real_path(&entry.path()), fs::metadata(entry.path())),
            false => (entry.path(), entry.metadata()),
        };
        let is_folder = kind.is_dir() || metadata.as_ref().is_ok_and(|target| target.is_dir());
        if is_last && !is_folder {
            let state = match metadata {
                Err(error) if is_absent(&error) && !is_link => return Ok(()),
                Err(error) if is_absent(&error) => Err(FileError::BrokenLink),
                Err(error) => Err(error.into()),
                Ok(_) if path.to_str().is_none() => Err(FileError::Name),
                Ok(metadata) => stamp(&metadata).map(|stamp| (stamp, metadata.len())),
            };
            let is_direct = real_path.strip_prefix(&self.folder.real_path) == Ok(&path);
            self.folder.files.push(FoundFile {
                name: path.to_string_lossy().into(),
                real_path: (!is_direct).then(|| real_path.into()),
                state: state.map_err(Box::new),
            });
        } else if !is_last
            && is_folder
            && (!is_link || self.followed.insert((real_path.clone(), part)))
        {
            self.pending.push(Subfolder {
                path,
                real_path,
                part,
            });
        }
        Ok(())
    }

    /// Sorts the files, and leaves out further links to each.
    fn put_in_order(&mut self) {
        let Folder { real_path, files } = &mut self.folder;
        files.sort_unstable_by(|a, b| natural_order(&a.name, &b.name));
        files.dedup_by(|a, b| a.name == b.name);
        let is_listed = |target: &Path| {
            let name = target.strip_prefix(&*real_path).ok()?.to_str()?;
            files
                .binary_search_by(|file| natural_order(&file.name, name))
                .ok()
        };
        let targets = files.iter().filter_map(|file| file.real_path.clone());
        let mut taken: HashSet<_> = targets
            .filter(|target| is_listed(target).is_some())
            .collect();
        files.retain(|file| {
            file.real_path
                .clone()
                .is_none_or(|target| taken.insert(target))
        });
        files.shrink_to_fit();
    }
}

fn is_absent(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory)
}

fn unreadable(subfolder: &Subfolder, error: &io::Error) -> String {
    format!(
        "{}: the folder cannot be read ({error}); check its permissions, or narrow the pattern",
        subfolder.real_path.display()
    )
}

/// Compares names with each run of digits as a number, and keeps a folder's files together.
fn natural_order(a: &str, b: &str) -> Ordering {
    fn keys(name: &str) -> impl Iterator<Item = (u8, usize, &[u8])> {
        let runs = name
            .as_bytes()
            .chunk_by(|a, b| a.is_ascii_digit() && b.is_ascii_digit());
        runs.map(|run| match run[0] {
            b'0'..=b'9' => {
                let number = &run[run.iter().take_while(|&&digit| digit == b'0').count()..];
                (b'0', number.len(), number)
            }
            byte if path::is_separator(byte.into()) => (0, 0, run),
            byte => (byte, 0, run),
        })
    }
    keys(a).cmp(keys(b)).then_with(|| a.cmp(b))
}
