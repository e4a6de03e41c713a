//! Deciding what a new or changed file is: more of a text that the ledger has, or another.
//!
//! A file goes on with the longest text that it begins with. An entry of the same run whose own file
//! is still there is not one of those, since two files side by side are two files.

use std::collections::{HashSet, VecDeque};

use super::lookups::Lookups;
use super::ranges::EntryUpdate;
use super::state::{FileListing, ListingError, QUIET};
use crate::BoxError;
use crate::source::blocking;
use crate::source::effect::Effect;
use crate::source::files::FileError;
use crate::source::files::ledger::{History, Listed, Shared, forget, was_replaced};
use crate::source::files::position::{Entry, Sample, Stored, sample_location};
use crate::source::files::prefix::Prefixes;
use crate::source::files::sample::Sampler;
use crate::source::files::scan::Scan;
use crate::source::files::seen::{SeenFile, unless_faulty};
use crate::storage::Fault;

/// How many lines of a watched file are compared with what its name has had, if it gets them one by one.
const NEW_LINES: u64 = 1024;

/// The entries that a file has to do with.
#[derive(Default)]
struct Recognised {
    best: Option<(Listed, Shared)>,
    /// Those of which nothing is loaded or will be.
    void: Vec<Stored<Entry>>,
    /// Whether any of these is the run's.
    is_own: bool,
    /// Whether it begins with the text of a file that is still there.
    has_twin: bool,
}

