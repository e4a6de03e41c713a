//! Finding a keyset's run, and cutting its keys into ranges.
//!
//! The ranges are the splits `""`, `"1"`, `"2"` and so on. Each begins where the one before ends,
//! and the listing is whole once one has no end. Their fingerprint is the query's, a space and the
//! database's id. Format 1 has one split, and no such id.

use std::path::Path;

use braidway_store::{Key, Pager};
use xxhash_rust::xxh3::xxh3_64;

use super::input::Input;
use super::position::KeysetPosition;
use super::tail::Tail;
use super::witness::Witness;
use crate::BoxError;
use crate::source::effect::Effect;
use crate::source::listing::PAGE;
use crate::source::{Known, Split, Splits};

/// The id of the database that holds the run, which is the same wherever that is moved.
const OWN_DATABASE: &str = "own";

/// The ranges that are saved together, so that they are read while the next are found.
const SAVED_TOGETHER: usize = 16;

type Range = Known<KeysetPosition>;

/// One listing of a keyset.
pub(super) struct Lister<'a> {
    input: &'a Input,
    splits: &'a mut Splits<KeysetPosition>,
    query: String,
    database: String,
    /// The SQLite file, if it is known only by its path.
    file: Option<&'a Path>,
}

impl<'a> Lister<'a> {
    pub(super) async fn list(
        input: &'a Input,
        splits: &'a mut Splits<KeysetPosition>,
    ) -> Result<(), BoxError> {
        if input.watch && splits.effect() == Effect::Replaces {
            return Err(
                "it is watched, and so has no end at which a table could be replaced; \
                        use `upsert`"
                    .into(),
            );
        }
        let (source, own) = (input.store().await?, &splits.listing.request.store);
        let database = match &input.database_id {
            Some(id) => id.clone(),
            None => match source.watched(source.identity()).await? {
                id if id == own.identity().await? => OWN_DATABASE.to_owned(),
                id => id,
            },
        };
        let mut lister = Self {
            query: input.fingerprint().await?,
            input,
            splits,
            file: (source.file())
                .filter(|_| input.database_id.is_none() && database != OWN_DATABASE),
            database,
        };
        input.identity.get_or_init(|| lister.identity());
        lister.find_run().await?;
        let mut ranges = lister.known_ranges().await?;
        if !lister.are_its_own(&ranges).await? {
            (ranges.drain(..)).for_each(|range| lister.splits.remove(&range));
        }
        if lister.is_another_file(&ranges).await? {
            lister.start_over(&ranges)?;
            ranges.clear();
        }
        lister.add_ranges(&ranges).await
    }

    fn fingerprint(&self) -> String {
        format!("{} {}", self.query, self.database)
    }

    fn identity(&self) -> u64 {
        xxh3_64(self.fingerprint().as_bytes())
    }

    /// Whether its run goes by its input. One that the user has named does not, and one that replaces
    /// a table has to read anew whatever is not its latest input.
    fn is_found_by_input(&self) -> bool {
        !self.splits.listing.request.new_run.is_named && self.splits.effect() != Effect::Replaces
    }

    /// Goes on with the run that has read this database at any address, or else with one of format 1.
    async fn find_run(&mut self) -> Result<(), BoxError> {
        if !self.is_found_by_input() {
            return Ok(());
        }
        let firsts = self.splits.at(&[self.input.title()]).await?;
        let same = (firsts.iter()).rfind(|it| parts(it).1 == Some(&*self.database));
        let run = same.map(|it| it.run).or(self.splits.run());
        let format_1 = firsts.last().filter(|it| parts(it).1.is_none());
        let Some(run) = run.or(format_1.map(|it| it.run)) else {
            return Ok(());
        };
        self.splits.resume(run).await?;
        let has_read = firsts.iter().any(|it| it.run == run && it.read > 0);
        if self.splits.run().is_none() && has_read && self.splits.effect() != Effect::Upserts {
            return Err(format!(
                "run {run} has read its rows without the inputs that are now joined to it, so a new \
                 run would load them twice; restore those inputs' names, or else give it another \
                 name, or remove what was loaded and delete that run"
            ).into());
        }
        Ok(())
    }

    async fn known_ranges(&self) -> Result<Vec<Range>, BoxError> {
        let mut ranges = Vec::new();
        loop {
            let ids = Vec::from_iter((ranges.len()..ranges.len() + PAGE).map(id));
            let found = self.splits.with_ids(&ids).await?;
            let is_all = found.len() < PAGE;
            ranges.extend(found);
            if is_all {
                return Ok(ranges);
            }
        }
    }

    /// Fails if they are of another query or database, and cannot be given up.
    async fn are_its_own(&self, ranges: &[Range]) -> Result<bool, BoxError> {
        let Some(first) = ranges.first() else {
            return Ok(true);
        };
        let (query, database) = parts(first);
        let (change, remedy) = match database.filter(|known| *known != self.database) {
            Some(known) => (
                "its address has come to lead to another database or schema",
                format!("if that is the same one, say so with `database_id({known:?})`"),
            ),
            None if query == self.query => return Ok(true),
            None => (
                "it has changed its statement, its parameters or its key",
                "restore it".to_owned(),
            ),
        };
        let (run, read) = (first.run, ranges.iter().map(|it| it.read).sum::<u64>());
        let reason = if read > 0 {
            format!(
                "{change} since run {run} read {read} of its rows, so going on could load some \
                 twice; {remedy}, or else give it another name, or remove what was loaded and \
                 delete that run"
            )
        } else if self.splits.is_shared(&[]).await? {
            format!("{change} while another call works on run {run}; stop that call first")
        } else {
            return Ok(false);
        };
        Err(reason.into())
    }

