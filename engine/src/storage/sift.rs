//! Which files of a storage a pattern names. They are sifted from one listing of its fixed prefix.

use std::collections::HashSet;
use std::mem;

use glob::Pattern;

use super::address;
use super::backend::{Depth, Pages};
use super::folder::{Folder, FoundFile, MATCHING, WILDCARDS};
use super::location::Location;
use crate::BoxError;

/// A search for a pattern's files.
pub(super) struct Sift {
    input: Location,
    /// The address of the folder that holds all the files.
    root: String,
    pattern: Pattern,
    pages: Pages,
    /// The names that match the pattern, and have files under them.
    subfolders: HashSet<String>,
    pub(super) folder: Folder,
}

impl Sift {
    pub(super) fn new(input: &Location, pattern: &str) -> Result<Self, BoxError> {
        let (root, rest) = split_pattern(pattern);
        let fixed = rest.split(WILDCARDS).next().unwrap_or_default();
        let depth = match rest.contains('/') || rest == "**" {
            true => Depth::Tree,
            false => Depth::Folder,
        };
        let pattern = Pattern::new(&rest).map_err(|error| format!("{input}: {error}"))?;
        let storage = input.given_storage();
        let pages = storage.and_then(|it| it.list(&format!("{root}{fixed}"), depth));
        Ok(Self {
            input: input.clone(),
            pattern,
            pages: pages.map_err(|error| input.error(error))?,
            subfolders: HashSet::new(),
            folder: Folder {
                real_path: root.clone().into(),
                files: Vec::new(),
            },
            root,
        })
    }

    /// Takes a page, and says whether it has finished.
    pub(super) fn step(&mut self) -> Result<bool, BoxError> {
        let Some(page) = self.pages.next() else {
            // Some tools mark a folder with an empty object.
            let subfolders = mem::take(&mut self.subfolders);
            self.folder.files.retain(|file| {
                !subfolders.contains(&*file.name) || file.state.as_ref().is_ok_and(|it| it.size > 0)
            });
            self.folder.put_in_order();
            return Ok(true);
        };
        for (address, metadata) in page.map_err(|error| self.input.error(error))? {
            let Some(name) = address.strip_prefix(&self.root) else {
                continue;
            };
            let matches = |name: &str| self.pattern.matches_with(name, MATCHING);
            let above = name.match_indices('/').map(|(at, _)| &name[..at]);
            self.subfolders
                .extend(above.filter(|it| matches(it)).map(str::to_owned));
            if matches(name) && name.split('/').all(|part| !part.is_empty()) {
                self.folder.files.push(FoundFile {
                    name: name.into(),
                    real_path: None,
                    state: Ok(metadata),
                });
            }
        }
        Ok(false)
    }
}

/// The address of the folder that holds all of a pattern's files, with its last `/`, and the pattern
/// within it.
pub(super) fn split_pattern(pattern: &str) -> (String, String) {
    let (bucket, key) = address::split(pattern);
    let parts = Vec::from_iter(key.split('/').filter(|part| !part.is_empty()));
    let fixed = parts.iter().position(|part| part.contains(WILDCARDS));
    let (folder, rest) = parts.split_at(fixed.unwrap_or(parts.len().saturating_sub(1)));
    let folder = [bucket].into_iter().chain(folder.iter().copied());
    (folder.flat_map(|it| [it, "/"]).collect(), rest.join("/"))
}
