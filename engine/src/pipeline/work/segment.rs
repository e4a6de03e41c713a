//! Taking one chunk through the steps of a segment.
//!
//! Neighbouring steps that block run in one turn on a thread, and chunks take their turns side by
//! side. So stages never run inside a transaction, nor on tokio's workers.

use std::sync::Arc;

use braidway_store::RunStatus;
use tokio::sync::OwnedSemaphorePermit;
use tokio_util::sync::CancellationToken;

use super::cores::permit_of;
use super::worker::Worker;
use crate::pipeline::commit::Output;
use crate::pipeline::keyed::Shuffled;
use crate::pipeline::plan::{Plan, Segment, Start, Step};
use crate::pipeline::process::{Accounting, Chunk, Feed, Payload, Ticket, panic_to_reason};
use crate::pipeline::write::Piece;
use crate::{Error, threads};

/// How far a chunk goes.
#[derive(Clone, Copy)]
pub(super) enum Route {
    ToNextEdge,
    /// A retry is stored nowhere on its way, so that it stays a reject until it has another fate.
    /// To wait for a keyed stage is one.
    ToSinks {
        may_be_stale: bool,
    },
}

/// A chunk on its way.
struct Traversal {
    chunk: Chunk,
    route: Route,
    segment: u32,
    /// The index of the next step. Past the last comes the next edge.
    step: usize,
    pieces: Vec<Piece>,
    payload: Option<Payload>,
    shuffled: Vec<Shuffled>,
    has_ended: bool,
}

impl Worker {
    /// `awaits_input` says whether the segment has room for chunks that may yet come.
    pub(super) fn feed(
        &self,
        awaits_input: impl Fn(&RunStatus) -> bool + Send + Sync + 'static,
    ) -> Arc<Feed> {
        let (monitor, until_idle) = (self.monitor.clone(), self.call.until_idle);
        Feed::new(self.call.stopping.clone(), move || {
            !until_idle && (monitor.latest()).is_some_and(|seen| awaits_input(&seen.status))
        })
    }

    /// `accounting` makes the segment's input, on a thread. Gives `None` if a stop abandons the chunk.
    pub(super) async fn process(
        self: Arc<Self>,
        segment: u32,
        route: Route,
        ticket: Ticket,
        accounting: impl FnOnce() -> Result<Accounting, String> + Send + 'static,
    ) -> Result<Option<Output>, Error> {
        let abandoned = CancellationToken::new();
        let _on_drop = abandoned.clone().drop_guard();
        let begin = move |plan: &Plan, abandoned: &_| {
            let (Segment { name, start, .. }, accounting) = (plan.segment(segment), accounting()?);
            let mut shuffled = Vec::new();
            let chunk = match start {
                Start::Source(source) => source.parse(accounting),
                Start::Edge(edge) => (edge.codec.unpack)(name, accounting)?,
                Start::Keyed(stage) if accounting.is_shuffled => {
                    let (chunk, again) = stage.retry(name, accounting)?;
                    shuffled.push(again);
                    chunk
                }
                Start::Keyed(stage) => (stage.codec().unpack)(name, accounting)?,
            };
            let traversal = Traversal {
                chunk,
                route,
                segment,
                step: 0,
                pieces: Vec::new(),
                payload: None,
                has_ended: !shuffled.is_empty(),
                shuffled,
            };
            traversal.advance(plan, abandoned)
        };
        let permits = self.permits(segment).await;
        let mut traversal = self.on_thread(permits, &abandoned, begin).await?;
        while !traversal.has_ended {
            traversal = match traversal.next(self.plan()) {
                Some(Step::Calls(call)) => {
                    let called = tokio::select! {
                        biased;
                        () = ticket.abandoned() => return Ok(None),
                        called = call(&mut traversal.chunk, ticket.clone()) => called,
                    };
                    called.map_err(|reason| self.context.stopped(reason))?;
                    traversal.step += 1;
                    traversal
                }
                Some(Step::Copies(copies, _)) => {
                    let permit = permit_of(copies).await;
                    let step =
                        move |plan: &Plan, _: &_| traversal.take_step(plan).map(|()| traversal);
                    self.on_thread([permit], &abandoned, step).await?
                }
                _ => {
                    let permits = self.permits(traversal.segment).await;
                    let advance =
                        move |plan: &Plan, abandoned: &_| traversal.advance(plan, abandoned);
                    self.on_thread(permits, &abandoned, advance).await?
                }
            };
        }
        let mut accounting = traversal.chunk.accounting;
        let inputs = accounting.input.count() as u64;
        if traversal.pieces.is_empty() {
            // No sink is left to refuse an item, so no record will be asked for.
            accounting.input = Arc::default();
        } else if let Some(packed) = accounting.input.packed() {
            accounting.input = Arc::new(packed);
        }
        match accounting.overflow() {
            Some(reason) => Err(self.context.stopped(reason)),
            None => Ok(Some(Output {
                inputs,
                accounting,
                pieces: traversal.pieces,
                payload: traversal.payload,
                shuffled: traversal.shuffled,
            })),
        }
    }

