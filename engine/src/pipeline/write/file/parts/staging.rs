//! The blocking work on a folder of parts, and on the staging folder beside it.
//!
//! A staged part is named by its ticket. Publishing moves it, so there is nothing left to publish
//! twice.

use std::fs;
use std::io::ErrorKind::{CrossesDevices, NotFound};

use crate::BoxError;
use crate::error::Outage;
use crate::storage::Location;

/// What the names of all parts begin with.
pub(super) const PART: &str = "part-";

/// An empty file, by which a process knows that it sees the folder where the run has staged.
const MARKER: &str = "here";

const IS_ROOT: &str = "parts are staged beside their folder, which therefore cannot be the root \
                       of a bucket or a mount point; name a folder within it";

pub(super) struct Staging {
    folder: Location,
    staging: Location,
}

impl Staging {
    pub(super) fn new(folder: &Location, owner: u64) -> Result<Self, BoxError> {
        let Some(staging) = folder.beside(&format!(".braidway-{owner:016x}")) else {
            // What is wrong with the address itself comes first.
            list(folder, MARKER)?;
            return Err(format!("{folder}: {IS_ROOT}").into());
        };
        let folder = folder.clone();
        Ok(Self { folder, staging })
    }

    /// The names of the parts that have been published.
    pub(super) fn parts(&self) -> Result<Vec<String>, BoxError> {
        list(&self.folder, PART)
    }

    /// Makes the staging folder, and fails if nothing could be published from it.
    pub(super) fn begin(&self) -> Result<(), BoxError> {
        let (folder, marker) = (&self.folder, self.staging.join(MARKER));
        marker.put(Vec::new()).map_err(|error| {
            let error = marker.error(error);
            match error.is::<Outage>() {
                true => error,
                false => format!("{folder}: cannot stage parts beside it: {error}").into(),
            }
        })?;
        if folder.local().is_none() {
            return Ok(());
        }
        // The system compares the two mounts before it looks for the file.
        match self.part(0).rename(&folder.join(MARKER)) {
            Err(error) if error.kind() == CrossesDevices => {
                self.remove([MARKER.to_owned()])?;
                Err(format!("{folder}: {IS_ROOT}").into())
            }
            Err(error) if error.kind() != NotFound => Err(folder.error(error)),
            _ => Ok(()),
        }
    }

    fn part(&self, ticket: u64) -> Location {
        self.staging.join(&ticket.to_string())
    }

    pub(super) fn put(&self, ticket: u64, bytes: Vec<u8>) -> Result<(), BoxError> {
        let part = self.part(ticket);
        part.put(bytes).map_err(|error| match error.kind() {
            NotFound if part.local().is_some() => voided(),
            _ => part.error(error),
        })
    }

    pub(super) fn discard(&self, ticket: u64) -> Result<(), BoxError> {
        self.remove([ticket.to_string()])
    }

    /// Gives a staged part its name, unless it has been given that before.
    ///
    /// Returns `false` if it is nowhere, and this is not the folder where the run has staged.
    pub(super) fn publish(&self, ticket: u64, name: &str) -> Result<bool, BoxError> {
        let (staged, part) = (self.part(ticket), self.folder.join(name));
        if exists(&part)? {
            // A store copies and then deletes.
            let deleted = staged.delete().map_err(|error| staged.error(error));
            return deleted.map(|()| true);
        }
        match staged.rename(&part) {
            Ok(()) => Ok(true),
            Err(error) if error.kind() == NotFound && !exists(&staged)? => {
                Ok(exists(&self.staging.join(MARKER))? || exists(&part)?)
            }
            Err(error) => Err(part.error(error)),
        }
    }

    /// The error for a part that has committed, and that [`Self::publish`] does not find.
    pub(super) fn missing(&self, ticket: u64) -> BoxError {
        let staged = self.part(ticket);
        format!(
            "{staged}: this part has committed and is missing; restore it, and let every process \
             see the same folder, or go on without it by making an empty file `{MARKER}` there"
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
