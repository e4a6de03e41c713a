//! What sending and receiving report, besides a [refusal](crate::SendError).

/// What became of an item that an edge accepted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Sent {
    /// It is in the queue.
    Enqueued,
    /// The edge was full, and its policy dropped and counted the item.
    Dropped,
    /// The edge was full, and the item replaced a queued one with the same key.
    Coalesced,
    /// The edge was full, and the item is queued in the edge that takes its overflow. If that edge
    /// dropped or coalesced it, the send says so instead.
    Redirected,
}

/// Why [`Inlet::try_recv`](crate::Inlet::try_recv) has no item.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TryRecvError {
    /// None is ready now.
    #[error("the edge is empty")]
    Empty,
    /// None will come.
    #[error("the edge is closed and drained")]
    Closed,
}
