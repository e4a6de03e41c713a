//! One listing of an input: every file is found unchanged, placed in the ledger, or refused.
//!
//! Files are taken in order, a page at a time. One whose stamp is its entry's is not opened.

use std::collections::{HashMap, HashSet, VecDeque};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use xxhash_rust::xxh3::xxh3_64;

use super::copies::without_copies;
use super::disk::{DiskFile, in_steps};
use super::folder::{Folder, Walk};
use super::format1::Format1;
use super::position::{Entry, Rest, Stored, Summary, Unreported, location};
use super::scan::Scanner;
use super::summary::text_at;
use super::{FileError, FilePosition, Files};
use crate::BoxError;
use crate::pipeline::{Effect, RunId};
use crate::source::{InputFile, Splits, blocking};

/// The most files that are looked up, or saved, at once.
pub(super) const PAGE: usize = 256;
/// A watched input is listed this often, unless that would take over a quarter of the time.
const PAUSE: Duration = Duration::from_secs(1);
const MAX_PAUSE: Duration = Duration::from_secs(60);
/// A watched file's fault may be that it is half written, until the fault or the file is this old.
pub(super) const QUIET: Duration = Duration::from_secs(10);

pub(super) struct Listing<'a> {
    pub(super) files: &'a Files,
    pub(super) scanner: Scanner,
    pub(super) splits: &'a mut Splits<FilePosition>,
    pub(super) folder: &'a Folder,
    /// When the stamps in `folder` had all been taken.
    pub(super) found_at: Instant,
    /// The ids of the run's unfinished entries whose files have not been met.
    pub(super) unmet: HashSet<String>,
    /// The refusals of vanished files that this call is to make, and the row that keeps them.
    pub(super) unreported: Unreported,
    pub(super) stored_unreported: Option<Stored<Unreported>>,
    /// What a watch found last time. None unless it will look again, and has looked before.
    pub(super) last: Option<Outcome>,
    /// The locations whose files could not be judged, so that their entries stay as they are.
    pub(super) spared: HashSet<String>,
    /// The locations where a corrected copy takes the place of a half-read file.
    pub(super) replaced: HashSet<String>,
    /// Fingerprints whose entries all have their files, and so need not be looked up again.
    pub(super) crowded: HashSet<String>,
    /// Each file's index, by the hash of its location. It is filled when first needed.
    indexes: HashMap<u64, usize>,
    pub(super) writers: Option<HashSet<PathBuf>>,
    pub(super) format1: Option<Format1>,
    /// The [`Summary::texts`] of the files so far.
    pub(super) texts: Option<u64>,
    /// Whether a later listing would find the same, unless a stamp changes.
    pub(super) is_settled: bool,
    /// Whether the files after one that cannot be loaded must wait for it.
    pub(super) is_halted: bool,
    pub(super) outcome: Outcome,
}

#[derive(Clone, Default)]
pub(super) struct Outcome {
    skipped: Vec<(InputFile, RunId)>,
    pub(super) refusals: Vec<String>,
    /// Since when the file at each of these locations has had a fault.
    faults: HashMap<String, Instant>,
}

/// A listing that need not be repeated while the stamps stay the same.
#[derive(Clone)]
pub(super) struct Remembered {
    /// The run, and the [`Summary::stamps`]. None if the listing was not settled.
    input: Option<(Option<RunId>, u64)>,
    outcome: Outcome,
}

/// Why a file has not been placed.
pub(super) enum Trouble {
    File(FileError),
    Ledger(BoxError),
}

impl From<FileError> for Trouble {
    fn from(error: FileError) -> Self {
        Self::File(error)
    }
}

impl From<BoxError> for Trouble {
    fn from(error: BoxError) -> Self {
        Self::Ledger(error)
    }
}