    pub(super) async fn permits(&self, segment: u32) -> [OwnedSemaphorePermit; 2] {
        let own = self.cores.acquire(segment).await;
        [own, permit_of(&self.execution.threads).await]
    }

    /// An error of `work` is a reason to stop the run.
    pub(super) async fn on_thread<const N: usize, T: Send + 'static>(
        &self,
        permits: [OwnedSemaphorePermit; N],
        abandoned: &CancellationToken,
        work: impl FnOnce(&Plan, &CancellationToken) -> Result<T, String> + Send + 'static,
    ) -> Result<T, Error> {
        let (call, abandoned) = (self.call.clone(), abandoned.clone());
        // The permits come back with the result, so that their next holder finds the thread idle.
        let worked = threads::STAGES
            .run(move || (panic_to_reason(|| work(&call.plan, &abandoned)), permits));
        worked
            .await
            .0
            .map_err(|reason| self.context.stopped(reason))
    }
}

impl Traversal {
    fn next<'a>(&self, plan: &'a Plan) -> Option<&'a Step> {
        plan.segments[self.segment as usize].steps.get(self.step)
    }

    /// Takes the steps up to one that must run elsewhere.
    fn advance(mut self, plan: &Plan, abandoned: &CancellationToken) -> Result<Self, String> {
        while !self.has_ended
            && !abandoned.is_cancelled()
            && !matches!(self.next(plan), Some(Step::Copies(..) | Step::Calls(_)))
        {
            self.take_step(plan)?;
        }
        Ok(self)
    }

    fn take_step(&mut self, plan: &Plan) -> Result<(), String> {
        let next = plan.segment(self.segment).next;
        let edge = next.and_then(|next| Some((next, plan.edge(next)?)));
        match (self.next(plan), edge, self.route) {
            (Some(Step::Stage(stage) | Step::Copies(_, stage)), ..) => stage(&mut self.chunk)?,
            (Some(Step::Sinks(own, prepare)), _, route) => {
                let may_be_stale = matches!(route, Route::ToSinks { may_be_stale: true });
                let pieces = prepare(&mut self.chunk, &plan.sinks, own.clone(), may_be_stale)?;
                self.pieces.extend(pieces);
            }
            (Some(Step::Shuffle(way)), ..) => self.shuffled.push((way.pack)(&mut self.chunk)?),
            (Some(Step::Calls(_)), ..) => unreachable!("calls are not made on a thread"),
            (None, None, _) => self.has_ended = true,
            (None, Some((next, edge)), Route::ToNextEdge) => {
                self.payload = (edge.codec.pack)(plan.start(next), &mut self.chunk)?;
                self.has_ended = true;
            }
            (None, Some((next, edge)), Route::ToSinks { .. }) => {
                (self.segment, self.step) = (next, 0);
                return (edge.codec.cross)(plan.start(next), &mut self.chunk);
            }
        }
        self.step += 1;
        Ok(())
    }
}
