//! Turning the new text of one file into ranges, and storing them with its entry.
//!
//! An entry is saved together with the ranges that it has advanced past, so a listing that is cut
//! short goes on from there. Nothing is saved unless all that was scanned is of one content,
//! and no later record could change what it means.

use std::hash::{BuildHasher, RandomState};
use std::mem;
use std::time::Duration;

use braidway_store::RunId;

use super::state::{FileListing, ListingError, PAGE, QUIET};
use crate::source::effect::Effect;
use crate::source::files::ledger::{History, Listed};
use crate::source::files::position::{Entry, Part, Rest, Sample, Stored, TextRange, sample_id};
use crate::source::files::prefix::Prefixes;
use crate::source::files::reader::MAX_IN_MEMORY;
use crate::source::files::scan::{Ahead, RANGE, Scan};
use crate::source::files::seen::SeenFile;
use crate::source::files::{FileError, FilePosition, Mark};
use crate::source::{Known, Split, Splits, blocking};
use crate::storage::open_for_writing;

/// How long a file must stay as it is before a last line with no line ending counts as whole.
const SETTLE: Duration = Duration::from_millis(200);

/// The changes that one file makes to the ledger.
pub(super) struct EntryUpdate {
    index: usize,
    id: String,
    location: String,
    name_location: String,
    entry: Entry,
    /// The rows of the entry and of its sample, if they exist.
    rows: [Option<Known<FilePosition>>; 2],
    /// Where the text starts that is in no range yet.
    next: Mark,
    /// Stored parts that are to change.
    old_parts: Vec<Stored<Part>>,
    new_parts: Vec<TextRange>,
    /// Those that the run lacks. They are stored with the entry, so a refused file makes no run.
    pub(super) tags: Vec<Split<FilePosition>>,
    /// Whether anything has been handed to the ledger.
    pub(super) is_stored: bool,
}

impl Entry {
    /// An entry that has listed the text before `to`, and has nothing to read.
    pub(super) fn up_to(to: Mark, name: &str, scan: &Scan, lineage: Option<u64>) -> Self {
        Self {
            range: TextRange {
                name: name.to_owned(),
                stamp: scan.file.stamp,
                object: scan.file.object(),
                body: scan.body,
                at: to,
                end: to,
                findings: String::new(),
            },
            listed: to,
            hash: None,
            lineage: lineage.unwrap_or_else(|| RandomState::new().hash_one(name)),
            rest: Rest::Unknown,
            has_parts: false,
            parked: false,
            loaded_by: None,
        }
    }
}

impl EntryUpdate {
    /// `blank` is an entry that the file had while it had no record, and `samples` its name's samples.
    pub(super) fn new(
        listing: &FileListing<'_>,
        index: usize,
        scan: &Scan,
        history: History,
        blank: Option<Stored<Entry>>,
        is_name_free: bool,
        samples: Vec<Stored<Sample>>,
    ) -> Self {
        let (name, location) = (&*listing.folder.files[index].name, listing.location(index));
        let next = history.next().filter(|next| next.offset > scan.body.offset);
        let next = next.unwrap_or(scan.body);
        let mut entry = Entry::up_to(next, name, scan, history.lineage());
        let (mut row, mut old_parts) = (blank.map(|blank| blank.known), Vec::new());
        match history {
            History::New => {}
            History::Loaded { loaded_by, .. } => entry.loaded_by = loaded_by.map(|run| run.0),
            History::Own { listed, to, .. } => {
                let Listed { entry: old, parts } = *listed;
                // What was listed beyond the shared text has changed before it was read.
                let is_kept = |range: &TextRange| range.left() > 0 && range.at.offset < to.offset;
                if is_kept(&old.value.range) {
                    (entry.range.at, entry.range.end) = (old.value.range.at, old.value.range.end);
                }
                for mut part in parts {
                    let range = &mut part.value.range;
                    if !is_kept(range) {
                        range.end = range.at;
                    } else if range.name == name && !old.value.parked {
                        continue;
                    }
                    (range.name, range.stamp) = (name.to_owned(), scan.file.stamp);
                    range.object = scan.file.object();
                    old_parts.push(part);
                }
                (entry.listed, entry.has_parts) = (to, old.value.has_parts);
                entry.loaded_by = old.value.loaded_by;
                row = Some(old.known);
            }
        }
        let id = match &row {
            Some(row) => row.id.clone(),
            None if is_name_free => name.to_owned(),
            None => format!("{name}#{:016x}", RandomState::new().hash_one(name)),
        };
        let sample = samples
            .into_iter()
            .find(|sample| listing.is_own(sample) && sample.value.of == id);
        Self {
            index,
            id,
            location,
            name_location: listing.name_location(index),
            entry,
            rows: [row, sample.map(|sample| sample.known)],
            next,
            old_parts,
            new_parts: Vec::new(),
            tags: Vec::new(),
            is_stored: false,
        }
    }