impl FileListing<'_> {
    /// Lists the first few of the files with these indexes.
    pub(super) async fn list_some(
        &mut self,
        indexes: &mut VecDeque<usize>,
    ) -> Result<(), BoxError> {
        let folder = self.folder;
        if let Some(Err(fault)) = indexes.front().map(|&index| &folder.files[index].state) {
            let index = indexes.pop_front().unwrap_or_default();
            let error = FileError::of_storage(Fault::clone(fault).into());
            return self.refuse(index, &error, false).await;
        }
        let regular = indexes
            .iter()
            .take_while(|&&index| folder.files[index].state.is_ok());
        let paths = Vec::from_iter(regular.map(|&index| self.path(index)));
        let (scanner, watch) = (self.scanner.clone(), self.settings.watch);
        let opened = blocking(move || scanner.open_some(&paths, watch)).await;
        let group = Vec::from_iter(indexes.drain(..opened.len()).zip(opened));

        let mut lookups = self.look_up(&group).await?;
        for (index, opened) in group {
            let mut has_changes = false;
            let listed = match opened {
                Ok(Some(scan)) => {
                    self.list_file(index, scan, &mut lookups, &mut has_changes)
                        .await
                }
                Ok(None) => {
                    self.defer(index);
                    Ok(())
                }
                Err(error) => Err(error.into()),
            };
            match listed {
                Ok(()) => {}
                Err(ListingError::File(error)) => self.refuse(index, &error, has_changes).await?,
                Err(ListingError::Ledger(error)) => return Err(error),
            }
            if self.is_halted {
                break;
            }
        }
        Ok(())
    }

    async fn list_file(
        &mut self,
        index: usize,
        mut scan: Scan,
        lookups: &mut Lookups,
        has_changes: &mut bool,
    ) -> Result<(), ListingError> {
        let (location, effect) = (self.location(index), self.splits.effect());
        let samples_under = |name: String| lookups.samples.get(&sample_location(&name)).cloned();
        let mut samples = samples_under(self.name_location(index)).unwrap_or_default();
        let namesakes = self.namesake_locations(index).into_iter();
        let mut namesake = Vec::from_iter(namesakes.filter_map(samples_under).flatten());
        let keys = scan.fingerprints.iter().chain([&location]);
        let entries = Vec::from_iter(keys.filter_map(|key| lookups.entries.get(key)).flatten());
        let has_matches = !entries.is_empty();
        let mut seen = HashSet::new();
        let (mut blank, entries): (Vec<_>, Vec<_>) = entries
            .into_iter()
            .filter(|entry| !lookups.changed.contains(&entry.key()) && seen.insert(entry.key()))
            // Records that have been overwritten since must be written again.
            .filter(|entry| {
                effect != Effect::Upserts || !was_replaced(&samples, entry.value.lineage)
            })
            .cloned()
            .partition(Stored::is_blank);

        let Recognised {
            best,
            void,
            mut is_own,
            has_twin,
        } = self.recognise(&mut scan, &location, entries).await?;
        let is_loaded = |sample: &Stored<Sample>| {
            !void
                .iter()
                .any(|entry| entry.key() == (sample.known.run, sample.value.of.clone()))
        };
        samples.retain(is_loaded);
        namesake.retain(is_loaded);
        let findings = best
            .as_ref()
            .map(|(listed, _)| listed.entry.value.range.findings.clone());
        let history = match best {
            Some((listed, shared)) => self.history(listed, shared)?,
            None if effect == Effect::Replaces
                || (effect == Effect::Upserts && !samples.is_empty()) =>
            {
                History::New
            }
            None => self.history_in_format1(index, &scan, &mut is_own).await?,
        };
        if self.last.is_some() && self.should_defer(index, &scan, &history, has_twin) {
            self.defer(index);
            (self.is_settled, self.is_halted) = (false, self.splits.needs_order());
            return Ok(());
        }
        if matches!(history, History::New) {
            self.check_other_encodings(&scan, &location, &lookups.encodings, has_matches)
                .await?;
        }
        self.check_overlap(&scan, &location, &history, [&samples, &namesake])
            .await?;

        let is_another_input =
            !self.settings.input.is_glob() && !self.settings.watch && !is_own && blank.is_empty();
        if is_another_input && effect != Effect::Replaces && self.splits.run().is_some() {
            self.splits.restart();
            if self.splits.run().is_none() {
                self.unseen.clear();
                lookups.ids.clear();
            }
        }
        forget(self.splits, &void).await?;
        for entry in &void {
            lookups.changed.insert(entry.key());
            if self.is_own(entry) {
                self.unseen.remove(&entry.known.id);
            }
        }
        let (tag_ids, tags) = self.new_tags(index, &lookups.ids);
        let is_name_free = !lookups.ids.contains(&*self.folder.files[index].name);
        let mut update = EntryUpdate::new(
            self,
            index,
            &scan,
            history,
            blank.pop(),
            is_name_free,
            samples,
        );
        update.inherit(findings.unwrap_or_default());
        update.tags = tags;
        lookups.changed.extend(update.key());
        let stored = self.store_ranges(&mut update, scan).await;
        if update.is_stored {
            lookups.ids.extend(tag_ids);
        }
        *has_changes = update.is_stored;
        stored
    }

    /// Whether a watch does better to list a file when it next looks.
    fn should_defer(&self, index: usize, scan: &Scan, history: &History, has_twin: bool) -> bool {
        match history {
            // It may be the copy of a log that is about to be emptied.
            History::New => {
                let is_in_use = |key| self.in_use.contains(key);
                (has_twin || scan.fingerprints.iter().any(is_in_use)) && scan.file.age() < QUIET
            }
            // It has only grown, and a change to its split would make its reader start over. Where
            // order counts, that is better than holding up the files after it.
            History::Own { listed, to, .. } if !self.splits.needs_order() => {
                let Entry { range, parked, .. } = &listed.entry.value;
                let is_in_place = range.name == *self.folder.files[index].name && !parked;
                is_in_place && range.left() > 0 && *to == listed.entry.value.listed
            }
            History::Own { .. } | History::Loaded { .. } => false,
        }
    }

    /// Fails if a file's new text has records that its name or its namesake has had, unless they may
    /// load again.
    async fn check_overlap(
        &mut self,
        scan: &Scan,
        location: &str,
        history: &History,
        [own, namesake]: [&[Stored<Sample>]; 2],
    ) -> Result<(), FileError> {
        let from = history.next().map_or(0, |mark| mark.offset);
        // A watched file that has begun with so many new lines is no copy of what its name had.
        let is_proven = self.settings.watch && history.next().is_some_and(|it| it.line > NEW_LINES);
        if is_proven || (scan.text.ended() && from >= scan.text.fetched()) {
            return Ok(());
        }
        let hashes = |samples: &[&[Stored<Sample>]], matters: &dyn Fn(&Stored<Sample>) -> bool| {
            let samples = samples.iter().copied().flatten();
            let samples =
                samples.filter(|it| Some(it.value.lineage) != history.lineage() && matters(it));
            HashSet::from_iter(samples.flat_map(|it| Sampler::decode(&it.value.sample)))
        };
        let effect = self.splits.effect();
        let may_repeat = matches!(effect, Effect::Upserts | Effect::Replaces);
        let newer = hashes(&[namesake], &|sample| {
            effect == Effect::Upserts && sample.value.modified > scan.file.modified()
        });
        // If they may, it matters only whether the rest of a half-read file is lost or corrected.
        let loaded = hashes(&[own, namesake], &|sample| {
            !may_repeat || (self.is_own(sample) && self.unseen.contains(&sample.value.of))
        });
        match self.scanner.rule_out(&scan.file, newer, from).await {
            Err(FileError::Overlaps(line)) => return Err(FileError::Outdated(line)),
            other => other?,
        }
        match self.scanner.rule_out(&scan.file, loaded, from).await {
            Err(FileError::Overlaps(_)) if may_repeat => {
                self.replaced.insert(location.to_owned());
                Ok(())
            }
            other => other,
        }
    }

    async fn recognise(
        &mut self,
        scan: &mut Scan,
        location: &str,
        entries: Vec<Stored<Entry>>,
    ) -> Result<Recognised, ListingError> {
        let mut found = Recognised::default();
        if entries.is_empty() {
            return Ok(found);
        }
        let entries = Listed::complete(self.splits, entries).await?;
        // The pass must be over the content that the scan began with.
        let scanned = scan.text.mark();
        let offsets = entries
            .iter()
            .flat_map(Listed::offsets)
            .chain([scanned.offset]);
        let prefixes = Prefixes::read(&scan.file, Vec::from_iter(offsets)).await?;
        prefixes.verify(scanned)?;

        let mut alike = Vec::new();
        for listed in entries.into_iter().rev() {
            let is_void = listed.entry.known.all_rejected || listed.is_unread();
            match listed.compare(&prefixes) {
                Some(shared) => alike.push((listed, shared)),
                None if is_void && listed.is_at(location) => {
                    found.is_own |= self.is_own(&listed.entry) && !listed.entry.known.cancelled;
                    found.void.push(listed.entry);
                }
                None => {}
            }
        }
        let run = self.splits.run();
        alike.sort_by_key(|(listed, shared)| listed.rank(*shared, location, run));
        found.is_own |= alike.iter().any(|(listed, _)| self.is_own(&listed.entry));
        for (listed, shared) in alike {
            let (is_own, known) = (self.is_own(&listed.entry), &listed.entry.known);
            if is_own && !listed.is_at(location) && self.is_still_there(&listed).await? {
                found.has_twin = true;
            } else if known.all_rejected || (!is_own && known.cancelled && listed.is_unread()) {
                found.void.push(listed.entry);
            } else {
                found.best = Some((listed, shared));
                break;
            }
        }
        Ok(found)
    }

    /// Whether the input has a file where an entry was last seen, which goes on with it.
    async fn is_still_there(&mut self, listed: &Listed) -> Result<bool, FileError> {
        let Some(path) = self.path_at(&listed.entry) else {
            return Ok(false);
        };
        let Some(file) = unless_faulty(blocking(move || SeenFile::find(path)).await)? else {
            return Ok(false);
        };
        let prefixes = unless_faulty(Prefixes::read(&file, listed.offsets()).await)?;
        Ok(prefixes.is_some_and(|prefixes| listed.compare(&prefixes).is_some()))
    }

    fn history(&self, listed: Listed, Shared { to, next }: Shared) -> Result<History, FileError> {
        let (run, lineage) = (listed.entry.known.run, listed.entry.value.lineage);
        let next = next.ok_or(FileError::Extended(to.line.saturating_sub(1)))?;
        if self.is_own(&listed.entry) {
            let listed = Box::new(listed);
            Ok(History::Own { listed, to, next })
        } else if listed.entry.known.cancelled {
            Err(FileError::InCancelledRun(run))
        } else if listed.first_left().is_some() {
            Err(FileError::InUnfinishedRun(run))
        } else {
            let (loaded_by, lineage) = (Some(run), Some(lineage));
            Ok(History::Loaded {
                loaded_by,
                lineage,
                next,
            })
        }
    }
}
