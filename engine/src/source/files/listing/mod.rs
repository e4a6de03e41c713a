//! One listing of an input: every file is found unchanged, matched with the ledger, or refused.
//!
//! Files are taken in order, a page at a time. One whose stamp is its entry's is not opened.

// Each of these uses only those above it.
mod state;

mod lookups;
mod ranges;

mod upgrade;

mod matching;
mod summary;
mod unfinished;

use std::collections::{HashMap, VecDeque};
use std::time::{Duration, Instant};

use braidway_store::RunId;
use parking_lot::Mutex;

use self::state::{FileListing, LeftOut, PAGE};
use super::FilePosition;
use super::copies::without_copies;
use super::input::Settings;
use super::ledger::{distinct, was_replaced};
use super::position::{Entry, Rest, Sample, Stored, Summary, sample_location};
use super::scan::Scanner;
use crate::BoxError;
use crate::source::Splits;
use crate::source::effect::Effect;

/// A watched input is listed this often, unless that would take over a quarter of the time.
const PAUSE: Duration = Duration::from_secs(1);
const MAX_PAUSE: Duration = Duration::from_secs(60);

/// A listing that need not be repeated while the stamps stay the same.
#[derive(Clone)]
pub(super) struct CachedListing {
    /// The run, and the [`Summary::stamps`]. None if the listing was not settled.
    input: Option<(Option<RunId>, u64)>,
    left_out: LeftOut,
}

pub(super) async fn list(
    settings: &Settings,
    cache: &Mutex<Option<CachedListing>>,
    scanner: Scanner,
    splits: &mut Splits<FilePosition>,
) -> Result<(), BoxError> {
    let began = Instant::now();
    let folder = settings.input.search().await?;
    let may_be_empty =
        settings.input.is_glob() && splits.run().is_some() && splits.effect() != Effect::Replaces;
    if folder.files.is_empty() && !settings.watch && !may_be_empty {
        return Err(settings.input.nothing_there());
    }
    let stamps = Summary::of(&folder).stamps;
    let cached = cache.lock().clone();
    let is_first = cached.is_none();
    let left_out = match cached {
        Some(last) if last.input == Some((splits.run(), stamps)) => last.left_out,
        last => {
            let folder = without_copies(settings, folder).await?;
            let mut listing = FileListing::new(settings, scanner, splits, &folder);
            listing.last = last.map(|last| last.left_out);
            listing.run(Summary::of(&folder)).await?;
            if settings.watch {
                listing.splits.save().await?;
                *cache.lock() = Some(CachedListing {
                    input: listing.is_settled.then(|| (listing.splits.run(), stamps)),
                    left_out: listing.left_out.clone(),
                });
            }
            listing.left_out
        }
    };
    for (file, run) in left_out.skipped {
        splits.skip(file, run);
    }
    for reason in left_out.refusals {
        splits.refuse(reason);
    }
    if settings.watch {
        let work = if is_first {
            Duration::ZERO
        } else {
            began.elapsed()
        };
        splits.again_after((3 * work).clamp(PAUSE, MAX_PAUSE));
    }
    Ok(())
}

impl FileListing<'_> {
    async fn run(&mut self, summary: Summary) -> Result<(), BoxError> {
        self.choose_run(summary).await?;
        self.note_unfinished().await?;
        for first in (0..self.folder.files.len()).step_by(PAGE) {
            let mut changed = self.changed(first).await?;
            self.writers = None;
            while !changed.is_empty() && !self.is_halted {
                self.list_some(&mut changed).await?;
                // The last changes are saved with the end of the listing.
                if !changed.is_empty() || first + PAGE < self.folder.files.len() {
                    self.splits.save().await?;
                }
            }
            if self.is_halted {
                break;
            }
        }
        self.left_out
            .skipped
            .sort_unstable_by_key(|(file, _)| file.index);
        if self.is_halted {
            return Ok(());
        }
        self.sweep().await?;
        if self.is_settled && self.left_out.refusals.is_empty() {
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
        let stored = Stored::<Entry>::all(self.splits.at(&locations).await?).collect();
        for entry in self.without_overwritten(stored).await? {
            let is_listed = entry.value.rest == Rest::Nothing
                || (entry.value.rest == Rest::Line && self.settings.watch);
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
            let stamp = file.state.as_ref().ok().map(|found| found.stamp);
            match stamp.and_then(|stamp| entries.get(&(Some(location), stamp))) {
                Some(entry) if entry.value.range.name == *file.name => {
                    self.note_seen(index, &entry.known.id, &entry.value)
                }
                _ => changed.push_back(index),
            }
        }
        Ok(changed)
    }

    /// Leaves out the entries whose records an upsert has overwritten with those of a later object
    /// under the same key. An object that goes back to an earlier content has its earlier stamp again.
    async fn without_overwritten(
        &self,
        mut entries: Vec<Stored<Entry>>,
    ) -> Result<Vec<Stored<Entry>>, BoxError> {
        if self.settings.input.is_local() || self.splits.effect() != Effect::Upserts {
            return Ok(entries);
        }
        let key = |entry: &Stored<Entry>| {
            sample_location(entry.known.location.as_deref().unwrap_or_default())
        };
        let keys = distinct(entries.iter().map(key));
        let mut samples = HashMap::<_, Vec<_>>::new();
        for sample in Stored::<Sample>::all(self.splits.at(&keys).await?) {
            let location = sample.known.location.clone().unwrap_or_default();
            samples.entry(location).or_default().push(sample);
        }
        entries.retain(|entry| {
            let samples = samples.get(&key(entry));
            !samples.is_some_and(|samples| was_replaced(samples, entry.value.lineage))
        });
        Ok(entries)
    }
}
