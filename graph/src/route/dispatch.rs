//! Each item goes to exactly one branch.

use std::hash::Hash;

use super::{Port, Router, hash::branch_of, ports};
use crate::{
    build::{Flow, Upstream},
    control::{Halt, NodeContext},
    metrics::Counter,
    plan::NodeKind,
    port::Push,
};

/// The longest cycle of a weighted dispatch.
const MAX_WEIGHT_SUM: u64 = 1_000_000;

impl<T: Send + 'static, C: Upstream<Item = T>> Flow<T, C> {
    /// Deals the items to `branches` flows in turn, starting with the first.
    #[must_use = "a flow that leads nowhere fails the build"]
    pub fn dispatch(self, name: impl Into<String>, branches: usize) -> Vec<Flow<T>> {
        Router::new(self, name, NodeKind::Dispatch).in_turn("branch count", branches)
    }

    /// Deals the items to one flow for each weight, which is how many it gets in a row: the weights
    /// `[2, 1]` give the branches 0, 0, 1, 0, 0, 1 and so on.
    ///
    /// The build fails unless each weight is at least 1 and they add up to at most 1,000,000.
    #[must_use = "a flow that leads nowhere fails the build"]
    pub fn dispatch_weighted(self, name: impl Into<String>, weights: &[u32]) -> Vec<Flow<T>> {
        let router = Router::new(self, name, NodeKind::Dispatch);
        if let Some(problem) = weights_problem(weights) {
            router.draft.invalid(router.node, "weight list", problem);
        }
        let weights = weights.to_vec();
        let (mut branch, mut dealt) = (0, 0);
        router.pick("number of weights", weights.len(), move |_, _| {
            if dealt == weights[branch] {
                (branch, dealt) = ((branch + 1) % weights.len(), 0);
            }
            dealt += 1;
            branch
        })
    }

    /// Sends items with equal keys to the same one of `branches` flows, which is also the same in
    /// every run. See [`route::hash`](crate::route::hash()) for a key that borrows from its item.
    #[must_use = "a flow that leads nowhere fails the build"]
    pub fn dispatch_keyed<K: Hash>(
        self,
        name: impl Into<String>,
        branches: usize,
        mut key: impl FnMut(&T) -> K + Send + 'static,
    ) -> Vec<Flow<T>> {
        Router::new(self, name, NodeKind::Dispatch).pick(
            "branch count",
            branches,
            move |item, _| branch_of(&key(item), branches),
        )
    }
}

fn weights_problem(weights: &[u32]) -> Option<String> {
    let sum: u64 = weights.iter().copied().map(u64::from).sum();
    match weights.iter().position(|&weight| weight == 0) {
        Some(branch) => Some(format!("has 0 for branch {branch}; use at least 1")),
        None => (sum > MAX_WEIGHT_SUM)
            .then(|| format!("adds up to {sum}; scale it to at most {MAX_WEIGHT_SUM}")),
    }
}

impl<C: Upstream> Router<C> {
    /// Deals the items to `count` branches, one each.
    pub(crate) fn in_turn(self, setting: &'static str, count: usize) -> Vec<Flow<C::Item>> {
        let mut next = 0;
        self.pick(setting, count, move |_, _| {
            let branch = next;
            next = if branch + 1 < count { branch + 1 } else { 0 };
            branch
        })
    }

    /// Sends each item to the one of `count` branches that `pick` names.
    pub(super) fn pick(
        self,
        setting: &'static str,
        count: usize,
        pick: impl FnMut(&C::Item, &NodeContext) -> usize + Send + 'static,
    ) -> Vec<Flow<C::Item>> {
        let (branches, flows) = self.branches(setting, count);
        self.run(|node| Picker {
            pick,
            branches: ports(&node, branches),
            node,
        });
        flows
    }
}

struct Picker<T: Send + 'static, P> {
    pick: P,
    branches: Vec<Port<T>>,
    node: NodeContext,
}

impl<T, P> Push<T> for Picker<T, P>
where
    T: Send + 'static,
    P: FnMut(&T, &NodeContext) -> usize + Send + 'static,
{
    #[inline]
    fn push(&mut self, item: T) -> Result<(), Halt> {
        let branch = self.node.guard_item(|| (self.pick)(&item, &self.node))?;
        self.node.count_branch(branch, Counter::BranchPicks, 1);
        self.branches[branch].push(item)
    }
}
