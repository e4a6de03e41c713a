//! The cells of some keys, merged over a stage's key groups into the order of their names.

use std::collections::VecDeque;
use std::ops::Range;

use braidway_store::{Access, CellKind, KEY_GROUPS, KeyGroup, ListedCell, StageRow};
use jiff::Timestamp;

use super::contents::Contents;
use super::keys::{Keys, after, respell};
use crate::pipeline::state::{Slot, Time, group_of, key_json};
use crate::{Engine, Error};

pub(super) struct Cell {
    pub(super) name: Vec<u8>,
    pub(super) value: Vec<u8>,
}

pub(super) struct Scan {
    engine: Engine,
    pub(super) contents: Contents,
    keys: Keys,
    /// What expires by this time is left out.
    now: Time,
    cursors: Vec<Cursor>,
}

struct Cursor {
    group: KeyGroup,
    page: VecDeque<ListedCell>,
    /// The names that come after the page.
    rest: Range<Vec<u8>>,
}

impl Scan {
    /// `clock` is that of the database.
    pub(super) fn new(
        engine: Engine,
        stage: Option<StageRow>,
        clock: Timestamp,
        keys: Keys,
    ) -> Self {
        let mut scan = Self {
            engine,
            contents: Contents::Aggregation,
            keys,
            now: Time::MIN,
            cursors: Vec::new(),
        };
        let Some(stage) = stage.filter(|_| !scan.keys.end_by(&scan.keys.from)) else {
            return scan;
        };
        let clock = (stage.signature.ends_with("in processing time"))
            .then_some(clock.as_nanosecond() as Time);
        scan.now = stage.watermark.max(clock).unwrap_or(Time::MIN);
        scan.contents = Contents::of(&stage.signature);
        let numbers = match (scan.contents, scan.keys.only().map(group_of)) {
            (Contents::Aggregation, _) => 0..1,
            (_, Some(number)) => number..number + 1,
            (_, None) => 0..KEY_GROUPS,
        };
        let cursor = |number| Cursor {
            group: KeyGroup {
                stage: stage.id,
                number,
            },
            page: VecDeque::new(),
            rest: scan.names(),
        };
        scan.cursors = numbers.map(cursor).collect();
        scan
    }

    /// The names among which its cells are.
    fn names(&self) -> Range<Vec<u8>> {
        let (kind, Keys { from, to }) = (self.contents.kind(), &self.keys);
        let (all, state) = (kind.names(), |key: &[u8]| Slot::State.name(key).into_vec());
        match kind {
            _ if self.contents == Contents::Aggregation => {
                let key = self.keys.only().and_then(key_json);
                let name = key.map(|key| state(key.as_bytes()));
                name.map_or(all, |name| name.clone()..after(&name))
            }
            CellKind::State => state(from)..to.as_deref().map_or(all.end, state),
            CellKind::Kept => Slot::Kept(self.now.saturating_add(1)).name(from).into_vec()..all.end,
            CellKind::Timer => all,
        }
    }

    /// What is damaged is wanted, so that the reader hears of it.
    fn wants(&self, (name, expires, _): &ListedCell) -> bool {
        let is_among = |(_, key): (Slot, &[u8])| match self.contents {
            Contents::Aggregation if self.keys.from.is_empty() && self.keys.to.is_none() => true,
            Contents::Aggregation => {
                let key = str::from_utf8(key).ok().and_then(|json| respell(json).ok());
                key.is_none_or(|key| self.keys.contain(&key))
            }
            _ => self.keys.contain(key),
        };
        expires.is_none_or(|time| time > self.now) && Slot::parse(name).is_none_or(is_among)
    }

    /// Where to go on from, in place of `name`. Cells that have a time are by key within each time, so
    /// this passes over the other keys of each.
    fn skip(&self, name: &[u8]) -> Option<Vec<u8>> {
        let (slot, key) = Slot::parse(name).filter(|(_, key)| !self.keys.contain(key))?;
        let time = slot.time()?.checked_add(self.keys.end_by(key).into())?;
        let slot = match slot {
            Slot::Kept(_) => Slot::Kept(time),
            _ => Slot::Timer(time),
        };
        Some(slot.name(&self.keys.from).into_vec())
    }

    /// Gives a cursor a cell, unless it has come to its end.
    async fn fill(&mut self, cursor: usize) -> Result<(), Error> {
        loop {
            let Cursor { group, page, rest } = &mut self.cursors[cursor];
            if !page.is_empty() || rest.start >= rest.end {
                return Ok(());
            }
            let mut session = self.engine.store().session(Access::Read).await?;
            let mut page = session.stages().list_cells(*group, rest).await?;
            page.retain(|cell| self.wants(cell));
            let skipped = self.skip(&self.cursors[cursor].rest.start);
            let cursor = &mut self.cursors[cursor];
            cursor.page = page.into();
            if let Some(start) = skipped {
                cursor.rest.start = start;
            }
        }
    }

    pub(super) async fn next(&mut self) -> Result<Option<Cell>, Error> {
        loop {
            for cursor in 0..self.cursors.len() {
                self.fill(cursor).await?;
            }
            let cursors = self.cursors.iter_mut().filter(|it| !it.page.is_empty());
            let first = cursors.min_by(|a, b| a.page[0].0.cmp(&b.page[0].0));
            let Some((group, (name, _, value))) =
                first.and_then(|it| Some((it.group, it.page.pop_front()?)))
            else {
                return Ok(None);
            };
            if let Some(value) = value {
                return Ok(Some(Cell { name, value }));
            }
            // It is large, and may have gone since its page was read.
            let (mut session, names) = (
                self.engine.store().session(Access::Read).await?,
                [name.into()],
            );
            if let Some((name, _, value)) = session.stages().cells(group, &names).await?.pop() {
                return Ok(Some(Cell { name, value }));
            }
        }
    }
}
