//! The open groups of a join, of one value from each branch, and how they complete or end.

use std::{collections::VecDeque, hash::Hash, iter, time::Instant};

use hashlink::{LinkedHashMap, linked_hash_map::Entry};

use crate::{
    control::NodeContext,
    join::{Duplicates, Group, Join, Missing, Reason},
    metrics::Counter,
    stage::StageError,
};

/// Makes the values of a new group, given the number of branches.
pub(in crate::join) type Blank<V> = fn(usize) -> V;

/// Copies the value of branch 0 from the first group into the second.
pub(in crate::join) type Share<V> = fn(&V, &mut V);

/// A group for the combiner, and how many values it stands for in the account.
pub(in crate::join) type Ready<K, V> = (Group<K, V>, u64);

/// A branch that has supplied a group this much newer than one it lacks is taken to have skipped it.
const PASSED_OVER: u64 = Join::DEFAULT_CAPACITY as u64 / 2;

pub(in crate::join) struct Groups<K, V> {
    /// Oldest first, which is also the order of their deadlines.
    pub(super) open: LinkedHashMap<K, Open<V>>,
    pub(super) held: u64,
    options: Join,
    /// How many groups have been opened. Each of [`Open::extra`] counts as one.
    pub(super) opened: u64,
    /// For each branch, the number of the newest group that it has supplied.
    pub(super) reached: Vec<u64>,
    pub(super) branches: usize,
    pub(super) blank: Blank<V>,
    /// Set if the join is one to many.
    pub(super) share: Option<Share<V>>,
    /// The length of every [`Open::extra`] together.
    pub(super) extras: usize,
    /// How many open groups [have been matched](Open::is_matched).
    pub(super) matched: usize,
    /// Groups that are yet to be taken by [`Self::next_ready`]. They count as held.
    pub(super) ready: VecDeque<Ready<K, V>>,
    pub(super) node: NodeContext,
}

pub(super) struct Open<V> {
    /// `None` if the group has been passed on already.
    pub(super) values: Option<V>,
    /// One to many: the second and later values that wait for the one.
    pub(super) extra: Vec<V>,
    /// One to many: `values` holds the one, which has been passed on and is kept for more.
    pub(super) is_matched: bool,
    /// A bit for each branch that has supplied it.
    pub(super) seen: u64,
    /// How many groups were opened before it.
    pub(super) number: u64,
    deadline: Option<Instant>,
}

#[derive(Debug, thiserror::Error)]
#[error(
    "branch {0} sent a second value for a key whose group is still open; \
     make its keys unique, pair every value with `join::one_to_many`, \
     or drop such values with `Duplicates::Count`"
)]
struct Duplicate(usize);

/// A group has ended without a branch, under [`Missing::Fail`]. Its values have been shed.
#[derive(Debug, thiserror::Error)]
#[error(
    "a group had no value from branch {branch} when {}; pass such groups on with \
     `Missing::EmitPartial`, or drop them with `Missing::Discard` \
     (if a branch repeats its keys, use `join::one_to_many`)",
    match .reason {
        Reason::TimedOut => "it timed out",
        Reason::Evicted => "the join was full",
        _ => "the inputs ended",
    }
)]
pub(in crate::join) struct Unmatched {
    branch: u32,
    reason: Reason,
}

impl<K: Hash + Eq + Clone, V> Groups<K, V> {
    pub(in crate::join) fn new(
        options: Join,
        branches: usize,
        blank: Blank<V>,
        share: Option<Share<V>>,
        node: NodeContext,
    ) -> Self {
        Self {
            open: LinkedHashMap::new(),
            held: 0,
            options,
            opened: 0,
            reached: vec![0; branches],
            branches,
            blank,
            share,
            extras: 0,
            matched: 0,
            ready: VecDeque::new(),
            node,
        }
    }

    /// [`Self::add`] for a join that takes one value from each branch.
    #[inline]
    pub(super) fn add_single(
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
                    extra: Vec::new(),
                    is_matched: false,
                    seen: bit,
                    number: self.opened,
                    deadline: timeout.and_then(|timeout| Instant::now().checked_add(timeout)),
                });
                self.reached[branch] = self.opened;
                self.opened += 1;
                self.set_held(self.held + u64::from(first.is_none()));
                Ok(first)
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
                let (reason, count) = (Reason::Complete(branch), self.branches as u64);
                Ok(open.values.map(|values| {
                    self.set_held(self.held - count);
                    (
                        Group {
                            key,
                            values,
                            reason,
                        },
                        count,
                    )
                }))
            }
        }
    }

    #[cold]
    pub(super) fn duplicate(&self, branch: usize) -> Result<(), StageError> {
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
    pub(in crate::join) fn leaves_unread(&self, branch: usize, ended: u64) -> bool {
        self.len() - self.matched >= Join::DEFAULT_CAPACITY
            && self.options.waits_when_full()
            && self.open.front().is_some_and(|(_, oldest)| {
                let has = |branch: usize| oldest.seen & (1 << branch) != 0;
                let may_come = |branch: usize| {
                    ended & (1 << branch) == 0 && self.reached[branch] < oldest.number + PASSED_OVER
                };
                has(branch) && (0..self.branches).all(|other| has(other) || may_come(other))
            })
    }

    fn len(&self) -> usize {
        self.open.len() + self.extras
    }

    /// Whether the oldest group must make room.
    #[inline]
    pub(in crate::join) fn is_overfull(&self) -> bool {
        // A join that waits must not do so for keys that it only remembers, so those count apart.
        let apart = if self.options.waits_when_full() {
            self.matched
        } else {
            0
        };
        apart.max(self.len() - apart) > self.options.most_open()
    }

    pub(in crate::join) fn is_empty(&self) -> bool {
        self.open.is_empty()
    }

    /// When the oldest group times out.
    pub(in crate::join) fn deadline(&self) -> Option<Instant> {
        self.open.front().and_then(|(_, open)| open.deadline)
    }

    /// Ends the oldest group though it lacks a branch. What is to be passed on then comes from
    /// [`Self::next_ready`].
    pub(in crate::join) fn end_oldest(
        &mut self,
        reason: Reason,
        counter: Counter,
    ) -> Result<(), Unmatched> {
        let oldest = self.open.pop_front();
        self.matched -= usize::from(oldest.as_ref().is_some_and(|(_, open)| open.is_matched));
        let Some((key, open)) = oldest.filter(|(_, open)| !open.is_matched) else {
            return Ok(());
        };
        self.extras -= open.extra.len();
        self.node.count(counter, 1 + open.extra.len() as u64);
        let Some(values) = open.values else {
            return Ok(());
        };
        let count = u64::from(open.seen.count_ones());
        if self.options.missing == Missing::EmitPartial {
            for values in iter::once(values).chain(open.extra) {
                let key = key.clone();
                self.ready.push_back((
                    Group {
                        key,
                        values,
                        reason,
                    },
                    count,
                ));
            }
            return Ok(());
        }
        let lost = count + open.extra.len() as u64;
        self.set_held(self.held - lost);
        self.node.shed(lost);
        if self.options.missing == Missing::Fail {
            let branch = open.seen.trailing_ones();
            return Err(Unmatched { branch, reason });
        }
        Ok(())
    }

    /// Takes the next of the groups that wait for the combiner.
    #[inline]
    pub(in crate::join) fn next_ready(&mut self) -> Option<Ready<K, V>> {
        let (group, count) = self.ready.pop_front()?;
        self.set_held(self.held - count);
        Some((group, count))
    }

    pub(super) fn set_held(&mut self, held: u64) {
        self.held = held;
        self.node.set_held(held);
    }
}
