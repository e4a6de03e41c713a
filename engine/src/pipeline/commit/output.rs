//! What a commit is to write, and which of those items its sinks refuse.

use std::collections::BTreeMap;

use braidway_store::Reject;

use crate::Error;
use crate::pipeline::keyed::Shuffled;
use crate::pipeline::process::{Accounting, Payload, REJECT_BYTES};
use crate::pipeline::write::{Piece, sink_failed};

/// All that a segment made of one chunk. It can be committed again after a failure.
pub(in crate::pipeline) struct Output {
    /// How many records or items the chunk had.
    pub(in crate::pipeline) inputs: u64,
    pub(in crate::pipeline) accounting: Accounting,
    /// For the sinks.
    pub(in crate::pipeline) pieces: Vec<Piece>,
    /// For the next durable edge.
    pub(in crate::pipeline) payload: Option<Payload>,
    /// For keyed stages.
    pub(in crate::pipeline) shuffled: Vec<Shuffled>,
}

/// The rejects of the sinks, by the index of the piece and of the item in it.
pub(super) type Refused = BTreeMap<(usize, usize), Reject>;

/// Adds `more`, and fails if all of them then take too much memory.
pub(super) fn extend(refused: &mut Refused, more: Refused) -> Result<(), Error> {
    refused.extend(more);
    check_size(
        refused.values().map(Reject::size).sum(),
        refused.values().next_back(),
    )
}

pub(super) fn check_size(bytes: usize, last: Option<&Reject>) -> Result<(), Error> {
    let Some(Reject { stage, reason, .. }) = last.filter(|_| bytes > REJECT_BYTES) else {
        return Ok(());
    };
    let cause = format!(
        "the rows that it refused in one commit take over {} MiB, the last because {reason}",
        REJECT_BYTES >> 20
    );
    Err(sink_failed(stage, cause.into()))
}
