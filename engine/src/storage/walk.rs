//! Which files on the local disk a pattern names.

use std::collections::HashSet;
use std::fs::{self, DirEntry, ReadDir};
use std::io;
use std::path::{Component, Path, PathBuf};

use glob::Pattern;

use super::disk::{describe, is_absent, real_path};
use super::error::Fault;
use super::folder::{Folder, FoundFile, MATCHING, WILDCARDS};

/// The most names that one blocking call looks at.
const NAMES_IN_STEP: usize = 4096;

/// A search for a pattern's files.
pub(super) struct Walk {
    /// The pattern's parts, where `None` is `**`.
    parts: Vec<Option<Pattern>>,
    /// The folders still to be read.
    pending: Vec<Subfolder>,
    open: Option<(Subfolder, ReadDir)>,
    /// The targets of the links to folders that have been followed, lest they loop.
    followed: HashSet<(PathBuf, usize)>,
    pub(super) folder: Folder,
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
    pub(super) fn new(pattern: &str) -> Result<Self, String> {
        let (folder, rest) = split_pattern(pattern);
        let part = |part: &str| (part != "**").then(|| Pattern::new(part)).transpose();
        let parts = rest.iter().map(|text| part(&text.to_string_lossy()));
        let parts = parts.collect::<Result<Vec<_>, _>>();
        let mut parts = parts.map_err(|error| format!("{pattern}: {error}"))?;
        if parts.last().is_none_or(Option::is_none) {
            parts.push(Pattern::new("*").ok());
        }
        let real_path = real_path(&folder);
        Ok(Self {
            parts,
            pending: vec![Subfolder {
                path: PathBuf::new(),
                real_path: real_path.clone(),
                part: 0,
            }],
            open: None,
            followed: HashSet::new(),
            folder: Folder {
                real_path,
                files: Vec::new(),
            },
        })
    }

    /// Goes on for a while, and says whether it has finished.
    pub(super) fn step(&mut self) -> Result<bool, String> {
        for _ in 0..NAMES_IN_STEP {
            let Some((subfolder, mut entries)) = self.next_folder()? else {
                self.folder.put_in_order();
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
        let part = match &self.parts[subfolder.part] {
            Some(part) if part.matches_with(&name.to_string_lossy(), MATCHING) => {
                subfolder.part + 1
            }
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
                Err(error) if is_absent(&error) => Err(Fault::BrokenLink),
                Err(error) => Err(error.into()),
                Ok(_) if path.to_str().is_none() => Err(Fault::Name),
                Ok(metadata) => describe(&metadata).map_err(Fault::from),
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
}

fn unreadable(subfolder: &Subfolder, error: &io::Error) -> String {
    format!(
        "{}: the folder cannot be read ({error}); check its permissions, or narrow the pattern",
        subfolder.real_path.display()
    )
}

/// The folder that holds all of a pattern's files, and the pattern within it.
pub(super) fn split_pattern(pattern: &str) -> (PathBuf, PathBuf) {
    let parts = Path::new(pattern).components();
    let parts = Vec::from_iter(parts.filter(|&part| part != Component::CurDir));
    let is_wild = |part: &Component<'_>| {
        let part = part.as_os_str().to_string_lossy();
        part.contains(WILDCARDS)
    };
    let fixed = parts.iter().position(is_wild);
    let (folder, rest) = parts.split_at(fixed.unwrap_or(parts.len().saturating_sub(1)));
    (folder.iter().collect(), rest.iter().collect())
}
