//! The rows of `braidway_state`.

use std::ops::Range;

use smallvec::SmallVec;

/// The groups that the keys of a keyed stage fall into. Stored state depends on it.
pub const KEY_GROUPS: u8 = 16;

/// The keys of a stage that one worker at a time has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct KeyGroup {
    /// The stage's row.
    pub stage: i64,
    /// From 0.
    pub number: u8,
}

/// What a cell is for. It is the first byte of the cell's name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum CellKind {
    /// It is kept until its time has passed.
    Kept = b'k',
    /// It has no time, and a key has one at most.
    State = b's',
    /// It fires at its time.
    Timer = b't',
}

impl CellKind {
    /// In the order of their names.
    pub const ALL: [Self; 3] = [Self::Kept, Self::State, Self::Timer];

    /// Its place in [`Self::ALL`].
    pub fn index(self) -> usize {
        match self {
            Self::Kept => 0,
            Self::State => 1,
            Self::Timer => 2,
        }
    }

    /// The names of all such cells.
    pub fn names(self) -> Range<Vec<u8>> {
        vec![self as u8]..vec![self as u8 + 1]
    }
}

/// A cell's name or value. Most are short, and need no allocation.
pub type CellBytes = SmallVec<[u8; 24]>;

/// A cell's name, when it expires, and its value.
pub type CellRow = (Vec<u8>, Option<i64>, Vec<u8>);

/// What one commit does to the cells of a key group, in this order.
#[derive(Clone, Debug, Default)]
pub struct CellWrites {
    /// Removes every cell whose name is in one of these.
    pub ranges: Vec<Range<Vec<u8>>>,
    /// Removes up to that many cells that expire by this time.
    pub expired: Option<(i64, usize)>,
    /// Removes these.
    pub removed: Vec<CellBytes>,
    /// Stores these, each with when it expires and its value. No name comes twice.
    pub stored: Vec<StoredCell>,
}

pub(super) type StoredCell = (CellBytes, Option<i64>, CellBytes);

/// The ends of a key group's cells.
#[derive(Clone, Debug, Default)]
pub struct Outlook {
    /// The first and last names of each [kind](CellKind::index) of cell, if it has any.
    pub ends: [Option<[Vec<u8>; 2]>; 3],
    /// The earliest time at which a cell expires.
    pub expires: Option<i64>,
}
