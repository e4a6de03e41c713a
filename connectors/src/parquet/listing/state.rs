//! What one listing knows so far.

use std::collections::HashSet;
use std::io::ErrorKind;
use std::time::Duration;

use braidway::BoxError;
use braidway::pipeline::{Effect, Outage, RunId};
use braidway::source::{InputFile, blocking};
use braidway::storage::Entry as Found;
use futures_util::future::BoxFuture;
use futures_util::{FutureExt, StreamExt, stream};
use xxhash_rust::xxh3::xxh3_128;

use super::ledger::{self, Ledger, Saved};
use crate::parquet::digest::{Digests, Hashes};
use crate::parquet::error::FileError;
use crate::parquet::input::{FILES_AT_ONCE, File, Input};
use crate::parquet::position::{Entry, Summary};

/// A watched file's fault may be that it is half written, until it has been unchanged for this long.
pub(super) const QUIET: Duration = Duration::from_secs(10);

pub(super) struct Listing<'a> {
    pub(super) input: &'a Input,
    pub(super) ledger: &'a mut Ledger,
    pub(super) files: &'a [Found],
    /// What the run's summary is to become.
    pub(super) summary: Summary,
    /// Whether a file that has just been written may be left for later.
    pub(super) is_patient: bool,
    /// The contents that have been seen. No other file can be one of them.
    pub(super) seen: HashSet<u64>,
    /// The contents whose files could not be judged, and which therefore stay as they are.
    pub(super) deferred: HashSet<u64>,
    /// The half-read contents whose places corrected copies have taken.
    pub(super) corrected: HashSet<u64>,
    /// The unfinished contents whose places new ones have taken.
    pub(super) displaced: HashSet<u64>,
    pub(super) has_changes: bool,
    /// Whether the files after one that cannot be loaded must wait for it.
    pub(super) is_halted: bool,
    pub(super) outcome: Outcome,
}

/// The files that a listing has not taken.
#[derive(Clone, Default)]
pub(super) struct Outcome {
    pub(super) skipped: Vec<(InputFile, RunId)>,
    pub(super) refusals: Vec<String>,
    /// Whether a later listing of the same files might end otherwise.
    pub(super) is_open: bool,
}

/// A file that is not as the run last saw it.
pub(super) struct Changed {
    pub(super) index: usize,
    /// The entries of its place, the oldest first.
    pub(super) history: Vec<Saved<Entry>>,
    /// Why it is known to have the content of the last of those still, if it is.
    pub(super) same: Option<Same>,
}

pub(super) enum Same {
    Version,
    /// It has the rows that had been read when it was looked at.
    Rows(Digests),
}

/// Why a file has not been listed.
pub(super) enum Fault {
    File(FileError),
    /// It is no file that could be read, as this error says with its name.
    Place(BoxError),
    Ledger(BoxError),
}

impl From<FileError> for Fault {
    fn from(error: FileError) -> Self {
        Self::File(error)
    }
}

impl From<BoxError> for Fault {
    fn from(error: BoxError) -> Self {
        Self::Ledger(error)
    }
}

/// Where a file is, in few enough bytes for a split's location.
pub(super) fn place_of(found: &Found) -> String {
    match found.full_name() {
        long if long.len() > 2000 => format!("{:032x}", xxh3_128(long.as_bytes())),
        name => name.to_owned(),
    }
}

/// A file whose footer has been read.
pub(super) struct Examined {
    pub(super) file: File,
    /// The columns that are used. An error matters only if the file is new.
    pub(super) used: Result<Vec<usize>, FileError>,
    hashes: Hashes,
}

impl Examined {
    pub(super) async fn new(input: &Input, found: &Found) -> Result<Self, Fault> {
        let version = found.metadata().map_err(Fault::Place)?.clone();
        let file = File::open(found.location().clone(), version).await?;
        let own = (input.clone(), file.clone());
        Ok(Self {
            used: blocking(move || (own.0.used_columns)(&own.0, &own.1)).await,
            file,
            hashes: Hashes::default(),
        })
    }

