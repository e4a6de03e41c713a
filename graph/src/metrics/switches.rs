//! What is measured.

/// What a graph measures, set with [`GraphBuilder::metrics`](crate::GraphBuilder::metrics).
/// By default all is off.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct Switches {
    pub(crate) counters: bool,
    pub(crate) histograms: bool,
    pub(crate) residence: bool,
    pub(crate) tracing: bool,
}

impl Switches {
    /// Counts batches, waits, refused sends, high-water marks and every [`Counter`](super::Counter).
    pub const fn counters(mut self) -> Self {
        self.counters = true;
        self
    }

    /// Records the size and the service time of each batch. It reads the clock twice a batch.
    pub const fn histograms(mut self) -> Self {
        self.histograms = true;
        self
    }

    /// Records how long each item stays in each ring. It costs each item a lock and a clock
    /// reading at both ends.
    pub const fn residence(mut self) -> Self {
        self.residence = true;
        self
    }

    /// Emits `tracing` events under the target `braidway_graph`.
    ///
    /// | Level | Events |
    /// | --- | --- |
    /// | error | `node failed`, `graph stalled` |
    /// | info | `graph started`, `graph stopped` |
    /// | debug | `node placed`, `edge full`, `worker blocked` |
    /// | trace | `worker parked`, `batch done` |
    pub const fn tracing(mut self) -> Self {
        self.tracing = true;
        self
    }
}
