//! The blocking work on a folder of parts, and on the staging folder within it.
//!
//! A staged part is named by its ticket, with no extension, so that readers skip it. Publishing moves
//! it, so there is nothing left to publish twice.

use std::fs;
use std::io::ErrorKind::NotFound;

use super::ledger::{Token, random};
use crate::BoxError;
use crate::error::Outage;
use crate::storage::Location;

/// What the names of all parts begin with.
pub(super) const PART: &str = "part-";

/// What the name of a marker begins with. That is an empty file, and the rest of its name is random.
/// So it tells its staging folder from one of the same name in another directory, or on another machine.
const MARKER: &str = "here";

pub(super) struct Staging {
    folder: Location,
    staging: Location,
}

impl Staging {
    pub(super) fn new(folder: Location, owner: u64) -> Self {
        let staging = folder.join(&format!(".braidway-{owner:016x}"));
        Self { folder, staging }
    }

    /// The names of the parts that have been published.
    pub(super) fn parts(&self) -> Result<Vec<String>, BoxError> {
        list(&self.folder, PART)
    }

    /// Fails unless the run has staged here, whatever the folder was called then.
    pub(super) fn check_is_known(&self) -> Result<(), BoxError> {
        if !list(&self.staging, MARKER)?.is_empty() {
            return Ok(());
        }
        Err(format!(
            "{}: this run has begun in another folder, so its parts would be split; restore that \
             folder's name and the working directory, or go on here by making an empty file {}",
            self.folder.full_name(),
            self.staging.join(MARKER)
        )
        .into())
    }

    /// The name of a marker of the staging folder. Both are made if they are missing.
    pub(super) fn mark(&self) -> Result<String, BoxError> {
        let mut markers = list(&self.staging, &format!("{MARKER}-"))?;
        if let Some(name) = markers.pop() {
            return Ok(name);
        }
        let name = format!("{MARKER}-{:016x}", random());
        self.put_file(&name, Vec::new()).map(|()| name)
    }

    fn part(&self, ticket: u64) -> Location {
        self.staging.join(&ticket.to_string())
    }

    pub(super) fn put(&self, ticket: u64, bytes: Vec<u8>) -> Result<(), BoxError> {
        self.put_file(&ticket.to_string(), bytes)
    }

    fn put_file(&self, name: &str, bytes: Vec<u8>) -> Result<(), BoxError> {
        let file = self.staging.join(name);
        file.put(bytes).map_err(|error| match error.kind() {
            NotFound if file.local().is_some() => voided(),
            _ => file.error(error),
        })
    }

    /// Gives a staged part its name, unless it has been given that before.
    ///
    /// Returns `false` if it is nowhere, and this is not the folder where it was staged.
    pub(super) fn publish(&self, token: &Token) -> Result<bool, BoxError> {
        let (staged, part) = (self.part(token.ticket), self.folder.join(&token.name));
        if exists(&part)? {
            // A store copies and then deletes.
            let deleted = staged.delete().map_err(|error| staged.error(error));
            return deleted.map(|()| true);
        }
        match staged.rename(&part) {
            Ok(()) => Ok(true),
            Err(error) if error.kind() == NotFound && !exists(&staged)? => {
                Ok(exists(&self.staging.join(&token.marker))? || exists(&part)?)
            }
            Err(error) => Err(part.error(error)),
        }
    }

    /// The error for a part that has committed, and that [`Self::publish`] does not find.
    pub(super) fn missing(&self, token: &Token) -> BoxError {
        let (staged, marker) = (self.part(token.ticket), &token.marker);
        format!(
            "{staged}: this part has committed and is missing; restore it, and let every process \
             see the same folder, or go on without it by making an empty file `{marker}` there"
        )
        .into()
    }

    /// The names of all that is in the staging folder.
    pub(super) fn files(&self) -> Result<Vec<String>, BoxError> {
        list(&self.staging, "")
    }

    /// Removes some of those, and the folder too if it is then empty.
    pub(super) fn remove(&self, names: impl IntoIterator<Item = String>) -> Result<(), BoxError> {
        for file in names.into_iter().map(|name| self.staging.join(&name)) {
            file.delete().map_err(|error| file.error(error))?;
        }
        drop(self.staging.local().map(fs::remove_dir));
        Ok(())
    }
}

/// The ticket of a file in the staging folder, whether or not all of it was written.
pub(super) fn ticket_of(name: &str) -> Option<u64> {
    name.trim_start_matches('.').split('.').next()?.parse().ok()
}

/// The error that has a part staged again.
pub(super) fn voided() -> BoxError {
    Outage::new("its part was given up, since another process seemed to have taken over").into()
}

pub(super) fn list(folder: &Location, start: &str) -> Result<Vec<String>, BoxError> {
    let files = folder.list(start).map_err(|error| folder.error(error))?;
    Ok(files.into_iter().map(|(name, _)| name).collect())
}

fn exists(file: &Location) -> Result<bool, BoxError> {
    match file.find() {
        Ok(_) => Ok(true),
        Err(error) if error.kind() == NotFound => Ok(false),
        Err(error) => Err(file.error(error)),
    }
}
