//! Applying a commit's batches to their sinks, and finding the items that a sink refuses.
//!
//! An item is blamed only if the database refuses it, or a sink panics on it, when it is written
//! alone. No other failure says anything about the data.

use std::collections::BTreeMap;
use std::ops::Range;
use std::panic::AssertUnwindSafe;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicUsize};

use braidway_actors::panic_message;
use braidway_store::{Store, explain};
use futures_util::FutureExt;
use tokio::time::Instant;

use super::batch::{Action, Batch, Prepared, Unwritable, Write};
use super::chunk::REJECT_BYTES;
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
struct Part {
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
        let mut parts = Vec::new();
        for batch in 0..self.batches.len() {
            let kept = self.kept(batch, &refused);
            parts.extend(kept.into_iter().map(|items| Part { batch, items }));
        }
        match scrutiny {
            Scrutiny::None => self.apply(tx, &parts).await?,
            _ => self.bisect(tx, parts, scrutiny, &mut refused).await?,
        }
        Ok(refused)
    }

    /// Writes what can be written of `parts`, in order, halving each that is refused.
    async fn bisect(
        &self,
        tx: &mut Transaction,
        mut parts: Vec<Part>,
        scrutiny: Scrutiny,
        refused: &mut Refused,
    ) -> Result<(), Error> {
        let dangling = match scrutiny {
            Scrutiny::Deferred => Some(self.store.join(&mut *tx)?.dangling_references().await?),
            _ => None,
        };
        let mut bytes = 0;
        parts.reverse();
        // An item may only lack one that comes after it. Those are tried again for as long as that
        // helps, each round against the order of the last, so that a chain takes one round.
        loop {
            let (mut early, mut advanced) = (Vec::new(), false);
            while let Some(part) = parts.pop() {
                let (batch, Range { start, end }) = (part.batch, part.items.clone());
                match self.try_part(tx, &part, dangling).await? {
                    None => {
                        refused.remove(&(batch, start));
                        advanced = true;
                    }
                    Some(_) if end - start > 1 => {
                        let middle = start.midpoint(end);
                        parts.extend(
                            [middle..end, start..middle].map(|items| Part { batch, items }),
                        );
                    }
                    Some(refusal) => {
                        let (output, items) = self.batches[batch];
                        let reject =
                            output.reject(&refusal.sink, items.origins[start], &refusal.reason);
                        bytes += reject.size();
                        bytes -= refused
                            .insert((batch, start), reject)
                            .map_or(0, |earlier| earlier.size().min(bytes));
                        if bytes > REJECT_BYTES {
                            let cause = format!(
                                "the rows that it refused in one commit take over {} MiB, the last because {}",
                                REJECT_BYTES >> 20,
                                refusal.reason
                            );
                            return Err(failed(&refusal.sink, cause.into()));
                        }
                        early.extend(refusal.may_be_early.then_some(part));
                    }
                }
            }
            if !advanced {
                return Ok(());
            }
            parts = early;
        }
    }

    /// Writes a part under a savepoint, and undoes it if it is refused.
    async fn try_part(
        &self,
        tx: &mut Transaction,
        part: &Part,
        dangling: Option<u64>,
    ) -> Result<Option<Refusal>, Error> {
        self.store.join(&mut *tx)?.mark().await?;
        let mut written = self.apply(tx, std::slice::from_ref(part)).await;
        let mut deferred = false;
        if let (Ok(()), Some(dangling)) = (&written, dangling)
            && let Some(first) = self.batches[part.batch]
                .1
                .writes
                .iter()
                .find(|write| matches!(write.action, Action::Load(..) | Action::Call(_)))
        {
            deferred = true;
            // The database does not say whose statement broke the constraint.
            written = match self.store.join(&mut *tx)?.check_deferred(dangling).await {
                Ok(()) => Ok(()),
                Err(cause) => Err(failed(&first.sink, cause.into())),
            };
        }
        let mut session = self.store.join(tx)?;
        let Err(error) = written else {
            session.keep_marked().await?;
            return Ok(None);
        };
        let answer = error
            .database_cause()
            .and_then(sqlx::Error::as_database_error);
        let may_be_early =
            deferred || answer.is_some_and(|answer| answer.is_foreign_key_violation());
        match (is_refusal(&error), error) {
            (true, Error::Sink { sink, cause }) => {
                // This fails if the sink panicked over a lost connection, which is then an outage.
                session.undo_marked().await?;
                Ok(Some(Refusal {
                    sink,
                    reason: explain(&*cause),
                    may_be_early,
                }))
            }
            (_, error) => Err(error),
        }
    }

    /// Applies the sinks in the order of their declaration. A table's rows from all the parts are
    /// loaded together.
    async fn apply(&self, tx: &mut Transaction, parts: &[Part]) -> Result<(), Error> {
        // Every output has a batch for each branch, even an empty one, so any of them has the order.
        let first = self
            .batches
            .iter()
            .take_while(|(output, _)| std::ptr::eq(*output, self.batches[0].0));
        let declared = Vec::from_iter(first.flat_map(|(_, batch)| &batch.writes));
        for Prepared { sink, action } in declared {
            let mut loads = Vec::new();
            for Part { batch, items } in parts {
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

struct Refusal {
    sink: String,
    reason: String,
    /// Whether writing other items first could help.
    may_be_early: bool,
}

#[derive(Debug, thiserror::Error)]
#[error("panicked: {0}")]
struct Panicked(String);

async fn guarded(call: impl Future<Output = Result<(), BoxError>>) -> Result<(), BoxError> {
    let caught = AssertUnwindSafe(call).catch_unwind().await;
    caught.unwrap_or_else(|panic| Err(Panicked(panic_message(&*panic).to_string()).into()))
}

/// Whether the failure may be due to some of the items, so that the others can be written.
pub(super) fn is_refusal(error: &Error) -> bool {
    let broken = match error {
        Error::Sink { cause, .. } => {
            cause.is::<Panicked>()
                || cause.is::<Unwritable>()
                || matches!(cause.downcast_ref(), Some(DatabaseError::DanglingReference))
        }
        _ => false,
    };
    broken
        || error
            .database_cause()
            .is_some_and(|cause| DatabaseError::is_refusal(cause))
}

fn failed(sink: &str, cause: BoxError) -> Error {
    let sink = sink.to_owned();
    Error::Sink { sink, cause }
}
