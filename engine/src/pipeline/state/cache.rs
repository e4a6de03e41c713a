//! The cells of one key group that are in memory, and the changes that have yet to commit.
//!
//! It has two generations. A cell that is loaded or written is young, and the old ones go when both
//! together are too large. Nothing goes between two commits. It also knows the latest time of any cell
//! that it lacks, so a new window is known to be new without asking the database.

use braidway_store::{CellBytes, CellRow, CellWrites, Outlook};
use foldhash::HashMap;

use super::{Slot, Time};

/// What a cell takes besides its name and its value: its share of a table, and any allocations.
const OVERHEAD: usize = 128;

#[derive(Default)]
pub(in crate::pipeline) struct Cache {
    young: Generation,
    old: Generation,
    /// For each kind, the last slot that may be stored without being here.
    unknown: [Option<Slot>; 3],
    changes: Vec<(CellBytes, Option<Cached>)>,
    /// The bytes that have been loaded or written since the last commit.
    traffic: usize,
}

#[derive(PartialEq, Eq)]
pub(super) struct Cached {
    pub(super) expires: Option<Time>,
    pub(super) value: CellBytes,
}

#[derive(Default)]
struct Generation {
    cells: HashMap<CellBytes, Cached>,
    bytes: usize,
}

fn size(name: &[u8], cell: &Cached) -> usize {
    OVERHEAD + name.len() + cell.value.len()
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
    pub(in crate::pipeline) fn load(&mut self, (name, expires, value): CellRow) -> CellBytes {
        let value = CellBytes::from_slice(&value);
        self.put(&name, Some(Cached { expires, value }));
        CellBytes::from_slice(&name)
    }

    pub(super) fn change(&mut self, name: CellBytes, cell: Option<Cached>) {
        let copy = cell.as_ref().map(|cell| Cached {
            expires: cell.expires,
            value: CellBytes::from_slice(&cell.value),
        });
        self.put(&name, copy);
        self.changes.push((name, cell));
    }

    fn put(&mut self, name: &[u8], cell: Option<Cached>) {
        let replaced = cell.map(|cell| {
            self.young.bytes += size(name, &cell);
            self.traffic += size(name, &cell);
            self.young.cells.insert(CellBytes::from_slice(name), cell)
        });
        match replaced.unwrap_or_else(|| self.young.cells.remove(name)) {
            Some(young) => self.young.bytes -= size(name, &young),
            None if self.old.cells.is_empty() => {}
            None => {
                self.old.bytes -= self
                    .old
                    .cells
                    .remove(name)
                    .map_or(0, |old| size(name, &old))
            }
        }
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
        // Most names differ in their first bytes, which sort faster as numbers.
        let head = |name: &[u8]| {
            let mut head = [0; 16];
            let length = name.len().min(head.len());
            head[..length].copy_from_slice(&name[..length]);
            u128::from_be_bytes(head)
        };
        let mut order = Vec::from_iter(changes.iter().map(|(name, _)| head(name)).zip(0_usize..));
        let name = |index: usize| &changes[index].0;
        order.sort_unstable_by(|a, b| {
            (a.0.cmp(&b.0)).then_with(|| (name(a.1), b.1).cmp(&(name(b.1), a.1)))
        });
        order.dedup_by(|a, b| a.0 == b.0 && name(a.1) == name(b.1));
        writes
            .stored
            .reserve_exact(changes.iter().filter(|(_, cell)| cell.is_some()).count());
        for (_, index) in order {
            let (name, cell) = std::mem::take(&mut changes[index]);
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
