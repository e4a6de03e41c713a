//! Taking one chunk through the steps of a segment.
//!
//! Neighbouring steps that block run in one turn on a thread, and chunks take their turns side by
//! side. So stages never run inside a transaction, nor on tokio's workers.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use tokio::sync::OwnedSemaphorePermit;
use tokio_util::sync::CancellationToken;

use super::Worker;
use super::monitor::Seen;
use crate::pipeline::commit::Output;
use crate::pipeline::plan::{Plan, Step};
use crate::pipeline::process::{Chunk, Feed, Ledger, Ticket, guarded};
use crate::pipeline::write::Piece;
use crate::{Error, threads};

/// How far a chunk goes.
#[derive(Clone, Copy)]
pub(super) enum Route {
    ToNextEdge,
    /// A retry is stored nowhere on its way, so that it stays a reject until it has another fate.
    ToSinks {
        may_be_stale: bool,
    },
}

/// A chunk on its way.
struct Flight {
    chunk: Chunk,
    route: Route,
    segment: u32,
    /// The index of the next step. Past the last comes the next edge.
    step: usize,
    pieces: Vec<Piece>,
    payload: Option<Vec<u8>>,
    has_landed: bool,
}

impl Worker {
    /// `has_idled` says whether a split of this worker has begun to wait for more records.
    pub(super) fn feed(&self, segment: u32, has_idled: Arc<AtomicBool>) -> Arc<Feed> {
        let (call, monitor) = (self.call.clone(), self.monitor.clone());
        let awaits_input = move || {
            let Some(Seen { standing, .. }) = monitor.latest().filter(|_| !call.until_idle) else {
                return false;
            };
            let waiting = standing.edges.get(&segment).map_or(0, |edge| edge.chunks);
            !standing.run.listed
                || has_idled.load(Relaxed)
                || (segment > 0 && standing.has_splits && waiting <= call.workers)
        };
        Feed::new(self.call.stopping.clone(), awaits_input)
    }

    /// `ledger` makes the segment's input, on a thread. Gives `None` if a stop abandons the chunk.
    pub(super) async fn process(
        self: Arc<Self>,
        segment: u32,
        route: Route,
        ticket: Ticket,
        ledger: impl FnOnce() -> Result<Ledger, String> + Send + 'static,
    ) -> Result<Option<Output>, Error> {
        let abandoned = CancellationToken::new();
        let _on_drop = abandoned.clone().drop_guard();
        let begin = move |plan: &Plan, abandoned: &_| {
            let chunk = match plan.edge(segment) {
                Some(edge) => (edge.codec.unpack)(&edge.name, ledger()?)?,
                None => plan.source.parse(ledger()?),
            };
            let flight = Flight {
                chunk,
                route,
                segment,
                step: 0,
                pieces: Vec::new(),
                payload: None,
                has_landed: false,
            };
            flight.advance(plan, abandoned)
        };
        let permits = self.permits(segment).await;
        let mut flight = self.on_thread(permits, &abandoned, begin).await?;
        while !flight.has_landed {
            flight = match flight.next(self.plan()) {
                Some(Step::Calls(call)) => {
                    let called = tokio::select! {
                        biased;
                        () = ticket.abandoned() => return Ok(None),
                        called = call(&mut flight.chunk, ticket.clone()) => called,
                    };
                    called.map_err(|reason| self.context.stopped(reason))?;
                    flight.step += 1;
                    flight
                }
                Some(Step::Copies(copies, _)) => {
                    let permit = copies.clone().acquire_owned().await.expect(OPEN);
                    let step = move |plan: &Plan, _: &_| flight.take_step(plan).map(|()| flight);
                    self.on_thread([permit], &abandoned, step).await?
                }
                _ => {
                    let permits = self.permits(flight.segment).await;
                    let advance = move |plan: &Plan, abandoned: &_| flight.advance(plan, abandoned);
                    self.on_thread(permits, &abandoned, advance).await?
                }
            };
        }
        let mut ledger = flight.chunk.ledger;
        let inputs = ledger.input.count() as u64;
        if flight.pieces.is_empty() {
            // No sink is left to refuse an item, so no record will be asked for.
            ledger.input = Arc::default();
        } else if let Some(packed) = ledger.input.packed() {
            ledger.input = Arc::new(packed);
        }
        match ledger.overflow() {
            Some(reason) => Err(self.context.stopped(reason)),
            None => Ok(Some(Output {
                inputs,
                ledger,
                pieces: flight.pieces,
                payload: flight.payload,
            })),
        }
    }

    async fn permits(&self, segment: u32) -> [OwnedSemaphorePermit; 2] {
        let own = self.cores.acquire(segment).await;
        let shared = self.execution.threads.clone().acquire_owned().await;
        [own, shared.expect(OPEN)]
    }

    async fn on_thread<const N: usize>(
        &self,
        permits: [OwnedSemaphorePermit; N],
        abandoned: &CancellationToken,
        work: impl FnOnce(&Plan, &CancellationToken) -> Result<Flight, String> + Send + 'static,
    ) -> Result<Flight, Error> {
        let (call, abandoned) = (self.call.clone(), abandoned.clone());
        // The permits come back with the result, so that their next holder finds the thread idle.
        let worked =
            threads::STAGES.run(move || (guarded(|| work(&call.plan, &abandoned)), permits));
        worked
            .await
            .0
            .map_err(|reason| self.context.stopped(reason))
    }
}

const OPEN: &str = "no semaphore is closed";

impl Flight {
    fn next<'a>(&self, plan: &'a Plan) -> Option<&'a Step> {
        plan.segments[self.segment as usize].steps.get(self.step)
    }

    /// Takes the steps up to one that needs another place to run.
    fn advance(mut self, plan: &Plan, abandoned: &CancellationToken) -> Result<Self, String> {
        while !self.has_landed
            && !abandoned.is_cancelled()
            && !matches!(self.next(plan), Some(Step::Copies(..) | Step::Calls(_)))
        {
            self.take_step(plan)?;
        }
        Ok(self)
    }

    fn take_step(&mut self, plan: &Plan) -> Result<(), String> {
        match (self.next(plan), plan.edge(self.segment + 1), self.route) {
            (Some(Step::Stage(stage) | Step::Copies(_, stage)), ..) => stage(&mut self.chunk)?,
            (Some(Step::Sinks(own, prepare)), _, route) => {
                let may_be_stale = matches!(route, Route::ToSinks { may_be_stale: true });
                let pieces = prepare(&mut self.chunk, &plan.sinks, own.clone(), may_be_stale)?;
                self.pieces.extend(pieces);
            }
            (Some(Step::Calls(_)), ..) => unreachable!("calls are not made on a thread"),
            (None, None, _) => self.has_landed = true,
            (None, Some(edge), Route::ToNextEdge) => {
                self.payload = (edge.codec.pack)(&edge.name, &mut self.chunk)?;
                self.has_landed = true;
            }
            (None, Some(edge), Route::ToSinks { .. }) => {
                (self.segment, self.step) = (self.segment + 1, 0);
                return (edge.codec.cross)(&edge.name, &mut self.chunk);
            }
        }
        self.step += 1;
        Ok(())
    }
}
