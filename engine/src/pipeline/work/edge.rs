//! The task that takes chunks off one durable edge.
//!
//! Chunks go through their stages side by side. Where order is needed they then commit by their ids,
//! each once no earlier one is left with any worker. The first that is free is always claimed, even
//! beyond this worker's share, since all the others may be waiting for it.

use std::collections::BTreeMap;
use std::sync::Arc;

use braidway_store::{ClaimedChunk, RunStatus};
use tokio::task::JoinSet;

use super::segment::Route;
use super::worker::{Ended, Worker};
use crate::Error;
use crate::pipeline::commit::{Fence, Output};
use crate::pipeline::outage::ask;
use crate::pipeline::process::{Accounting, Feed, Input, Ticket, damaged_chunk};
use crate::pipeline::read::DEATHS;

/// The commits that go on at once where order does not matter.
const COMMITS: usize = 4;

enum Event {
    /// Without a state, another worker has committed the chunk.
    Processed(i64, Option<State>),
    Committed(Vec<i64>, bool),
}

enum State {
    Processing,
    Ready(Box<Output>),
    Committing,
    /// A stop came before its first call.
    Abandoned,
}

struct Consumer {
    worker: Arc<Worker>,
    segment: u32,
    is_ordered: bool,
    feed: Arc<Feed>,
    /// By the ids of the chunks.
    claimed: BTreeMap<i64, State>,
    /// The chunks up to this id may commit.
    turn: i64,
    commits: usize,
    tasks: JoinSet<Result<Event, Error>>,
}

pub(super) async fn consume(worker: Arc<Worker>, segment: u32) -> Result<Ended, Error> {
    let is_ordered = worker.plan().is_ordered(segment);
    let capacity = worker.plan().edge(segment).map_or(0, |edge| edge.capacity);
    let most = capacity.min(worker.call.share(segment));
    let feed = worker.feed(move |status| {
        let waiting = status.edges.get(&segment).map_or(0, |edge| edge.chunks);
        waiting < most && (!status.run.listed || status.has_splits)
    });
    let mut consumer = Consumer {
        worker: worker.clone(),
        segment,
        is_ordered,
        feed,
        claimed: BTreeMap::new(),
        turn: if is_ordered { 0 } else { i64::MAX },
        commits: 0,
        tasks: JoinSet::new(),
    };
    let stopping = &worker.call.stopping;
    loop {
        let (status, is_stopping) = (worker.monitor.current().await, stopping.is_cancelled());
        if !is_stopping {
            consumer.claim(&status).await?;
        }
        consumer.commit().await?;
        if is_stopping && (consumer.is_drained() || consumer.follows_a_free_chunk(&status)) {
            return consumer.release().await.map(|()| Ended::Drained);
        }
        let mut joined = tokio::select! {
            Some(joined) = consumer.tasks.join_next() => Some(joined),
            _ = worker.monitor.after(&status) => None,
            () = stopping.cancelled(), if !is_stopping => None,
        };
        while let Some(event) = joined {
            match event.map_err(|error| worker.lost(error))?? {
                Event::Processed(id, Some(state)) => drop(consumer.claimed.insert(id, state)),
                Event::Processed(id, None) => drop(consumer.claimed.remove(&id)),
                Event::Committed(_, false) => return Ok(Ended::Superseded),
                Event::Committed(ids, true) => {
                    consumer.claimed.retain(|id, _| !ids.contains(id));
                    consumer.commits -= 1;
                }
            }
            joined = consumer.tasks.try_join_next();
        }
    }
}

impl Worker {
    async fn process_chunk(
        self: Arc<Self>,
        segment: u32,
        chunk: ClaimedChunk,
        ticket: Ticket,
    ) -> Result<Event, Error> {
        let (context, id) = (self.context.clone(), chunk.id);
        let edge = self.plan().start(segment).to_owned();
        if chunk.deaths >= DEATHS {
            ask!(context, Write, chunks().forget_deaths(id))?;
            return Err(context.stopped(format!(
                "{DEATHS} processes in a row have died with chunk {id}, after `{edge}`; find out \
                 why, and run again to resume"
            )));
        }
        let permit = self.cores.reserve_input(segment).await;
        let Some(payload) = ask!(context, Read, chunks().payload(id))? else {
            return Ok(Event::Processed(id, None));
        };
        let tracker = context.in_flight.track();
        tracker.enter(&edge, chunk.items as usize);
        let accounting = move || {
            drop((tracker, permit));
            let input =
                Input::unpack(payload).ok_or_else(|| damaged_chunk(context.run, id, &edge))?;
            Ok(Accounting::new(&context, &edge, input))
        };
        let output = self
            .process(segment, Route::ToNextEdge, ticket, accounting)
            .await?;
        let state = output.map_or(State::Abandoned, |output| State::Ready(Box::new(output)));
        Ok(Event::Processed(id, Some(state)))
    }
}

