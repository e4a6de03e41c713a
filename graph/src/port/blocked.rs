//! One send's wait for room: whether there is one, how long it may last, and its counts.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
    time::{Duration, Instant},
};

use futures_timer::Delay;

use crate::edge::{EdgeState, Overflow};

/// How long a send is prepared to wait for room.
#[derive(Clone, Copy, Debug)]
pub enum MaxWait {
    /// As long as the edge's policy says.
    Policy,
    /// This long, if the policy waits at all.
    Within(Duration),
    /// Not at all.
    Zero,
}

/// A wait for room in an edge. It ends when this is dropped.
pub(super) struct Blocked {
    pub(super) edge: Arc<EdgeState>,
    pub(super) deadline: Option<Instant>,
    /// When the wait began, if the edge counts that.
    since: Option<Instant>,
    timer: Option<Delay>,
}

impl Blocked {
    /// Begins the wait of a send that `edge` has found no room for, unless it is to be refused.
    pub(super) fn begin(edge: &Arc<EdgeState>, max_wait: MaxWait) -> Option<Self> {
        // A redirected item waits for the last edge that it was offered to, by that edge's policy.
        let edge = edge.and_redirects().last()?;
        let limit = match (max_wait, edge.overflow) {
            (MaxWait::Zero, _) | (_, Overflow::FailFast) => return None,
            (MaxWait::Within(limit), _) | (_, Overflow::BlockFor(limit)) => Some(limit),
            (MaxWait::Policy, _) => None,
        };
        Some(Self {
            edge: Arc::clone(edge),
            deadline: limit.and_then(|limit| Instant::now().checked_add(limit)),
            since: edge.counters.get().map(|counters| {
                counters.blocked_sends.add(1);
                Instant::now()
            }),
            timer: None,
        })
    }

    /// Ready once the deadline has passed. The timer is one thread for the whole process, started
    /// at first need, so this works on any executor.
    pub(super) fn poll_expired(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let Some(deadline) = self.deadline else {
            return Poll::Pending;
        };
        let left = deadline.saturating_duration_since(Instant::now());
        if left.is_zero() {
            return Poll::Ready(());
        }
        Pin::new(self.timer.get_or_insert_with(|| Delay::new(left))).poll(cx)
    }
}

impl Drop for Blocked {
    fn drop(&mut self) {
        if let (Some(since), Some(counters)) = (self.since, self.edge.counters.get()) {
            let nanos = since.elapsed().as_nanos();
            counters.blocked_nanos.add(nanos as u64);
        }
    }
}
