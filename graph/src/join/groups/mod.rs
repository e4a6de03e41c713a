//! The groups of a join, and every decision about them. Nothing here waits or sends.
//!
//! Each value that is added is passed on in a group, shed, or held in an open group.

mod open;

use std::{hash::Hash, mem};

pub(super) use self::open::{Blank, Groups, Ready, Share, Unmatched};
use crate::{
    join::{Group, Reason},
    metrics::Counter,
    stage::StageError,
};

const ONE: usize = 0;
const MANY: usize = 1;

impl<K: Hash + Eq + Clone, V> Groups<K, V> {
    /// Adds the value that `put` stores, and returns the group that this makes ready, if any.
    ///
    /// After an error the caller accounts for the value. Otherwise it must go on to
    /// [`Self::next_ready`] and [`Self::is_overfull`].
    #[inline]
    pub(super) fn add(
        &mut self,
        key: K,
        branch: usize,
        put: impl FnOnce(&mut V),
    ) -> Result<Option<Ready<K, V>>, StageError> {
        match self.share {
            Some(share) => self.add_shared(key, branch, put, share),
            None => self.add_single(key, branch, put),
        }
    }

    /// [`Self::add`] for a one-to-many join. In the account, the one goes with its first pair.
    ///
    /// An open key has either its one value, which stays for as long as the key does, or the many
    /// that wait for it. So it never has both branches, and never completes.
    fn add_shared(
        &mut self,
        key: K,
        branch: usize,
        put: impl FnOnce(&mut V),
        share: Share<V>,
    ) -> Result<Option<Ready<K, V>>, StageError> {
        let Some(open) = self.open.get_mut(&key) else {
            return self.add_single(key, branch, put);
        };
        let one = open.values.as_ref().filter(|_| open.seen == 1 << ONE);
        let mut values = (self.blank)(self.branches);
        put(&mut values);
        let reason = Reason::Complete(branch);
        self.reached[branch] = self.reached[branch].max(open.number);
        match (one, branch) {
            (Some(_), ONE) => return self.duplicate(branch).map(|()| None),
            (Some(one), _) => {
                share(one, &mut values);
                let first = u64::from(!mem::replace(&mut open.is_matched, true));
                self.matched += first as usize;
                self.set_held(self.held - first);
                self.node.count(Counter::Joined, 1);
                return Ok(Some((
                    Group {
                        key,
                        values,
                        reason,
                    },
                    1 + first,
                )));
            }
            (None, ONE) => {
                self.extras -= open.extra.len();
                let waiting = (open.values.take().into_iter()).chain(mem::take(&mut open.extra));
                for mut pair in waiting {
                    share(&values, &mut pair);
                    let first = u64::from(!mem::replace(&mut open.is_matched, true));
                    self.matched += first as usize;
                    let group = Group {
                        key: key.clone(),
                        values: pair,
                        reason,
                    };
                    self.ready.push_back((group, 1 + first));
                    self.node.count(Counter::Joined, 1);
                }
                open.values = Some(values);
                open.seen = 1 << ONE;
            }
            (None, _) => {
                open.extra.push(values);
                self.extras += 1;
                self.reached[MANY] = self.opened;
                self.opened += 1;
            }
        }
        self.set_held(self.held + 1);
        Ok(None)
    }
}
