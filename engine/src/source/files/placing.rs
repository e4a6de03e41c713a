//! Deciding what a new or changed file is: more of a text that the ledger has, or another.
//!
//! A file goes on with the longest text that it begins with. An entry of the same run whose own file
//! is still there is not one of those, since two files side by side are two files.

use std::collections::{HashSet, VecDeque};
use std::path::PathBuf;

use memchr::memchr2;

use super::FileError;
use super::carving::{Carving, Origin};
use super::disk::DiskFile;
use super::ledger::{Listed, Shared, forget, was_replaced};
use super::listing::{Listing, QUIET, Trouble};
use super::lookups::Lookups;
use super::position::{Entry, Held, Stored, held_location};
use super::prefix::Prefixes;
use super::sample::Sample;
use super::scan::{RANGE, Scan, Scanner};
use crate::BoxError;
use crate::pipeline::Effect;
use crate::source::blocking;

/// How many lines of a watched file are compared with what its name has held, if it gets them one by one.
const NEW_LINES: u64 = 1024;

/// A file, scanned up to the end of its first range. None if it is watched and has no line yet.
pub(super) type Begun = Result<Option<Scan>, FileError>;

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

/// Begins to scan files, until that has read about a range of text. Only the last may be left open.
fn begin(scanner: &Scanner, paths: Vec<PathBuf>, watch: bool) -> Vec<Begun> {
    let (mut begun, mut read) = (Vec::new(), 0);
    for path in paths {
        let mut begin = || {
            let file = DiskFile::find(path.clone())?;
            let mut text = file.text(scanner.max_record)?;
            text.fill(1)?;
            read += text.fetched();
            if watch
                && text.ended()
                && !text.is_gzip
                && memchr2(b'\n', b'\r', text.window()).is_none()
            {
                return Ok(None);
            }
            let (before, mut scan) = (text.fetched(), scanner.over(file, text)?);
            let outcome = scan.advance(RANGE);
            read += scan.text.fetched() - before;
            outcome.map(|()| Some(scan))
        };
        begun.push(begin());
        if read >= RANGE {
            break;
        }
    }
    begun
}

