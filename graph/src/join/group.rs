//! What a join passes to its combiner.

/// The values that a join has gathered for one key.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Group<K, V> {
    /// The key, or stamp, that they share.
    pub key: K,
    /// An `Option` for each branch, in the shape of the [`Branches`](super::Branches): a tuple, an array or a `Vec`.
    pub values: V,
    /// Why the group is passed on now.
    pub reason: Reason,
}

/// Why a join passes a group on. Branches are numbered from 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    /// Every branch has supplied a value, and this one came last.
    Complete(usize),
    /// This branch came first, in [`Join::any_of`](super::Join::any_of).
    First(usize),
    /// The group's timeout passed.
    TimedOut,
    /// It was the oldest group, and a new one needed the room.
    Evicted,
    /// Every input has ended.
    Ended,
}
