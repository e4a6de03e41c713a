//! The open groups of a join, and every decision about them. Nothing here waits or sends.
//!
//! Each value that is added is passed on in a group, shed, or held in an open group.

use std::{hash::Hash, time::Instant};

use hashlink::{LinkedHashMap, linked_hash_map::Entry};

use super::{Duplicates, Group, Join, Missing, Reason};
use crate::{StageError, metrics::Counter, run::NodeContext};

/// Makes the values of a new group, given the number of branches.
pub(super) type Blank<V> = fn(usize) -> V;

/// A group for the combiner, and how many values it has.
pub(super) type Ready<K, V> = (Group<K, V>, u64);

/// A branch that has supplied a group this much newer than one it lacks is taken to have skipped it.
const PASSED_OVER: u64 = Join::DEFAULT_CAPACITY as u64 / 2;

pub(super) struct Groups<K, V> {
    /// Oldest first, which is also the order of their deadlines.
    open: LinkedHashMap<K, Open<V>>,
    held: u64,
    options: Join,
    /// How many groups have been opened.
    opened: u64,
    /// For each branch, the number of the newest group that it has supplied.
    reached: Vec<u64>,
    branches: usize,
    blank: Blank<V>,
    node: NodeContext,
}

struct Open<V> {
    /// `None` if the group has been passed on already.
    values: Option<V>,
    /// A bit for each branch that has supplied it.
    seen: u64,
    /// How many groups were opened before it.
    number: u64,
    deadline: Option<Instant>,
}

#[derive(Debug, thiserror::Error)]
#[error(
    "branch {0} sent a second value for a key whose group is still open; \
     make its keys unique, or allow this with `Duplicates::Count`"
)]
struct Duplicate(usize);

impl<K: Hash + Eq + Clone, V> Groups<K, V> {
    pub(super) fn new(options: Join, branches: usize, blank: Blank<V>, node: NodeContext) -> Self {
        Self {
            open: LinkedHashMap::new(),
            held: 0,
            options,
            opened: 0,
            reached: vec![0; branches],
            branches,
            blank,
            node,
        }
    }

    /// Adds the value that `put` stores, and returns the group that this makes ready, if any.
    ///
    /// After an error the caller accounts for the value. There is never a second group:
    /// a value that opens a group is passed on only in `any_of`, and there
    /// the group that it evicts has been passed on before.
    #[inline]
    pub(super) fn add(
        &mut self,
        key: K,
        branch: usize,
        put: impl FnOnce(&mut V),
    ) -> Result<Option<Ready<K, V>>, StageError> {
        let (bit, all) = (
            1 << branch,
            u64::MAX >> (Join::MAX_BRANCHES - self.branches),
        );
        match self.open.entry(key) {
            Entry::Vacant(entry) => {
                let mut values = (self.blank)(self.branches);
                put(&mut values);
                let (values, first) = if self.options.on_first {
                    let group = Group {
                        key: entry.key().clone(),
                        values,
                        reason: Reason::First(branch),
                    };
                    (None, Some((group, 1)))
                } else {
                    (Some(values), None)
                };
                let timeout = self.options.timeout;
                entry.insert(Open {
                    values,
                    seen: bit,
                    number: self.opened,
                    deadline: timeout.and_then(|timeout| Instant::now().checked_add(timeout)),
                });
                self.reached[branch] = self.opened;
                self.opened += 1;
                self.set_held(self.held + u64::from(first.is_none()));
                if self.open.len() <= self.options.most_open() {
                    return Ok(first);
                }
                Ok(self
                    .end_oldest(Reason::Evicted, Counter::Evictions)
                    .or(first))
            }
            Entry::Occupied(entry) if entry.get().seen & bit != 0 => {
                self.duplicate(branch).map(|()| None)
            }
            Entry::Occupied(mut entry) => {
                let open = entry.get_mut();
                open.seen |= bit;
                self.reached[branch] = self.reached[branch].max(open.number);
                match &mut open.values {
                    Some(values) => {
                        put(values);
                        self.held += 1;
                    }
                    None => self.node.shed(1),
                }
                if open.seen != all {
                    self.set_held(self.held);
                    return Ok(None);
                }
                let (key, open) = entry.remove_entry();
                self.node.count(Counter::Joined, 1);
                Ok(self.release(key, open, Reason::Complete(branch)))
            }
        }
    }

    #[cold]
    fn duplicate(&self, branch: usize) -> Result<(), StageError> {
        if self.options.duplicates != Duplicates::Ignore {
            self.node.count(Counter::Duplicates, 1);
        }
        if self.options.duplicates == Duplicates::Fail {
            return Err(Duplicate(branch).into());
        }
        self.node.shed(1);
        Ok(())
    }

    /// Whether to leave `branch` unread, because it could evict a group that may yet complete.
    /// `ended` has a bit for each branch that has ended.
    #[inline]
    pub(super) fn holds_back(&self, branch: usize, ended: u64) -> bool {
        self.open.len() >= Join::DEFAULT_CAPACITY
            && self.options.waits_when_full()
            && self.open.front().is_some_and(|(_, oldest)| {
                let has = |branch: usize| oldest.seen & (1 << branch) != 0;
                let may_come = |branch: usize| {
                    ended & (1 << branch) == 0 && self.reached[branch] < oldest.number + PASSED_OVER
                };
                has(branch) && (0..self.branches).all(|other| has(other) || may_come(other))
            })
    }

    pub(super) fn is_empty(&self) -> bool {
        self.open.is_empty()
    }

    /// When the oldest group times out.
    pub(super) fn deadline(&self) -> Option<Instant> {
        self.open.front().and_then(|(_, open)| open.deadline)
    }

    /// Ends the oldest group though it lacks a branch, and returns it if it is to be passed on.
    pub(super) fn end_oldest(&mut self, reason: Reason, counter: Counter) -> Option<Ready<K, V>> {
        let (key, open) = self.open.pop_front()?;
        self.node.count(counter, 1);
        let (group, count) = self.release(key, open, reason)?;
        match self.options.missing {
            Missing::EmitPartial => Some((group, count)),
            Missing::Discard => {
                self.node.shed(count);
                None
            }
        }
    }

    /// Takes the values out of a group that is no longer open, unless they have gone already.
    fn release(&mut self, key: K, open: Open<V>, reason: Reason) -> Option<Ready<K, V>> {
        let values = open.values?;
        let count = u64::from(open.seen.count_ones());
        self.set_held(self.held - count);
        let group = Group {
            key,
            values,
            reason,
        };
        Some((group, count))
    }

    fn set_held(&mut self, held: u64) {
        self.held = held;
        self.node.set_held(held);
    }
}