pub(super) async fn list(
    files: &Files,
    scanner: Scanner,
    splits: &mut Splits<FilePosition>,
) -> Result<(), BoxError> {
    let began = Instant::now();
    let folder = in_steps(Walk::new(files.input.clone()), Walk::step)
        .await?
        .finish();
    let may_be_empty =
        files.input.is_glob() && splits.run().is_some() && splits.effect() != Effect::Replaces;
    if folder.files.is_empty() && !files.watch && !may_be_empty {
        return Err(files.input.nothing_there().into());
    }
    let stamps = Summary::of(&folder).stamps;
    let remembered = files.remembered.lock().clone();
    let is_first = remembered.is_none();
    let outcome = match remembered {
        Some(last) if last.input == Some((splits.run(), stamps)) => last.outcome,
        last => {
            let folder = without_copies(&files.input, folder).await;
            let mut listing = Listing::new(files, scanner, splits, &folder);
            listing.last = last.map(|last| last.outcome);
            listing.run(Summary::of(&folder)).await?;
            if files.watch {
                listing.splits.save().await?;
                *files.remembered.lock() = Some(Remembered {
                    input: listing.is_settled.then(|| (listing.splits.run(), stamps)),
                    outcome: listing.outcome.clone(),
                });
            }
            listing.outcome
        }
    };
    outcome
        .skipped
        .into_iter()
        .for_each(|(file, run)| splits.skip(file, run));
    outcome
        .refusals
        .into_iter()
        .for_each(|reason| splits.refuse(reason));
    if files.watch {
        let work = if is_first {
            Duration::ZERO
        } else {
            began.elapsed()
        };
        splits.again_after((3 * work).clamp(PAUSE, MAX_PAUSE));
    }
    Ok(())
}

impl<'a> Listing<'a> {
    fn new(
        files: &'a Files,
        scanner: Scanner,
        splits: &'a mut Splits<FilePosition>,
        folder: &'a Folder,
    ) -> Self {
        Self {
            files,
            scanner,
            splits,
            folder,
            found_at: Instant::now(),
            unmet: HashSet::new(),
            unreported: Unreported::default(),
            stored_unreported: None,
            last: None,
            spared: HashSet::new(),
            replaced: HashSet::new(),
            crowded: HashSet::new(),
            indexes: HashMap::new(),
            writers: None,
            format1: None,
            texts: Some(0),
            is_settled: true,
            is_halted: false,
            outcome: Outcome::default(),
        }
    }

    async fn run(&mut self, summary: Summary) -> Result<(), BoxError> {
        self.choose_run(summary).await?;
        self.note_unfinished().await?;
        for first in (0..self.folder.files.len()).step_by(PAGE) {
            let mut changed = self.changed(first).await?;
            self.writers = None;
            while !changed.is_empty() && !self.is_halted {
                self.place_some(&mut changed).await?;
                // The last changes are saved with the end of the listing.
                if !changed.is_empty() || first + PAGE < self.folder.files.len() {
                    self.splits.save().await?;
                }
            }
            if self.is_halted {
                break;
            }
        }
        self.outcome
            .skipped
            .sort_unstable_by_key(|(file, _)| file.index);
        if self.is_halted {
            return Ok(());
        }
        self.sweep().await?;
        if self.is_settled && self.outcome.refusals.is_empty() {
            self.retire_format1();
            self.store_summary(Summary {
                texts: self.texts,
                ..summary
            })
            .await?;
        }
        Ok(())
    }

    /// The indexes of those files of a page that must be read to be known.
    async fn changed(&mut self, first: usize) -> Result<VecDeque<usize>, BoxError> {
        let page = first..self.folder.files.len().min(first + PAGE);
        if self.splits.run().is_none() {
            return Ok(page.collect());
        }
        let locations = Vec::from_iter(page.clone().map(|index| self.location(index)));
        let mut entries = HashMap::new();
        for entry in Stored::<Entry>::all(self.splits.at(&locations).await?) {
            let is_listed = entry.value.rest == Rest::Nothing
                || (entry.value.rest == Rest::Line && self.files.watch);
            if self.is_own(&entry) && is_listed && !entry.value.parked && !entry.known.all_rejected
            {
                entries.insert(
                    (entry.known.location.clone(), entry.value.range.stamp),
                    entry,
                );
            }
        }
        let mut changed = VecDeque::new();
        for (index, location) in page.zip(locations) {
            let file = &self.folder.files[index];
            let stamp = file.state.as_ref().ok().map(|&(stamp, _)| stamp);
            match stamp.and_then(|stamp| entries.get(&(Some(location), stamp))) {
                Some(entry) if entry.value.range.name == *file.name => {
                    self.meet(index, &entry.known.id, &entry.value)
                }
                _ => changed.push_back(index),
            }
        }
        Ok(changed)
    }

