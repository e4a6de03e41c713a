//! Which files on a local disk an input names, and in what order.

use std::cmp::Ordering;
use std::collections::HashSet;
use std::fs::{self, DirEntry, ReadDir};
use std::io::{self, ErrorKind};
use std::path::{self, Component, Path, PathBuf};

use glob::{MatchOptions, Pattern};

use super::FileError;
use super::disk::{DiskFile, stamp};

/// The most names that one blocking call looks at.
const NAMES_IN_STEP: usize = 4096;

/// The files that a source reads.
#[derive(Clone, Debug)]
pub(in crate::source) enum Input {
    Path(PathBuf),
    Glob(String),
}

/// One of an input's files.
pub(super) struct Found {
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
    pub(super) files: Vec<Found>,
}

impl Folder {
    pub(super) fn real_path(&self, file: &Found) -> PathBuf {
        match &file.real_path {
            Some(path) => path.to_path_buf(),
            None => self.real_name(&file.name),
        }
    }

    pub(super) fn index_of(&self, name: &str) -> Option<usize> {
        let order = |file: &Found| natural_order(&file.name, name);
        self.files.binary_search_by(order).ok()
    }

    /// The folder's path without links, and a file's name as it is.
    pub(super) fn real_name(&self, name: &str) -> PathBuf {
        self.real_path.join(name)
    }
}

impl Input {
    /// The full path or pattern, without links.
    pub(in crate::source) fn name(&self) -> String {
        let path = match self {
            Self::Path(path) => real_path(path),
            Self::Glob(pattern) => {
                let (folder, rest) = split_pattern(pattern);
                real_path(&folder).join(rest)
            }
        };
        path.display().to_string()
    }

    pub(super) fn is_glob(&self) -> bool {
        matches!(self, Self::Glob(_))
    }

    /// The path of the file that has this name.
    pub(in crate::source) fn path(&self, name: &str) -> PathBuf {
        match self {
            Self::Path(path) => path.clone(),
            Self::Glob(pattern) => split_pattern(pattern).0.join(name),
        }
    }

    /// Why it cannot be read, when it has no file.
    pub(super) fn nothing_there(&self) -> String {
        match self {
            Self::Path(path) => FileError::NotFound.at(path),
            Self::Glob(pattern) => format!("{pattern}: no file matches; check the pattern"),
        }
    }
}

/// A search for an input's files.
pub(super) struct Walk {
    input: Input,
    /// The pattern's parts, where `None` is `**`.
    parts: Vec<Option<Pattern>>,
    /// The folders still to be read.
    pending: Vec<Visit>,
    open: Option<(Visit, ReadDir)>,
    /// The targets of the links to folders that have been followed, lest they loop.
    followed: HashSet<(PathBuf, usize)>,
    folder: Folder,
}

#[derive(Clone)]
struct Visit {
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
            let Some((visit, mut entries)) = self.next_folder()? else {
                self.put_in_order();
                return Ok(true);
            };
            if let Some(entry) = entries.next() {
                let looked = entry.and_then(|entry| self.look(&visit, &entry));
                looked.map_err(|error| unreadable(&visit, &error))?;
                self.open = Some((visit, entries));
            }
        }
        Ok(false)
    }

    pub(super) fn finish(self) -> Folder {
        self.folder
    }

    fn find(&mut self, path: &Path) {
        let state = match DiskFile::find(path.to_owned()) {
            Err(FileError::NotFound) => return,
            other => other.map(|file| (file.stamp, file.size)),
        };
        let name = path.file_name().unwrap_or(path.as_os_str());
        self.folder.real_path = real_path(path.parent().unwrap_or(path));
        self.folder.files.push(Found {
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
        self.pending.push(Visit {
            path: PathBuf::new(),
            real_path: self.folder.real_path.clone(),
            part: 0,
        });
        Ok(())
    }

    fn next_folder(&mut self) -> Result<Option<(Visit, ReadDir)>, String> {
        if let Some(open) = self.open.take() {
            return Ok(Some(open));
        }
        while let Some(visit) = self.pending.pop() {
            if self.parts[visit.part].is_none() {
                let part = visit.part + 1;
                self.pending.push(Visit {
                    part,
                    ..visit.clone()
                });
            }
            match fs::read_dir(&visit.real_path) {
                Ok(entries) => return Ok(Some((visit, entries))),
                Err(error) if is_absent(&error) => {}
                Err(error) => return Err(unreadable(&visit, &error)),
            }
        }
        Ok(None)
    }

    fn look(&mut self, visit: &Visit, entry: &DirEntry) -> io::Result<()> {
        let name = entry.file_name();
        let options = MatchOptions {
            require_literal_leading_dot: true,
            ..MatchOptions::new()
        };
        let part = match &self.parts[visit.part] {
            Some(part) if part.matches_with(&name.to_string_lossy(), options) => visit.part + 1,
            None if !name.as_encoded_bytes().starts_with(b".") => visit.part,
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
        let (path, is_link) = (visit.path.join(&name), kind.is_symlink());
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
            self.folder.files.push(Found {
                name: path.to_string_lossy().into(),
                real_path: (!is_direct).then(|| real_path.into()),
                state: state.map_err(Box::new),
            });
        } else if !is_last
            && is_folder
            && (!is_link || self.followed.insert((real_path.clone(), part)))
        {
            self.pending.push(Visit {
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

fn unreadable(visit: &Visit, error: &io::Error) -> String {
    format!(
        "{}: the folder cannot be read ({error}); check its permissions, or narrow the pattern",
        visit.real_path.display()
    )
}

/// A full path without links, which stays the same when what it names comes to exist.
fn real_path(path: &Path) -> PathBuf {
    let path = path::absolute(Path::new(".").join(path)).unwrap_or_else(|_| path.to_owned());
    let resolve = |part: &Path| {
        let mut real = part.canonicalize().ok()?;
        real.extend(path.strip_prefix(part).ok()?);
        Some(real)
    };
    path.ancestors()
        .find_map(resolve)
        .unwrap_or_else(|| path.clone())
}

/// The folder that holds all of a pattern's files, and the pattern within it.
fn split_pattern(pattern: &str) -> (PathBuf, PathBuf) {
    let parts = Path::new(pattern).components();
    let parts = Vec::from_iter(parts.filter(|&part| part != Component::CurDir));
    let is_wild = |part: &Component<'_>| {
        let part = part.as_os_str().to_string_lossy();
        part.contains(['*', '?', '['])
    };
    let fixed = parts.iter().position(is_wild);
    let (folder, rest) = parts.split_at(fixed.unwrap_or(parts.len().saturating_sub(1)));
    (folder.iter().collect(), rest.iter().collect())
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
