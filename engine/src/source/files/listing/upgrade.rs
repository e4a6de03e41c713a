//! Giving entries to the files that were read in [format 1](crate::source::files::format1), as a listing
//! finds them.

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::sync::Arc;

use braidway_store::RunId;
use xxhash_rust::xxh3::xxh3_128;

use super::state::{FileListing, ListingError};
use crate::BoxError;
use crate::source::files::format1::{Format1, Search, chain, is_taken};
use crate::source::files::ledger::History;
use crate::source::files::position::{Entry, Format1Position, Row, Stored};
use crate::source::files::prefix::{Fit, Prefixes};
use crate::source::files::scan::Scan;
use crate::source::files::text::Hashes;
use crate::source::files::{FileError, FilePosition};
use crate::source::{Known, Split, blocking};

impl FileListing<'_> {
    pub(super) async fn format1(&mut self) -> Result<&mut Format1, BoxError> {
        let format1 = match self.format1.take() {
            Some(format1) => format1,
            None => Format1::load(self.splits).await?,
        };
        Ok(self.format1.insert(format1))
    }

    async fn format1_position(
        &mut self,
        run: RunId,
    ) -> Result<Option<Stored<Format1Position>>, BoxError> {
        if let Some(position) = self.format1().await?.positions.get(&run) {
            return Ok(position.clone());
        }
        let position = Stored::all(self.splits.of_run(run, &[String::new()]).await?).next();
        self.format1()
            .await?
            .positions
            .insert(run, position.clone());
        Ok(position)
    }

    /// What format 1 knew a run with these files by.
    pub(super) fn format1_fingerprint(&self, hashes: &[Hashes]) -> String {
        let hex = |index: usize| format!("{:032x}", hashes[index].1);
        let all = String::from_iter(self.format1_order().into_iter().map(hex));
        match self.settings.input.is_glob() {
            true => format!("input:{:032x}", xxh3_128(all.as_bytes())),
            false => format!("input:{all}"),
        }
    }

    fn format1_order(&self) -> Vec<usize> {
        let mut order = Vec::from_iter(0..self.folder.files.len());
        order.sort_unstable_by_key(|&index| Path::new(&*self.folder.files[index].name));
        order
    }

    /// What format 1 says of a file that no entry knows. Sets `is_own` if it is of this run.
    pub(super) async fn history_in_format1(
        &mut self,
        index: usize,
        scan: &Scan,
        is_own: &mut bool,
    ) -> Result<History, ListingError> {
        let (rows, own) = (self.format1().await?.rows.clone(), self.splits.run());
        if rows.is_empty() {
            return Ok(History::New);
        }
        let Some((hash, _, next)) = Search::run(&scan.file, self.scanner.max_record, &rows)
            .await?
            .longest
        else {
            if let Some(run) = own
                && let Some(Stored { value: old, .. }) = self.format1_position(run).await?
                && old.file == *self.folder.files[index].name
                && old.mark.offset > scan.body.offset
                && Prefixes::read(&scan.file, [old.mark.offset])
                    .await?
                    .fit(old.mark, None)
                    == Fit::Extended
            {
                return Err(FileError::Extended(old.mark.line.saturating_sub(1)).into());
            }
            return Ok(History::New);
        };
        let taken = rows[&hash].iter().find(|row| is_taken(row));
        let loaded = |loaded_by| History::Loaded {
            loaded_by,
            lineage: None,
            next,
        };
        if let Some(row) = rows[&hash].iter().find(|row| Some(row.run) == own) {
            *is_own = true;
            self.format1().await?.converted.insert(hash);
            return Ok(match is_taken(row) {
                true if self.format1_position(row.run).await?.is_none() => History::New,
                true => loaded(None),
                false => loaded(taken.map(|row| row.run)),
            });
        }
        let Some(row) = taken else {
            return Ok(History::New);
        };
        match self.format1_position(row.run).await? {
            None if row.cancelled => Ok(History::New),
            _ if row.cancelled => Err(FileError::InCancelledRun(row.run).into()),
            Some(position) if position.known.ended => Ok(loaded(Some(row.run))),
            _ => Err(FileError::InUnfinishedRun(row.run).into()),
        }
    }

    /// Removes the rows whose files have all been given entries.
    pub(super) fn retire_format1(&mut self) {
        let Some(Format1 {
            rows, converted, ..
        }) = self.format1.take()
        else {
            return;
        };
        let own = self.splits.run();
        let rows = converted.iter().flat_map(|hash| &rows[hash]);
        rows.filter(|row| Some(row.run) == own)
            .for_each(|row| self.splits.remove(row));
    }

    /// Ends the one split of a run that was under way. The file that it stood in gets an entry, and
    /// the files that it had not finished lose their rows, so that every row left means "loaded".
    pub(super) async fn convert_format1(
        &mut self,
        split: &Known<FilePosition>,
        old: &Format1Position,
    ) -> Result<(), BoxError> {
        let mut rows = HashMap::clone(&self.format1().await?.rows);
        rows.retain(|_, rows| rows.iter().any(|row| row.run == split.run));
        let rows = Arc::new(rows);
        let (mut finished, mut count, mut earlier, mut current) = (HashSet::new(), 0, 0, None);
        for index in self.format1_order() {
            let (scanner, path) = (self.scanner.clone(), self.path(index));
            let Ok(scan) = blocking(move || scanner.fingerprint(path)).await else {
                continue;
            };
            if count < old.index {
                // Files without records had no row, and those that have come since do not count.
                let end = match Search::run(&scan.file, self.scanner.max_record, &rows).await {
                    Ok(Search {
                        longest: Some((hash, end, _)),
                        ..
                    }) => {
                        finished.insert(hash);
                        end
                    }
                    Ok(mut search) if scan.fingerprints.is_empty() => search.text.mark(),
                    _ => continue,
                };
                (count, earlier) = (count + 1, chain(earlier, end));
            } else if let Ok(prefixes) = Prefixes::read(&scan.file, [old.mark.offset]).await
                && prefixes.verify(old.mark).is_ok()
            {
                current = Some((index, scan));
                break;
            }
        }
        let Some((index, scan)) = current.filter(|_| earlier == old.earlier) else {
            return Err(format!(
                "{} has changed within the {} records that its run {} had read before the upgrade, \
                 so going on could load some twice; restore `{}` and the files before it for one \
                 call, or remove what was loaded and delete that run",
                self.settings.input.name(),
                split.read,
                split.run,
                old.file,
            )
            .into());
        };

        let unread = rows
            .iter()
            .filter(|(hash, _)| !finished.contains(hash))
            .flat_map(|(_, rows)| rows);
        unread
            .filter(|row| row.run == split.run && is_taken(row))
            .for_each(|row| self.splits.remove(row));
        if old.mark.offset > scan.body.offset {
            let (name, fingerprint) = (&self.folder.files[index].name, scan.fingerprints.last());
            let entry = Entry::up_to(old.mark, name, &scan, None);
            let location = self.location(index);
            self.splits
                .add(entry.split(name, &location, fingerprint.map(String::as_str)));
        }
        let ended = Split::new("", FilePosition(Row::Format1(old.clone()))).ended(true);
        self.splits.update(split, ended);
        self.format1 = None;
        self.splits.save().await
    }
}