    /// Notes that a file is that of an entry of the run.
    pub(super) fn meet(&mut self, index: usize, id: &str, entry: &Entry) {
        self.unmet.remove(id);
        self.unreported.0.remove(id);
        let text = entry.hash.map(|hash| text_at(index, hash));
        self.texts = self
            .texts
            .zip(text)
            .map(|(sum, text)| sum.wrapping_add(text));
        if let Some(run) = entry.loaded_by {
            let name = entry.range.name.clone();
            let hash = format!("{:016x}", entry.hash.unwrap_or_default());
            self.outcome
                .skipped
                .push((InputFile { index, name, hash }, RunId(run)));
        }
    }

    /// Refuses a file, unless it has only gone, or is watched and may be half written.
    pub(super) async fn refuse(
        &mut self,
        index: usize,
        error: &FileError,
        has_changes: bool,
    ) -> Result<(), BoxError> {
        let (path, watch) = (self.path(index), self.files.watch);
        let reason = error.at(&path);
        if !watch && !self.files.input.is_glob() && !has_changes {
            // There is nothing else to read, and a wrong file should leave no run behind.
            return Err(reason.into());
        }
        let is_young = move || DiskFile::find(path).is_ok_and(|file| file.age() < QUIET);
        let is_gone =
            matches!(error, FileError::NotFound) && self.splits.effect() != Effect::Replaces;
        let location = self.location(index);
        let since = self
            .last
            .as_ref()
            .and_then(|last| last.faults.get(&location));
        let since = since.copied().unwrap_or(self.found_at);
        self.outcome.faults.insert(location, since);
        let waits = is_gone || (watch && since.elapsed() < QUIET && blocking(is_young).await);
        if waits || !matches!(error, FileError::Overlaps(_) | FileError::Extended(_)) {
            self.spare(index);
        }
        self.is_settled &= !waits && !error.is_transient();
        self.is_halted |= !is_gone && self.splits.needs_order();
        if !waits {
            self.outcome.refusals.push(reason);
        }
        Ok(())
    }

    /// Leaves a file, and its entries, to a later listing.
    pub(super) fn spare(&mut self, index: usize) {
        self.spared.insert(self.location(index));
        self.texts = None;
    }

    pub(super) fn is_own<T>(&self, row: &Stored<T>) -> bool {
        Some(row.known.run) == self.splits.run()
    }

    pub(super) fn path(&self, index: usize) -> PathBuf {
        self.files.input.path(&self.folder.files[index].name)
    }

    pub(super) fn location(&self, index: usize) -> String {
        location(&self.folder.real_path(&self.folder.files[index]))
    }

    /// Where the file's name is, which differs from [`Self::location`] if that is a link.
    pub(super) fn name_location(&self, index: usize) -> String {
        location(&self.folder.real_name(&self.folder.files[index].name))
    }

    /// Where the file's name would be with `.gz` added or taken off, if the input is a glob. A file
    /// may be a copy of what that name has held.
    pub(super) fn namesake_location(&self, index: usize) -> Option<String> {
        let file = &self.folder.files[index];
        let name = match file.name.strip_suffix(".gz") {
            Some(name) => name.to_owned(),
            None => format!("{}.gz", file.name),
        };
        (self.files.input.is_glob()).then(|| location(&self.folder.real_name(&name)))
    }

    /// The path of the input's file that is where an entry was last met, if there is one.
    pub(super) fn path_at(&mut self, entry: &Stored<Entry>) -> Option<PathBuf> {
        let key = |location: &str| xxh3_64(location.as_bytes());
        if self.indexes.is_empty() {
            let indexes = 0..self.folder.files.len();
            self.indexes = indexes
                .map(|index| (key(&self.location(index)), index))
                .collect();
        }
        let index = self.indexes.get(&key(entry.known.location.as_deref()?))?;
        Some(self.path(*index))
    }
}