    /// Whether it has the rows that have been read of a content with its footer.
    pub(super) async fn has(
        &mut self,
        read: &Digests,
        input: &Input,
        effect: Effect,
    ) -> Result<bool, FileError> {
        // A column that has come into use since may have been corrected.
        let may_be_corrected = matches!(effect, Effect::Upserts | Effect::Replaces)
            && self.used.as_ref().is_ok_and(|used| !read.cover(used));
        Ok(!may_be_corrected && self.hashes.agree(&self.file, read, input.limits).await?)
    }
}

/// Works on a few files at a time, and gives the results in their order.
pub(super) fn side_by_side<'a, T: Send + 'a>(
    work: impl Iterator<Item = impl Future<Output = T> + Send + 'a>,
) -> BoxFuture<'a, Vec<T>> {
    let work = Vec::from_iter(work.map(FutureExt::boxed));
    Box::pin(stream::iter(work).buffered(FILES_AT_ONCE).collect())
}

impl Listing<'_> {
    pub(super) fn is_own<T>(&self, saved: &Saved<T>) -> bool {
        Some(saved.known.run) == self.ledger.run()
    }

    /// Whether an entry has any bearing on this run.
    pub(super) fn counts(&self, entry: &Saved<Entry>) -> bool {
        self.ledger.effect() != Effect::Replaces || self.is_own(entry)
    }

    /// Notes that a file is that of an entry of the run.
    pub(super) fn note(&mut self, index: usize, entry: &Entry) {
        self.seen.insert(entry.content.id);
        self.summary.unreported.remove(&entry.content.id);
        if let Some(run) = entry.loaded_by {
            let (name, hash) = (
                entry.name.clone(),
                entry.content.footer ^ entry.digests.hash(),
            );
            let hash = format!("{hash:016x}");
            self.outcome
                .skipped
                .push((InputFile { index, name, hash }, RunId(run)));
        }
    }

    /// Refuses a file, unless it has only gone, or is watched and may be half written.
    pub(super) fn refuse(&mut self, changed: &Changed, fault: Fault) -> Result<(), BoxError> {
        let found = &self.files[changed.index];
        let is_gone = matches!(&fault, Fault::File(FileError::Storage(it)) if it.kind() == ErrorKind::NotFound)
            && self.ledger.effect() != Effect::Replaces;
        let is_judged = matches!(
            fault,
            Fault::File(FileError::Overlaps(_) | FileError::OtherColumns)
        );
        let reason = match fault {
            Fault::Ledger(error) => return Err(error),
            Fault::File(error) => error.at(found.location()),
            Fault::Place(error) => error,
        };
        // With nothing else to read, a wrong file should leave no run behind.
        if reason.is::<Outage>() || !(self.input.watch || self.input.files.is_glob()) {
            return Err(reason);
        }
        let is_young = found.metadata().is_ok_and(|it| it.age() < QUIET);
        let waits = is_gone || (self.is_patient && is_young);
        if waits || !is_judged {
            self.deferred
                .extend(changed.history.last().map(|it| it.value.content.id));
        }
        if !waits {
            self.outcome.refusals.push(reason.to_string());
        }
        self.outcome.is_open = true;
        self.is_halted |= !is_gone && self.ledger.needs_order();
        Ok(())
    }

    /// Adds the summary to the changes, if the run has another. They must be saved before the next call.
    pub(super) async fn put_summary(&mut self) -> Result<(), BoxError> {
        let mut summary = self.summary.clone();
        if self.input.watch {
            // A watch does not fail, and has no later call to report to.
            summary.unreported.clear();
        }
        match ledger::summary(self.ledger).await? {
            Some(saved) if saved.value == summary => {}
            Some(saved) => self.ledger.update(&saved.known, summary.split()),
            None if self.has_changes || self.ledger.run().is_some() => {
                self.ledger.add(summary.split())
            }
            None => {}
        }
        Ok(())
    }

    pub(super) async fn save(&mut self) -> Result<(), BoxError> {
        self.put_summary().await?;
        self.ledger.save().await
    }
}
