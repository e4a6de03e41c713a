//! Files that were read in stored format 1.
//!
//! That kept one position for a run, and the XXH3-128 of the text of each of its files, read or not.
//! The position is now the run's split with an empty id, and the hashes are rows at [`LOCATION`].
//! A listing turns whichever of them it meets into entries.

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{xxh3_64_with_seed, xxh3_128};

use super::carving::Origin;
use super::disk::{DiskFile, in_steps};
use super::listing::{Listing, Trouble};
use super::position::{Entry, Row, Stored};
use super::prefix::{Fit, Prefixes};
use super::scan::{FINGERPRINT_BYTES, Scan};
use super::summary::Hashes;
use super::text::STEP;
use super::{FileError, FilePosition, Mark, Text, line};
use crate::BoxError;
use crate::pipeline::RunId;
use crate::source::{Known, Split, blocking};

const LOCATION: &str = "format 1";

/// A place in one of an input's files, which were in the order of their paths.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct OldPosition {
    file: String,
    /// How many files come before it.
    index: usize,
    /// The [`chain`] of those files.
    earlier: u64,
    #[serde(flatten)]
    mark: Mark,
}

/// Adds the length and checksum of a file's text to the hash of those before it.
fn chain(earlier: u64, end: Mark) -> u64 {
    let file = u128::from(end.offset) << 32 | u128::from(end.checksum);
    xxh3_64_with_seed(&file.to_le_bytes(), earlier)
}

/// The pipeline's rows of format 1, by the hash of their text.
#[derive(Default)]
pub(super) struct Format1 {
    rows: Arc<HashMap<u128, Vec<Known<FilePosition>>>>,
    /// The position of each run that has been asked for, if it has one.
    positions: HashMap<RunId, Option<Stored<OldPosition>>>,
    /// The hashes of the run's files that now have entries.
    converted: HashSet<u128>,
}

impl Format1 {
    pub(super) fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }
}

fn is_taken(row: &Known<FilePosition>) -> bool {
    row.id.starts_with("taken:")
}

impl Listing<'_> {
    pub(super) async fn format1(&mut self) -> Result<&mut Format1, BoxError> {
        let format1 = match self.format1.take() {
            Some(format1) => format1,
            None => {
                let mut rows = HashMap::<_, Vec<_>>::new();
                for row in self.splits.at(&[LOCATION.into()]).await? {
                    let hash = row
                        .id
                        .split_once(':')
                        .map(|(_, hash)| u128::from_str_radix(hash, 16));
                    if let Some(Ok(hash)) = hash {
                        rows.entry(hash).or_default().push(row);
                    }
                }
                Format1 {
                    rows: Arc::new(rows),
                    ..Format1::default()
                }
            }
        };
        Ok(self.format1.insert(format1))
    }

    async fn old_position(&mut self, run: RunId) -> Result<Option<Stored<OldPosition>>, BoxError> {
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
        let all = String::from_iter(self.old_order().into_iter().map(hex));
        match self.files.input.is_glob() {
            true => format!("input:{:032x}", xxh3_128(all.as_bytes())),
            false => format!("input:{all}"),
        }
    }

    fn old_order(&self) -> Vec<usize> {
        let mut order = Vec::from_iter(0..self.folder.files.len());
        order.sort_unstable_by_key(|&index| Path::new(&*self.folder.files[index].name));
        order
    }

    /// What format 1 says of a file that no entry knows. Sets `is_own` if it is of this run.
    pub(super) async fn origin_in_format1(
        &mut self,
        index: usize,
        scan: &Scan,
        is_own: &mut bool,
    ) -> Result<Origin, Trouble> {
        let (rows, own) = (self.format1().await?.rows.clone(), self.splits.run());
        if rows.is_empty() {
            return Ok(Origin::New);
        }
        let Some((hash, _, next)) = self.search(&scan.file, &rows).await?.longest else {
            if let Some(run) = own
                && let Some(Stored { value: old, .. }) = self.old_position(run).await?
                && old.file == *self.folder.files[index].name
                && old.mark.offset > scan.body.offset
                && Prefixes::read(&scan.file, [old.mark.offset])
                    .await?
                    .fit(old.mark, None)
                    == Fit::Extended
            {
                return Err(FileError::Extended(old.mark.line.saturating_sub(1)).into());
            }
            return Ok(Origin::New);
        };
        let taken = rows[&hash].iter().find(|row| is_taken(row));
        let loaded = |loaded_by| Origin::Loaded {
            loaded_by,
            lineage: None,
            next,
        };
        if let Some(row) = rows[&hash].iter().find(|row| Some(row.run) == own) {
            *is_own = true;
            self.format1().await?.converted.insert(hash);
            return Ok(match is_taken(row) {
                true if self.old_position(row.run).await?.is_none() => Origin::New,
                true => loaded(None),
                false => loaded(taken.map(|row| row.run)),
            });
        }
        let Some(row) = taken else {
            return Ok(Origin::New);
        };
        match self.old_position(row.run).await? {
            None if row.cancelled => Ok(Origin::New),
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
        old: &OldPosition,
    ) -> Result<(), BoxError> {
        let mut rows = HashMap::clone(&self.format1().await?.rows);
        rows.retain(|_, rows| rows.iter().any(|row| row.run == split.run));
        let rows = Arc::new(rows);
        let (mut finished, mut count, mut earlier, mut current) = (HashSet::new(), 0, 0, None);
        for index in self.old_order() {
            let (scanner, path) = (self.scanner.clone(), self.path(index));
            let begin = move || {
                let mut scan = scanner.open(DiskFile::find(path)?)?;
                scan.advance(FINGERPRINT_BYTES).map(|()| scan)
            };
            let Ok(scan) = blocking(begin).await else {
                continue;
            };
            if count < old.index {
                // Files without records had no row, and those that have come since do not count.
                let end = match self.search(&scan.file, &rows).await {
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
                && prefixes.vouch(old.mark).is_ok()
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
                self.files.input.name(),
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

    async fn search(
        &self,
        file: &DiskFile,
        rows: &Arc<HashMap<u128, Vec<Known<FilePosition>>>>,
    ) -> Result<Search, FileError> {
        let (file, max_record) = (file.clone(), self.scanner.max_record);
        let search = Search {
            text: blocking(move || file.text(max_record)).await?,
            rows: rows.clone(),
            longest: None,
        };
        in_steps(search, Search::step).await
    }
}

/// A search for the longest text of format 1 that a file begins with. Their lengths were not kept,
/// so it tries the end of every line.
struct Search {
    text: Text,
    rows: Arc<HashMap<u128, Vec<Known<FilePosition>>>>,
    /// Its hash, its end, and where further records start.
    longest: Option<(u128, Mark, Mark)>,
}

impl Search {
    fn step(&mut self) -> Result<bool, FileError> {
        let stop = self.text.offset() + STEP / 4;
        while self.text.offset() < stop {
            let Some(extent) = self.text.peek(line)? else {
                return Ok(true);
            };
            let mut found = None;
            for (bytes, lines) in [(extent.len, 1), (extent.next - extent.len, 0)] {
                self.text.consume(bytes, lines);
                let hash = self.text.hash().map(|hash| hash.digest128());
                if let Some(hash) = hash.filter(|hash| self.rows.contains_key(hash)) {
                    found = Some((hash, self.text.mark()));
                }
            }
            if let Some((hash, end)) = found {
                self.longest = Some((hash, end, self.text.mark()));
            }
        }
        Ok(false)
    }
}
