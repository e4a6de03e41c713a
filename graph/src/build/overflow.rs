//! The overflow policies that depend on the item type. Each wraps the flow's chain, to complete the
//! sender on its way upstream; an edge with such a policy is never fused.

use std::collections::VecDeque;

use super::{Boxed, Flow, Upstream};
use crate::{Emitter, Overflow, edge::Remedy};

impl<T: Send + 'static, C: Upstream<Item = T>> Flow<T, C> {
    /// Has an item that finds the edge full replace the newest queued item with an equal `key`.
    ///
    /// The new item takes the old one's place, and the old one is dropped and counted as shed. It
    /// may overtake items of other keys, but never one of its own, so a key's latest value arrives
    /// last. With no match the send waits, and while there is room nothing is replaced.
    ///
    /// Both ends of the edge take a lock. A send into the full edge holds it while it calls `key`
    /// on the queued items, back to the match. A panic in `key` is a failure of the sending node.
    pub fn coalesce<K: PartialEq>(self, key: impl Fn(&T) -> K + Send + Sync + 'static) -> Flow<T> {
        let matcher = move |queue: &VecDeque<T>, item: &T| {
            let wanted = key(item);
            queue.iter().rposition(|queued| key(queued) == wanted)
        };
        self.remedy(Overflow::Coalesce, Remedy::Coalesce(Box::new(matcher)))
    }

    /// Sends what finds the edge full down a second flow. Returns this flow and that one.
    ///
    /// The second edge has options of its own, and its policy decides what happens when it is full
    /// too. It is made for several producers, so it holds at least 2 items. It closes with the first.
    pub fn redirect(self) -> (Flow<T>, Flow<T>) {
        let (target, full) = (Emitter::unbound(), self.edge);
        let emitter = target.clone();
        let port = Boxed::port(move |sender, compiler| {
            let (claim, open) = emitter.bind(&sender);
            open();
            compiler.state(full).redirect_to(claim);
        });
        let overflow = self.draft.redirect(&self, port);
        let flow = self.remedy(Overflow::Redirect, Remedy::Redirect(target));
        (flow, overflow)
    }

    fn remedy(mut self, policy: Overflow, remedy: Remedy<T>) -> Flow<T> {
        let options = self.options.unwrap_or_default();
        self.options = Some(options.overflow(self.sole_policy(options.overflow, policy)));
        self.map_chain(|chain| {
            Boxed::port(move |sender, compiler| chain.feed(sender.with_remedy(remedy), compiler))
        })
    }
}

impl<T, C> Flow<T, C> {
    /// Whichever of two policies is not the default. If neither is, the build fails.
    pub(super) fn sole_policy(&self, first: Overflow, second: Overflow) -> Overflow {
        if first == Overflow::Block {
            return second;
        }
        if second != Overflow::Block {
            let problem = format!("has two overflow policies, {first:?} and {second:?}; keep one");
            self.draft.invalid_output(self.edge, problem);
        }
        first
    }
}
