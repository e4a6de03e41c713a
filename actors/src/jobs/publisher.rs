//! Hands events to subscribers, and never waits for one.

use std::task::{self, Poll, ready};

use actix::{Actor, Context, Supervised};
use braidway_graph::Inlet;

use super::node::Node;
use super::subscription::Topic;
use crate::{Event, QueueEvent, Subscribers};

/// Events published in one turn, before the other actors get theirs.
const TURN: usize = 1024;

pub(super) struct Publisher {
    pub(super) events: Inlet<Event>,
    pub(super) queue_events: Inlet<QueueEvent>,
    pub(super) subscribers: Subscribers,
}

impl Actor for Publisher {
    type Context = Context<Self>;
}

impl Supervised for Publisher {}

impl Node for Publisher {
    const NAME: &'static str = "publisher";

    fn poll_edges(&mut self, cx: &mut task::Context<'_>) -> Poll<()> {
        let queues = relay(cx, &mut self.queue_events, &self.subscribers.queues);
        ready!(relay(cx, &mut self.events, &self.subscribers.jobs));
        queues
    }
}

/// Ready once the edge has ended.
fn relay<E: Clone + Send + 'static>(
    cx: &mut task::Context<'_>,
    edge: &mut Inlet<E>,
    topic: &Topic<E>,
) -> Poll<()> {
    let mut events = Vec::new();
    if ready!(edge.poll_recv_many(cx, &mut events, TURN)) == 0 {
        return Poll::Ready(());
    }
    topic.publish(&events);
    cx.waker().wake_by_ref();
    Poll::Pending
}
