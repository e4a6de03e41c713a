//! What a listing must know of the sinks, to decide whether a record may be read again.

/// What the order and the repetition of items do to a [`Sink`](crate::pipeline::Sink).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Effect {
    /// Each item adds something, and their order does not matter.
    Adds,
    /// It must have each item once, and in the source's order.
    Ordered,
    /// It must have them in order, and having them again does no harm. So a file that has been
    /// corrected can be loaded again.
    Upserts,
    /// It must have them in order, and each run takes the place of all before it. So a run reads its
    /// whole input, whatever the pipeline has loaded before.
    Replaces,
}
