//! The cells of one key group that are in memory, and the changes that have yet to commit.
//!
//! It has two generations. A cell that is loaded or written is young, and the old ones go when both
//! together are too large. Nothing goes between two commits. It also knows the latest time of any cell
//! that it lacks, so a new window is known to be new without asking the database.

use std::sync::Arc;

use braidway_store::{CellRow, CellWrites, Outlook};
use foldhash::HashMap;

use super::{Slot, Time};

/// What a cell takes besides its name and its value: two allocations, and its share of a table.
const OVERHEAD: usize = 128;

#[derive(Default)]
pub(in crate::pipeline) struct Cache {
    young: Generation,
    old: Generation,
    /// For each kind, the last slot that may be stored without being here.
    unknown: [Option<Slot>; 3],
    changes: Vec<(Arc<[u8]>, Option<Cached>)>,
    /// The bytes that have been loaded or written since the last commit.
    traffic: usize,
}

#[derive(Clone, PartialEq, Eq)]
pub(super) struct Cached {
    pub(super) expires: Option<Time>,
    pub(super) value: Arc<[u8]>,
}

#[derive(Default)]
struct Generation {
    cells: HashMap<Arc<[u8]>, Cached>,
    bytes: usize,
}

fn size(name: &[u8], cell: &Cached) -> usize {
    OVERHEAD + name.len() + cell.value.len()
}

impl Generation {
    #[inline]
    fn remove(&mut self, name: &[u8]) -> Option<Arc<[u8]>> {
        let (name, cell) = self.cells.remove_entry(name)?;
        self.bytes -= size(&name, &cell);
        Some(name)
    }
}

impl Cache {
    /// An empty one, for a group whose cells have these ends.
    pub(in crate::pipeline) fn new(outlook: &Outlook) -> Self {
        let last = |ends: &Option<[Vec<u8>; 2]>| {
            let parsed = Slot::parse(&ends.as_ref()?[1]);
            Some(parsed.map_or(Slot::Timer(Time::MAX), |(slot, _)| slot))
        };
        Self {
            unknown: outlook.ends.each_ref().map(last),
            ..Self::default()
        }
    }

    /// Whether it has all of its group's cells.
    pub(in crate::pipeline) fn is_complete(&self) -> bool {
        self.unknown == [None; 3]
    }

    /// Whether only the database can say what is in this cell.
    #[inline]
    pub(in crate::pipeline) fn lacks(&self, slot: Slot, name: &[u8]) -> bool {
        Some(slot) <= self.unknown[slot.kind().index()] && self.get(name).is_none()
    }

    #[inline]
    pub(super) fn get(&self, name: &[u8]) -> Option<&Cached> {
        (self.young.cells.get(name)).or_else(|| self.old.cells.get(name))
    }

    /// Takes in a cell as it is stored, and gives its name back.
    pub(in crate::pipeline) fn load(&mut self, (name, expires, value): CellRow) -> Arc<[u8]> {
        let value = value.into();
        self.put(&name, Some(Cached { expires, value }))
    }

    pub(super) fn change(&mut self, name: &[u8], cell: Option<Cached>) {
        let name = self.put(name, cell.clone());
        self.changes.push((name, cell));
    }

    fn put(&mut self, name: &[u8], cell: Option<Cached>) -> Arc<[u8]> {
        let known = self.young.remove(name).or_else(|| self.old.remove(name));
        let name = known.unwrap_or_else(|| name.into());
        if let Some(cell) = cell {
            self.young.bytes += size(&name, &cell);
            self.traffic += size(&name, &cell);
            self.young.cells.insert(name.clone(), cell);
        }
        name
    }

    /// How many bytes have been loaded or written since it was last drained.
    pub(in crate::pipeline) fn traffic(&self) -> usize {
        self.traffic
    }

    /// Moves the last change of each cell into `writes`, but for removals that its ranges cover. Returns
    /// its traffic.
    pub(in crate::pipeline) fn drain(&mut self, writes: &mut CellWrites) -> usize {
        let mut changes = std::mem::take(&mut self.changes);
        let is_covered = |name: &[u8]| {
            let mut ranges = writes.ranges.iter();
            ranges.any(|range| (&*range.start..&*range.end).contains(&name))
        };
        changes.reverse();
        changes.sort_by(|(a, _), (b, _)| a.cmp(b));
        changes.dedup_by(|(a, _), (b, _)| a == b);
        for (name, cell) in changes {
            match cell {
                Some(Cached { expires, value }) => writes.stored.push((name, expires, value)),
                None if is_covered(&name) => {}
                None => writes.removed.push(name),
            }
        }
        std::mem::take(&mut self.traffic)
    }

    /// Shrinks to at most this many bytes. Every change must have been drained.
    pub(in crate::pipeline) fn trim(&mut self, most: usize) {
        loop {
            if self.old.cells.is_empty() && self.young.bytes > most / 2 {
                self.old = std::mem::take(&mut self.young);
            }
            if self.young.bytes + self.old.bytes <= most {
                return;
            }
            for name in std::mem::take(&mut self.old).cells.into_keys() {
                if let Some((slot, _)) = Slot::parse(&name) {
                    let unknown = &mut self.unknown[slot.kind().index()];
                    *unknown = Some(slot).max(*unknown);
                }
            }
        }
    }
}
