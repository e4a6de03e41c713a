//! The files that an input has been found to name, and their order.

use std::cmp::Ordering;
use std::collections::HashSet;
use std::path::{self, Path, PathBuf};

use glob::MatchOptions;

use super::error::Fault;
use super::metadata::Metadata;

/// What makes a part of a pattern stand for several names.
pub(super) const WILDCARDS: [char; 3] = ['*', '?', '['];

pub(super) const MATCHING: MatchOptions = MatchOptions {
    case_sensitive: true,
    require_literal_separator: true,
    require_literal_leading_dot: true,
};

/// One of an input's files.
pub(crate) struct FoundFile {
    /// Its path within the input's folder, which is the same wherever that is mounted.
    pub(crate) name: Box<str>,
    /// Its path without links, if there is one between the folder and it.
    pub(super) real_path: Option<Box<Path>>,
    pub(crate) state: Result<Metadata, Box<Fault>>,
}

/// An input's files, in order.
#[derive(Default)]
pub(crate) struct Folder {
    /// Its path without links, or its address with a last `/`.
    pub(super) real_path: PathBuf,
    pub(crate) files: Vec<FoundFile>,
}

impl Folder {
    pub(crate) fn real_path(&self, file: &FoundFile) -> PathBuf {
        match &file.real_path {
            Some(path) => path.to_path_buf(),
            None => self.real_name(&file.name),
        }
    }

    /// The folder's path without links, and a file's name as it is.
    pub(crate) fn real_name(&self, name: &str) -> PathBuf {
        self.real_path.join(name)
    }

    /// Sorts the files, and leaves out repeats and further links to each.
    pub(super) fn put_in_order(&mut self) {
        let Self { real_path, files } = self;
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

/// Compares names with each run of digits as a number, and keeps a folder's files together.
pub(super) fn natural_order(a: &str, b: &str) -> Ordering {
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