    async fn is_another_file(&self, ranges: &[Range]) -> Result<bool, BoxError> {
        let first = ranges.first().and_then(|first| first.position.as_ref());
        let last = ranges
            .last()
            .and_then(|last| last.position.as_ref()?.after.as_ref());
        match self.file.zip(first.and_then(|it| it.witness.as_ref())) {
            Some((file, witness)) => witness.denies(file, self.input.pager().await?, last).await,
            None => Ok(false),
        }
    }

    /// Leaves the ranges of the file that had the path before. Fails if that could load rows twice.
    fn start_over(&mut self, ranges: &[Range]) -> Result<(), BoxError> {
        let (run, read) = (ranges[0].run, ranges.iter().map(|it| it.read).sum::<u64>());
        if read == 0 || matches!(self.splits.effect(), Effect::Upserts | Effect::Replaces) {
            self.splits.restart();
        }
        if self.splits.run().is_none() {
            return Ok(());
        } else if read == 0 {
            ranges.iter().for_each(|range| self.splits.remove(range));
            return Ok(());
        }
        Err(format!(
            "another file has taken its path, or it has been purged, since run {run} read {read} of \
             its rows, so going on could miss some or load some twice; if it is the same one, say so with \
             `database_id({:?})`, or else give it another name or path, or delete that run",
            self.database
        )
        .into())
    }

    async fn add_ranges(&mut self, known: &[Range]) -> Result<(), BoxError> {
        let (input, mut next) = (self.input, Some(KeysetPosition::default()));
        if let Some(last) = known.last() {
            let position = last.position.clone();
            let position = position.ok_or("its stored position is not that of a query")?;
            next = position.end.clone().map(beginning_after);
            let ended = last.ended && !(input.watch && next.is_none());
            if ended != last.ended || parts(last).1.is_none() {
                let split = self.split(known.len() - 1, position).ended(ended);
                self.splits.update(last, split);
            }
        }
        if !input.watch && next.is_none() && known.iter().all(|range| range.ended) {
            return Ok(());
        }
        let pager = input.pager().await?;
        let tail = match input.watch {
            true => Some(Tail::new(pager).await?),
            false => None,
        };
        pager.check_nulls().await?;
        if input.watch {
            let gained = gained(pager, known).await?;
            *input.gained.lock() = Some(gained);
        }
        let Some(mut position) = next else {
            return Ok(());
        };
        if let Some(file) = self.file.filter(|_| known.is_empty()) {
            position.witness = Some(Witness::of(file, pager).await?);
        }
        // A range that has an end is read once, so no row may yet commit into it.
        let (mut until, mut may_cut) = (None, true);
        if let Some(mut tail) = tail {
            until = tail.until(pager, &KeysetPosition::default(), None).await?;
            may_cut = until.is_some();
        }
        for index in known.len().. {
            if may_cut {
                let within = [position.after.as_ref(), until.as_ref()];
                let cut = pager.cut(within, input.split_rows).await?;
                position.end = cut.map(|key| (key, position.rows + input.split_rows));
            }
            let end = position.end.clone();
            let split = self.split(index, position);
            self.splits.add(split);
            let Some(end) = end else { break };
            position = beginning_after(end);
            if (index + 1) % SAVED_TOGETHER == 0 {
                self.splits.save().await?;
            }
        }
        Ok(())
    }

    fn split(&self, index: usize, mut position: KeysetPosition) -> Split<KeysetPosition> {
        position.input = self.identity();
        let split = Split::new(id(index), position).in_sequence();
        let split = split.fingerprint(self.fingerprint());
        match index == 0 && self.is_found_by_input() {
            true => split.location(self.input.title()),
            false => split,
        }
    }
}

/// How many more rows these ranges give than they had when they were cut. A call that does not watch
/// cuts them while rows may yet commit.
async fn gained(pager: &Pager, ranges: &[Range]) -> Result<i64, BoxError> {
    let mut gained = 0;
    for range in ranges {
        if let Some(position) = &range.position
            && let Some((end, rows)) = &position.end
        {
            let unread = match range.ended {
                true => 0,
                false => pager.count(position.after.as_ref(), end).await?,
            };
            gained += (position.rows + unread).cast_signed() - rows.cast_signed();
        }
    }
    Ok(gained)
}

fn id(index: usize) -> String {
    match index {
        0 => String::new(),
        _ => index.to_string(),
    }
}

/// The fingerprint of its query, and the id of its database.
fn parts(range: &Range) -> (&str, Option<&str>) {
    let whole = range.fingerprint.as_deref().unwrap_or_default();
    let parts = whole.split_once(' ');
    parts.map_or((whole, None), |(query, database)| (query, Some(database)))
}

fn beginning_after((key, rows): (Key, u64)) -> KeysetPosition {
    KeysetPosition {
        after: Some(key),
        rows,
        ..KeysetPosition::default()
    }
}