impl Consumer {
    /// Gives back the chunks that a stop has left, since other workers' commits may wait for them.
    async fn release(mut self) -> Result<(), Error> {
        self.tasks.shutdown().await;
        let (worker, context) = (&self.worker, &self.worker.context);
        if !self.claimed.is_empty() {
            ask!(
                context,
                Write,
                chunks().release_chunks(context.run, worker.id, self.segment)
            )?;
        }
        Ok(())
    }

    /// Whether none of its chunks will commit.
    fn is_drained(&self) -> bool {
        let heads = if self.is_ordered { 1 } else { usize::MAX };
        (self.claimed.values().take(heads)).all(|state| matches!(state, State::Abandoned))
    }

    fn follows_a_free_chunk(&self, status: &RunStatus) -> bool {
        let free = status
            .edges
            .get(&self.segment)
            .and_then(|edge| edge.first_free);
        let first = self.claimed.keys().next();
        self.is_ordered && free.zip(first).is_some_and(|(free, &first)| free < first)
    }

    async fn claim(&mut self, status: &RunStatus) -> Result<(), Error> {
        let (worker, context) = (&self.worker, &self.worker.context);
        let is_free = status
            .edges
            .get(&self.segment)
            .is_some_and(|edge| edge.first_free.is_some());
        let has_room = worker.room_after(self.segment, status) > 0;
        let share = worker
            .call
            .share(self.segment)
            .saturating_sub(self.claimed.len());
        let limit = match is_free && has_room {
            true => share,
            false => 0,
        };
        let limit = limit.max(self.follows_a_free_chunk(status).into());
        if limit > 0 {
            let claimed = Vec::from_iter(self.claimed.keys().copied());
            let claim = worker.claims(&claimed, limit);
            for chunk in ask!(context, Write, chunks().claim_chunks(claim(), self.segment))? {
                // An id is drawn before its commit, so a chunk can appear behind the turn.
                if self.is_ordered {
                    self.turn = self.turn.min(chunk.id - 1);
                }
                // It has been claimed already if this process was taken for dead meanwhile.
                self.claimed.entry(chunk.id).or_insert_with(|| {
                    let ticket = self.feed.ticket(chunk.id);
                    self.tasks
                        .spawn(worker.clone().process_chunk(self.segment, chunk, ticket));
                    State::Processing
                });
            }
            worker.monitor.touch();
        }
        Ok(())
    }

    /// Begins the commits that may. Each takes at most half of the worker's share, so that the other
    /// half can go through its stages meanwhile.
    async fn commit(&mut self) -> Result<(), Error> {
        let (worker, context, segment) = (self.worker.clone(), &self.worker.context, self.segment);
        let is_ready = |state: &State| matches!(state, State::Ready(_));
        while self.commits < if self.is_ordered { 1 } else { COMMITS } {
            let chunks = self
                .claimed
                .iter()
                .take_while(|(_, state)| !self.is_ordered || is_ready(state));
            let ready = chunks
                .filter(|(_, state)| is_ready(state))
                .map(|(&id, _)| id);
            let half = worker.call.share(segment).div_ceil(2);
            let mut ids = Vec::from_iter(ready.take(worker.group(half)));
            if ids.last().is_some_and(|&last| last > self.turn) {
                let claimed = Vec::from_iter(self.claimed.keys().copied());
                let next = ask!(
                    context,
                    Read,
                    chunks().next_chunk(context.run, segment, &claimed)
                )?;
                self.turn = claimed[claimed.len() - 1].min(next.map_or(i64::MAX, |next| next - 1));
                ids.retain(|&id| id <= self.turn);
            }
            if ids.is_empty() {
                break;
            }
            let take = |id: &i64| match self.claimed.insert(*id, State::Committing) {
                Some(State::Ready(output)) => *output,
                _ => unreachable!("it was ready"),
            };
            let outputs = Vec::from_iter(ids.iter().map(take));
            let items = outputs.iter().map(|output| output.inputs).sum();
            let worker = worker.clone();
            let fence = Fence::Chunks {
                ids: ids.clone(),
                items,
            };
            self.tasks.spawn(async move {
                Ok(Event::Committed(
                    ids,
                    worker.commit(segment, &outputs, &fence).await?,
                ))
            });
            self.commits += 1;
        }
        Ok(())
    }
}
