//! The overflow policies that depend on the item type. Each wraps the flow's chain, to complete the
//! sender on its way upstream; an edge with such a policy is never fused.

use std::collections::VecDeque;

use super::{Boxed, Flow, Upstream};
use crate::{
    edge::Overflow,
    port::{Emitter, TypedPolicy},
};

impl<T: Send + 'static, C: Upstream<Item = T>> Flow<T, C> {
    /// Has an item that finds the edge full replace the newest queued item with an equal `key`.
    ///
    /// The new item takes the old one's position, and the old one is dropped and counted as shed. It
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
        self.set_policy(Overflow::Coalesce, TypedPolicy::Coalesce(Box::new(matcher)))
    }

    /// Sends what finds the edge full down a second flow. Returns this flow and that one.
    ///
    /// The second edge has options of its own, and its policy decides what happens when it is full
    /// too. It is made for several producers, so it holds at least 2 items. It closes with the first.
    pub fn redirect(self) -> (Flow<T>, Flow<T>) {
        let (target, full) = (Emitter::unbound(), self.edge);
        let emitter = target.clone();
        let port = Boxed::port(move |sender, compiler| {
            let (writer, open) = emitter.bind(&sender);
            open();
            compiler.state(full).redirect_to(writer);
        });
        let edge = self.draft.topology().add_redirect(full);
        let overflow = Flow::new(self.draft.clone(), edge, port);
        let flow = self.set_policy(Overflow::Redirect, target.into_redirect());
        (flow, overflow)
    }

    fn set_policy(mut self, policy: Overflow, typed: TypedPolicy<T>) -> Flow<T> {
        let options = self.options.unwrap_or_default();
        self.options = Some(options.overflow(self.sole_policy(options.overflow, policy)));
        self.map_chain(|chain| {
            Boxed::port(move |sender, compiler| chain.feed(sender.with_policy(typed), compiler))
        })
    }
}
