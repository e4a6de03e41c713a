//! The part of a pipeline between two durable places, as an ordinary graph of whole chunks.
//!
//! The graph only computes. What it makes of each input goes back to the job that sent it, which
//! commits it. So stages never run inside a transaction, nor on tokio's workers.

use std::sync::Arc;
use std::time::Duration;

use braidway_graph::{Emitter, Flow, Graph, GraphBuilder, Running, Stage, StageError};
use braidway_store::{Counts, Process};
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::oneshot;

use super::batch::Batch;
use super::chunk::{Chunk, Ledger, Origins};
use super::origin::Origin;
use super::replay::Lineage;
use super::stop::{Marker, Whereabouts};
use super::{Account, Part, Reject, RunId};
use crate::source::ChunkLimits;
use crate::{Engine, Error};

/// An input on its way into a segment.
pub(super) struct Parcel<I> {
    input: I,
    pub(super) ticket: Ticket,
}

/// The run for which inputs are sent into a segment. One segment can serve several.
#[derive(Clone)]
pub(super) struct Errand {
    pub(super) engine: Engine,
    pub(super) process: Arc<Process>,
    pub(super) run: RunId,
    pub(super) created_at: Timestamp,
    /// Where async stages make their calls.
    pub(super) runtime: Handle,
    /// How much of the source goes into one chunk.
    pub(super) chunk: ChunkLimits,
    pub(super) shape: Arc<[Part]>,
    pub(super) whereabouts: Whereabouts,
}

/// The way back to whoever sent a [`Parcel`].
pub(super) struct Ticket {
    /// For the form in which rows and jobs are encoded.
    pub(super) engine: Engine,
    pub(super) process: Arc<Process>,
    pub(super) run: RunId,
    pub(super) created_at: Timestamp,
    pub(super) runtime: Handle,
    pub(super) shape: Arc<[Part]>,
    /// Says where the chunk is, in case a stop cuts it off.
    pub(super) marker: Marker,
    reply: oneshot::Sender<Result<Output, String>>,
}

/// Where the [`Output`] of a [`Parcel`] arrives. An error is a reason to stop the run.
pub(super) type Reply = oneshot::Receiver<Result<Output, String>>;

impl<I> Parcel<I> {
    pub(super) fn new(input: I, errand: &Errand) -> (Self, Reply) {
        let (reply, replied) = oneshot::channel();
        let ticket = Ticket {
            engine: errand.engine.clone(),
            process: errand.process.clone(),
            run: errand.run,
            created_at: errand.created_at,
            runtime: errand.runtime.clone(),
            shape: errand.shape.clone(),
            marker: errand.whereabouts.mark(),
            reply,
        };
        (Self { input, ticket }, replied)
    }
}

impl Ticket {
    /// Whether nobody waits for the output any more.
    pub(super) fn is_abandoned(&self) -> bool {
        self.reply.is_closed()
    }

    pub(super) async fn abandoned(&mut self) {
        self.reply.closed().await;
    }

    pub(super) fn refuse(self, reason: String) {
        let _ = self.reply.send(Err(reason));
    }
}

/// All that a segment made of one input. It can be committed again after a failure.
#[derive(Default)]
pub(super) struct Output {
    pub(super) account: Account,
    pub(super) consumed: u64,
    pub(super) rejects: Vec<Reject>,
    /// How many items entered each part that could reject them.
    pub(super) entered: Vec<(String, u64)>,
    /// How many items came out of each part, apart from the sinks.
    pub(super) passed: Counts,
    /// For the next durable edge.
    pub(super) payload: Option<Vec<u8>>,
    /// For the sinks: one for each branch that ends in them.
    pub(super) batches: Vec<Batch>,
    /// For the reject of an item that is refused at the commit.
    input: Option<Mutex<Box<dyn Origins>>>,
    lineage: Lineage,
}

impl Output {
    pub(super) fn enter(&mut self, part: &str, items: usize) {
        self.entered.push((part.to_owned(), items as u64));
    }

    pub(super) fn pass(&mut self, part: &str, items: usize) {
        self.passed.add(part, items as i64);
    }

    /// Whether its input was retried rejects.
    pub(super) fn is_retry(&self) -> bool {
        self.lineage.is_retry()
    }

    /// The reject of an item of one of its batches.
    pub(super) fn reject(&self, sink: &str, origin: Origin, reason: &str) -> Reject {
        let input = self
            .input
            .as_ref()
            .expect("a delivered output has its input");
        self.lineage.reject(&**input.lock(), sink, origin, reason)
    }

    /// Closes a chunk's ledger, lets `fill` add what is to be written, and sends it back.
    pub(super) fn deliver(ledger: Ledger, fill: impl FnOnce(&mut Self)) {
        if let Some(reason) = ledger.overflow() {
            return ledger.ticket.refuse(reason);
        }
        let Ledger {
            input,
            lineage,
            account,
            consumed,
            rejects,
            output,
            ticket,
            ..
        } = ledger;
        let mut output = Self {
            account,
            consumed,
            rejects,
            input: Some(Mutex::new(input)),
            lineage,
            ..output
        };
        fill(&mut output);
        // If its job has ended, the input is still in the database, and comes again.
        let _ = ticket.reply.send(Ok(output));
    }
}

/// Begins a segment's graph, in which `unpack` makes a chunk of each input.
pub(super) fn begin<I, T>(
    name: &str,
    unpack: impl FnMut(I, Ticket) -> Option<Chunk<T>> + Send + 'static,
) -> (GraphBuilder, Emitter<Parcel<I>>, Flow<Chunk<T>>)
where
    I: Send + 'static,
    T: Send + 'static,
{
    let mut graph = Graph::builder(name);
    let (parcels, flow) = graph.source("(input)");
    (graph, parcels, flow.stage(name, Unpack(unpack)).boxed())
}

struct Unpack<F>(F);

impl<I, T, F> Stage<Parcel<I>> for Unpack<F>
where
    F: FnMut(I, Ticket) -> Option<Chunk<T>> + Send + 'static,
    T: Send + 'static,
{
    type Out = Chunk<T>;

    fn process(
        &mut self,
        Parcel { input, ticket }: Parcel<I>,
        out: &mut impl braidway_graph::Output<Chunk<T>>,
    ) -> Result<(), StageError> {
        if !ticket.is_abandoned()
            && let Some(chunk) = (self.0)(input, ticket)
        {
            out.push(chunk);
        }
        Ok(())
    }
}

/// A segment whose graph is running.
pub(super) struct Segment(pub(super) Running);

impl Segment {
    pub(super) fn start(graph: GraphBuilder) -> Result<Self, Error> {
        let unfit = |error: &dyn std::error::Error| {
            Error::invalid("the pipeline", format!("cannot start: {error}"))
        };
        let graph = graph.build().map_err(|error| unfit(&error))?;
        Ok(Self(graph.start().map_err(|error| unfit(&error))?))
    }

    /// Waits for what the segment makes of a parcel, or for the reason why it cannot.
    pub(super) async fn output(&self, reply: Reply) -> Result<Output, String> {
        match reply.await {
            Ok(output) => output,
            // Only a graph that is ending drops a ticket.
            Err(_) => Err(match self.0.finished().await {
                Err(failure) => braidway_store::explain(&failure),
                Ok(()) => "its stages were stopped".to_owned(),
            }),
        }
    }
}

impl Drop for Segment {
    /// This runs on tokio's workers, so it must not wait for a stage that is busy.
    fn drop(&mut self) {
        self.0.abort_within(Duration::ZERO);
    }
}