    /// The stored entry that it changes.
    pub(super) fn key(&self) -> Option<(RunId, String)> {
        self.rows[0].as_ref().map(|row| (row.run, row.id.clone()))
    }

    /// Goes on from the findings under which the start of the file was listed.
    pub(super) fn inherit(&mut self, findings: String) {
        self.entry.range.findings = findings;
    }

    /// Gives the ranges that are yet to be stored the findings of the scan so far.
    fn conclude(&mut self, scan: &Scan) -> Result<(), FileError> {
        let findings = &mut self.entry.range.findings;
        *findings = scan.grammar.conclude(findings)?;
        for range in &mut self.new_parts {
            range.findings.clone_from(findings);
        }
        Ok(())
    }

    /// Makes a part of the text up to `end`.
    fn cut(&mut self, end: Mark) {
        let at = mem::replace(&mut self.next, end);
        let range = self.entry.range.clone();
        self.new_parts.push(TextRange { at, end, ..range });
        (self.entry.has_parts, self.entry.loaded_by) = (true, None);
    }

    /// Gives the last of the text to the entry's own split, if that keeps the order of the file.
    fn finish(&mut self, end: Mark, is_plain: bool) {
        let own = &mut self.entry.range;
        let is_only = self.new_parts.is_empty() && !self.is_stored;
        let can_extend = own.end == self.entry.listed
            && (!is_plain || end.offset - own.at.offset <= MAX_IN_MEMORY);
        if is_only && own.left() == 0 {
            (own.at, own.end) = (self.next, end);
        } else if is_only && can_extend {
            own.end = end;
        } else {
            self.cut(end);
        }
        self.entry.loaded_by = None;
    }

    /// Hands the ledger the entry as far as the scan has come, and the parts in the file's order.
    fn store(&mut self, splits: &mut Splits<FilePosition>, scan: &mut Scan, rest: Rest) {
        let Self {
            id,
            location,
            name_location,
            entry,
            ..
        } = self;
        (entry.listed, entry.hash, entry.rest) = (scan.text.mark(), scan.hash(), rest);
        self.tags.drain(..).for_each(|tag| splits.add(tag));
        let mut put = |row: Option<Known<FilePosition>>, split| match row {
            Some(row) => splits.update(&row, split),
            None => splits.add(split),
        };
        let [row, sample_row] = mem::take(&mut self.rows);
        let mut own = Some((row, entry.split(id, location, scan.last_fingerprint())));
        for Stored { known, value } in self.old_parts.drain(..) {
            if let Some((row, split)) =
                own.take_if(|_| value.range.at.offset > entry.range.at.offset)
            {
                put(row, split);
            }
            let split = value.split(&known.id, entry.lineage, false);
            put(Some(known), split);
        }
        if let Some((row, split)) = own {
            put(row, split);
        }
        for range in self.new_parts.drain(..) {
            // A part that was cut short stays in the ledger, and may have had the same text.
            let (offset, random) = (range.at.offset, RandomState::new().hash_one(&id));
            let part = format!("{id}#{offset}-{random:016x}");
            let of = id.clone();
            put(None, Part { of, range }.split(&part, entry.lineage, false));
        }
        if let Some(sample) = scan.sample() {
            let (of, lineage) = (id.clone(), entry.lineage);
            put(
                sample_row,
                Sample {
                    of,
                    lineage,
                    sample,
                    modified: scan.file.modified(),
                }
                .split(name_location),
            );
        }
        self.is_stored = true;
    }
}

