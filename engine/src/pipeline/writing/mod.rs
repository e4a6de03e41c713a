//! Applying a commit's batches to their sinks.

mod blame;

use std::collections::BTreeMap;
use std::ops::Range;
use std::panic::AssertUnwindSafe;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicUsize};

use braidway_actors::panic_message;
use braidway_store::Store;
use futures_util::FutureExt;
use tokio::time::Instant;

pub(super) use self::blame::is_refusal;
use super::batch::{Action, Batch, Prepared, Write};
use super::segment::Output;
use super::stop::Marker;
use super::{Reject, RunId};
use crate::{BoxError, DatabaseError, Error, Transaction};

/// A sink that is slow this often is slow by nature, and not a process that was frozen.
const SLOW_CALLS: u32 = 3;

/// The rejects of the sinks, by the index of the batch and of the item in it.
pub(super) type Refused = BTreeMap<(usize, usize), Reject>;

/// How closely a try looks for refused items. Each costs more than the one before.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Scrutiny {
    None,
    Statements,
    /// Also the constraints that would otherwise wait for the commit.
    Deferred,
}

/// What one try of a commit leaves for the next.
#[derive(Default)]
pub(super) struct Tries {
    /// The calls that took longer than a transaction may sit idle.
    slow_calls: AtomicU32,
    /// The items that are kept from outside systems, and so must be kept from every sink.
    pub(super) withheld: OnceLock<Refused>,
    /// The calls to outside systems that have succeeded.
    sent: AtomicUsize,
}

/// Some neighbouring items of one batch.
#[derive(Clone)]
struct Stretch {
    batch: usize,
    items: Range<usize>,
}

pub(super) struct Writing<'a> {
    store: &'a Store,
    tries: &'a Tries,
    marker: &'a Marker,
    batches: Vec<(&'a Output, &'a Batch)>,
}

impl<'a> Writing<'a> {
    pub(super) fn new(
        store: &'a Store,
        outputs: &'a [Output],
        tries: &'a Tries,
        marker: &'a Marker,
    ) -> Self {
        let of = |output: &'a Output| output.batches.iter().map(move |batch| (output, batch));
        let batches = outputs.iter().flat_map(of).collect();
        Self {
            store,
            tries,
            marker,
            batches,
        }
    }

    /// Whether an item could be sent to an outside system and then be refused.
    pub(super) fn needs_rehearsal(&self) -> bool {
        self.batches.iter().any(|(_, batch)| {
            let has =
                |kind: fn(&Action) -> bool| batch.writes.iter().any(|write| kind(&write.action));
            has(|action| matches!(action, Action::Send(_)))
                && has(|action| matches!(action, Action::Load(..) | Action::Call(_)))
        })
    }

    /// Every write, with the index of its batch.
    fn writes(&self) -> Vec<(usize, &'a Prepared)> {
        let batches = self.batches.iter().enumerate();
        batches
            .flat_map(|(index, (_, batch))| batch.writes.iter().map(move |write| (index, write)))
            .collect()
    }

    /// The stretches of a batch between its refused items.
    fn kept(&self, batch: usize, refused: &Refused) -> Vec<Range<usize>> {
        let gaps = refused
            .range((batch, 0)..(batch + 1, 0))
            .map(|(&(_, item), _)| item);
        let mut start = 0;
        gaps.chain([self.batches[batch].1.origins.len()])
            .map(|end| std::mem::replace(&mut start, end + 1)..end)
            .filter(|items| !items.is_empty())
            .collect()
    }

    /// Writes to the database all but the withheld items, and returns those and any it refuses.
    pub(super) async fn write(
        &self,
        tx: &mut Transaction,
        scrutiny: Scrutiny,
    ) -> Result<Refused, Error> {
        let mut refused = self.tries.withheld.get().cloned().unwrap_or_default();
        let mut stretches = Vec::new();
        for batch in 0..self.batches.len() {
            let kept = self.kept(batch, &refused);
            stretches.extend(kept.into_iter().map(|items| Stretch { batch, items }));
        }
        match scrutiny {
            Scrutiny::None => self.apply(tx, &stretches).await?,
            _ => self.bisect(tx, stretches, scrutiny, &mut refused).await?,
        }
        Ok(refused)
    }