impl Listing<'_> {
    /// Places the first few of the files with these indexes.
    pub(super) async fn place_some(
        &mut self,
        indexes: &mut VecDeque<usize>,
    ) -> Result<(), BoxError> {
        let folder = self.folder;
        if let Some(Err(error)) = indexes.front().map(|&index| &folder.files[index].state) {
            let index = indexes.pop_front().unwrap_or_default();
            return self.refuse(index, error, false).await;
        }
        let regular = indexes
            .iter()
            .take_while(|&&index| folder.files[index].state.is_ok());
        let paths = regular.map(|&index| self.path(index)).collect();
        let (scanner, watch) = (self.scanner.clone(), self.files.watch);
        let begun = blocking(move || begin(&scanner, paths, watch)).await;
        let group = Vec::from_iter(indexes.drain(..begun.len()).zip(begun));

        let mut lookups = self.look_up(&group).await?;
        for (index, begun) in group {
            let mut has_changes = false;
            let placed = match begun {
                Ok(Some(scan)) => {
                    self.place(index, scan, &mut lookups, &mut has_changes)
                        .await
                }
                Ok(None) => {
                    self.spare(index);
                    Ok(())
                }
                Err(error) => Err(error.into()),
            };
            match placed {
                Ok(()) => {}
                Err(Trouble::File(error)) => self.refuse(index, &error, has_changes).await?,
                Err(Trouble::Ledger(error)) => return Err(error),
            }
            if self.is_halted {
                break;
            }
        }
        Ok(())
    }

    async fn place(
        &mut self,
        index: usize,
        mut scan: Scan,
        lookups: &mut Lookups,
        has_changes: &mut bool,
    ) -> Result<(), Trouble> {
        let (location, effect) = (self.location(index), self.splits.effect());
        let held_under = |name: String| lookups.held.get(&held_location(&name)).cloned();
        let mut held = held_under(self.name_location(index)).unwrap_or_default();
        let namesake = self.namesake_location(index).and_then(held_under);
        let keys = scan.fingerprints.iter().chain([&location]);
        let entries = keys.filter_map(|key| lookups.entries.get(key)).flatten();
        let mut seen = HashSet::new();
        let (mut blank, entries): (Vec<_>, Vec<_>) = entries
            .filter(|entry| !lookups.claimed.contains(&entry.key()) && seen.insert(entry.key()))
            // Records that have been overwritten since must be written again.
            .filter(|entry| effect != Effect::Upserts || !was_replaced(&held, entry.value.lineage))
            .cloned()
            .partition(Stored::is_blank);

        let Recognised {
            best,
            void,
            mut is_own,
            has_twin,
        } = self.recognise(&mut scan, &location, entries).await?;
        let is_loaded = |held: &Stored<Held>| {
            !void
                .iter()
                .any(|entry| entry.key() == (held.known.run, held.value.of.clone()))
        };
        held.retain(is_loaded);
        let mut namesake = namesake.unwrap_or_default();
        namesake.retain(is_loaded);
        let origin = match best {
            Some((listed, shared)) => self.origin(listed, shared)?,
            None if effect == Effect::Replaces
                || (effect == Effect::Upserts && !held.is_empty()) =>
            {
                Origin::New
            }
            None => self.origin_in_format1(index, &scan, &mut is_own).await?,
        };
        if self.last.is_some() && self.puts_off(index, &scan, &origin, has_twin) {
            self.spare(index);
            (self.is_settled, self.is_halted) = (false, self.splits.needs_order());
            return Ok(());
        }
        self.check_overlap(&scan, &location, &origin, [&held, &namesake])
            .await?;

        let is_another_input =
            !self.files.input.is_glob() && !self.files.watch && !is_own && blank.is_empty();
        if is_another_input && effect != Effect::Replaces && self.splits.run().is_some() {
            self.splits.restart();
            if self.splits.run().is_none() {
                self.unmet.clear();
                lookups.ids.clear();
            }
        }
        forget(self.splits, &void).await?;
        for entry in &void {
            lookups.claimed.insert(entry.key());
            if self.is_own(entry) {
                self.unmet.remove(&entry.known.id);
            }
        }
        let is_name_free = !lookups.ids.contains(&*self.folder.files[index].name);
        let mut carving = Carving::new(self, index, &scan, origin, blank.pop(), is_name_free, held);
        lookups.claimed.extend(carving.key());
        let carved = self.carve(&mut carving, scan).await;
        *has_changes = carving.is_stored;
        carved
    }

    /// Whether a watch does better to place a file when it next looks.
    fn puts_off(&self, index: usize, scan: &Scan, origin: &Origin, has_twin: bool) -> bool {
        match origin {
            // It may be the copy of a log that is about to be emptied.
            Origin::New => {
                let is_crowded = |key| self.crowded.contains(key);
                (has_twin || scan.fingerprints.iter().any(is_crowded)) && scan.file.age() < QUIET
            }
            // It has only grown, and a change to its split would make its reader start over. Where
            // order counts, that is better than holding up the files after it.
            Origin::Own { listed, to, .. } if !self.splits.needs_order() => {
                let Entry { range, parked, .. } = &listed.entry.value;
                let is_in_place = range.name == *self.folder.files[index].name && !parked;
                is_in_place && range.left() > 0 && *to == listed.entry.value.listed
            }
            Origin::Own { .. } | Origin::Loaded { .. } => false,
        }
    }

    /// Fails if a file's new text has records that its name or its namesake has held, unless they may
    /// load again.
    async fn check_overlap(
        &mut self,
        scan: &Scan,
        location: &str,
        origin: &Origin,
        [own, namesake]: [&[Stored<Held>]; 2],
    ) -> Result<(), FileError> {
        let from = origin.next().map_or(0, |mark| mark.offset);
        // A watched file that has begun with so many new lines is no copy of what its name held.
        let is_proven = self.files.watch && origin.next().is_some_and(|it| it.line > NEW_LINES);
        if is_proven || (scan.text.ended() && from >= scan.text.fetched()) {
            return Ok(());
        }
        let hashes = |held: &[&[Stored<Held>]], matters: &dyn Fn(&Stored<Held>) -> bool| {
            let held = held.iter().copied().flatten();
            let held = held.filter(|it| Some(it.value.lineage) != origin.lineage() && matters(it));
            HashSet::from_iter(held.flat_map(|held| Sample::decode(&held.value.sample)))
        };
        let effect = self.splits.effect();
        let may_repeat = matches!(effect, Effect::Upserts | Effect::Replaces);
        let newer = hashes(&[namesake], &|held| {
            effect == Effect::Upserts && held.value.modified > scan.file.modified()
        });
        // If they may, it matters only whether the rest of a half-read file is lost or corrected.
        let loaded = hashes(&[own, namesake], &|held| {
            !may_repeat || (self.is_own(held) && self.unmet.contains(&held.value.of))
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
    ) -> Result<Recognised, Trouble> {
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
        prefixes.vouch(scanned)?;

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
            if is_own && !listed.is_at(location) && self.is_still_there(&listed).await {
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

    /// Whether the input has a file where an entry was last met, which goes on with it.
    async fn is_still_there(&mut self, listed: &Listed) -> bool {
        let Some(path) = self.path_at(&listed.entry) else {
            return false;
        };
        let Ok(file) = blocking(move || DiskFile::find(path)).await else {
            return false;
        };
        let prefixes = Prefixes::read(&file, listed.offsets()).await;
        prefixes.is_ok_and(|prefixes| listed.compare(&prefixes).is_some())
    }

    fn origin(&self, listed: Listed, Shared { to, next }: Shared) -> Result<Origin, FileError> {
        let (run, lineage) = (listed.entry.known.run, listed.entry.value.lineage);
        let next = next.ok_or(FileError::Extended(to.line.saturating_sub(1)))?;
        if self.is_own(&listed.entry) {
            let listed = Box::new(listed);
            Ok(Origin::Own { listed, to, next })
        } else if listed.entry.known.cancelled {
            Err(FileError::InCancelledRun(run))
        } else if listed.first_left().is_some() {
            Err(FileError::InUnfinishedRun(run))
        } else {
            let (loaded_by, lineage) = (Some(run), Some(lineage));
            Ok(Origin::Loaded {
                loaded_by,
                lineage,
                next,
            })
        }
    }
}