impl FileListing<'_> {
    /// Scans the rest of a file, and stores its new text as ranges.
    pub(super) async fn store_ranges(
        &mut self,
        update: &mut EntryUpdate,
        mut scan: Scan,
    ) -> Result<(), ListingError> {
        let (first, mut saved) = (update.next.offset, update.next.offset);
        let mut fault = None;
        while scan.ahead == Ahead::Records && fault.is_none() {
            scan.check_encoding(first)?;
            let end = scan.text.mark();
            if scan.text.is_plain
                && end.offset >= update.next.offset + RANGE / 2
                && scan.last_fingerprint().is_some()
            {
                update.cut(end);
                // The first range is saved at once, and then twice as many each time.
                let is_due = end.offset - saved >= saved - first || update.new_parts.len() >= PAGE;
                if is_due
                    && scan.is_steady
                    && !scan.utf8.is_in_doubt()
                    && !scan.grammar.is_in_doubt()
                {
                    update.conclude(&scan)?;
                    update.store(self.splits, &mut scan, Rest::Unknown);
                    self.unseen.remove(&update.id);
                    self.splits.save().await?;
                    let ids = [
                        update.id.clone(),
                        sample_id(&update.id, &update.name_location),
                    ];
                    let rows = self.splits.with_ids(&ids).await?;
                    update.rows = ids.map(|id| rows.iter().find(|row| row.id == id).cloned());
                    saved = end.offset;
                }
            }
            (fault, scan) = blocking(move || (scan.advance(RANGE).err(), scan)).await;
        }
        let mut rest = Rest::Unknown;
        if fault.is_none() {
            match self.end(update, &mut scan).await {
                Ok(left) => rest = left,
                Err(error) => fault = Some(error),
            }
        }
        // A file that has begun to load goes on up to its fault, so that each call ends alike.
        // Text whose encoding is in doubt has to wait until the rest can decide it.
        // So does any text before a failure that may pass, such as an outage.
        let waits = |error: &mut FileError| {
            !update.is_stored || scan.utf8.is_in_doubt() || error.is_transient()
        };
        if let Some(error) = fault.take_if(waits) {
            return Err(error.into());
        }
        scan.check_encoding(first)?;
        let end = scan.text.mark();
        if !scan.is_steady {
            Prefixes::read(&scan.file, [end.offset])
                .await?
                .verify(end)?;
        }
        if end.offset > saved {
            update.conclude(&scan)?;
        }
        if end.offset > update.next.offset && scan.last_fingerprint().is_some() {
            update.finish(end, scan.text.is_plain);
        }
        update.store(self.splits, &mut scan, rest);
        self.note_seen(update.index, &update.id, &update.entry);
        fault.map_or(Ok(()), |error| Err(error.into()))
    }

    /// Takes a last record that has no line ending, unless more of it may be on its way.
    async fn end(&mut self, update: &EntryUpdate, scan: &mut Scan) -> Result<Rest, FileError> {
        let is_listed = update.next.offset > scan.text.offset();
        let (ahead, replaces) = (scan.ahead, self.splits.effect() == Effect::Replaces);
        let is_whole = scan.file.path.is_object();
        let rest = match ahead {
            Ahead::Nothing
                if replaces && !is_whole && self.is_being_written(update.index, scan).await =>
            {
                return Err(FileError::Changed);
            }
            Ahead::Nothing => return Ok(Rest::Nothing),
            _ if is_listed || is_whole || scan.text.is_compressed => Rest::Nothing,
            Ahead::Line if self.settings.watch => Rest::Line,
            _ if self.settings.watch && scan.file.age() < QUIET => {
                self.is_settled = false;
                Rest::Unknown
            }
            _ if !self.is_being_written(update.index, scan).await => Rest::Nothing,
            _ if replaces => return Err(FileError::Changed),
            _ => {
                let (file, line) = (scan.file.path.display(), scan.text.line());
                tracing::info!(%file, line, "a line that is still being written is left for later");
                Rest::Unknown
            }
        };
        if rest == Rest::Nothing {
            scan.take_rest()?;
        }
        Ok(rest)
    }

    async fn is_being_written(&mut self, index: usize, scan: &mut Scan) -> bool {
        let (file, found) = (scan.file.clone(), &self.folder.files[index]);
        let is_as_found = found
            .state
            .as_ref()
            .is_ok_and(|found| found.stamp == file.stamp);
        let watched = if is_as_found {
            self.found_at.elapsed()
        } else {
            Duration::ZERO
        };
        let path = self.folder.real_path(found);
        let wait = SETTLE.saturating_sub(file.age().max(watched));
        if !wait.is_zero() {
            tokio::time::sleep(wait).await;
        }
        // Looking for writers is slow, so one look serves a page of files unless it finds one.
        let writers = self
            .writers
            .take()
            .filter(|writers| !writers.contains(&path));
        let look = move || {
            (
                writers.unwrap_or_else(open_for_writing),
                SeenFile::is_unchanged(&file),
            )
        };
        let (writers, is_unchanged) = blocking(look).await;
        scan.is_steady &= is_unchanged;
        self.writers.insert(writers).contains(&path) || !scan.is_steady
    }
}