    /// Applies the sinks in the order of their declaration. A table's rows from all the stretches are
    /// loaded together.
    async fn apply(&self, tx: &mut Transaction, stretches: &[Stretch]) -> Result<(), Error> {
        // Every output has a batch for each branch, even an empty one, so any of them has the order.
        let first = self
            .batches
            .iter()
            .take_while(|(output, _)| std::ptr::eq(*output, self.batches[0].0));
        let declared = Vec::from_iter(first.flat_map(|(_, batch)| &batch.writes));
        for Prepared { sink, action } in declared {
            let mut loads = Vec::new();
            for Stretch { batch, items } in stretches {
                let writes = &self.batches[*batch].1.writes;
                let own = writes.iter().find(|write| write.sink == *sink);
                match own.map(|write| &write.action) {
                    Some(Action::Load(_, rows)) => {
                        let some = (items.len() < rows.len()).then(|| rows.select(items.clone()));
                        loads.push((rows, some));
                    }
                    Some(Action::Call(write)) => {
                        self.marker.pass(sink);
                        let called = self.call(tx, &**write, items.clone()).await;
                        called.map_err(|cause| failed(sink, cause))?;
                    }
                    Some(Action::Append(_) | Action::Send(_)) | None => {}
                }
            }
            if let Action::Load(table, _) = action
                && !loads.is_empty()
            {
                self.marker.pass(sink);
                let rows =
                    Vec::from_iter(loads.iter().map(|(all, some)| some.as_ref().unwrap_or(all)));
                let loaded = self
                    .store
                    .join(&mut *tx)?
                    .upsert(&table.name, &table.key, &rows)
                    .await;
                loaded.map_err(|cause| failed(sink, cause.into()))?;
            }
        }
        Ok(())
    }

    async fn call(
        &self,
        tx: &mut Transaction,
        write: &dyn Write,
        items: Range<usize>,
    ) -> Result<(), BoxError> {
        let (started, limit) = (Instant::now(), Transaction::IDLE_LIMIT);
        let called = guarded(async { write.apply(tx, items).await }).await;
        if started.elapsed() >= limit
            && let Err(ended) = tx.check().await
            && DatabaseError::is_transient(&ended)
        {
            return Err(match self.tries.slow_calls.fetch_add(1, Relaxed) + 1 {
                SLOW_CALLS => {
                    format!("it idled for over {limit:?}; move slow work to a stage").into()
                }
                _ => ended.into(),
            });
        }
        called
    }

    /// Does what must precede the transaction: claims files, and calls outside systems.
    pub(super) async fn reach_out(&self, run: RunId) -> Result<(), Error> {
        let (none, mut calls) = (Refused::new(), 0);
        let withheld = self.tries.withheld.get().unwrap_or(&none);
        for (batch, Prepared { sink, action }) in self.writes() {
            match action {
                Action::Append(lines) => {
                    let claimed = lines.claim(self.store, run, sink).await;
                    claimed.map_err(|cause| failed(sink, cause))?;
                }
                Action::Send(delivery) => {
                    for items in self.kept(batch, withheld) {
                        calls += 1;
                        if calls > self.tries.sent.load(Relaxed) {
                            self.marker.pass(sink);
                            let sent = guarded(delivery.send(items)).await;
                            sent.map_err(|cause| failed(sink, cause))?;
                            self.tries.sent.store(calls, Relaxed);
                        }
                    }
                }
                Action::Load(..) | Action::Call(_) => {}
            }
        }
        Ok(())
    }

    /// Appends to the files, once `tx` holds the run's lock. A batch without items does so too,
    /// since an earlier try may have left lines to cut off.
    pub(super) async fn append(
        &self,
        tx: &mut Transaction,
        run: RunId,
        refused: &Refused,
    ) -> Result<(), Error> {
        let mut session = self.store.join(tx)?;
        for (batch, Prepared { sink, action }) in self.writes() {
            if let Action::Append(lines) = action {
                let kept = self.kept(batch, refused);
                let appended = lines.append(&mut session, run, sink, &kept).await;
                appended.map_err(|cause| failed(sink, cause))?;
            }
        }
        Ok(())
    }
}

#[derive(Debug, thiserror::Error)]
#[error("panicked: {0}")]
struct Panicked(String);

async fn guarded(call: impl Future<Output = Result<(), BoxError>>) -> Result<(), BoxError> {
    let caught = AssertUnwindSafe(call).catch_unwind().await;
    caught.unwrap_or_else(|panic| Err(Panicked(panic_message(&*panic).to_string()).into()))
}

fn failed(sink: &str, cause: BoxError) -> Error {
    let sink = sink.to_owned();
    Error::Sink { sink, cause }
}
