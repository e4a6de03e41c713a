//! Packing reads into chunks, and sending those through the first segment.
//!
//! A chunk never waits for more records. It takes whatever has been read by the time that there is
//! room for it, so small splits share chunks exactly when there is a queue.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use tokio::sync::{OwnedSemaphorePermit, mpsc};
use tokio_util::task::AbortOnDropHandle;

use super::reader::{Reader, SplitOrder};
use crate::Error;
use crate::pipeline::commit::Output;
use crate::pipeline::process::{Accounting, Input, Span, SplitName, Ticket};
use crate::pipeline::read::{Read, SplitUpdate};
use crate::pipeline::work::segment::Route;
use crate::pipeline::work::worker::Ended;

/// The most reads in one chunk.
const READS: usize = 256;

/// The records that are read ahead take about this much, so large chunks are fewer.
const BYTES_AHEAD: usize = 8 << 20;
/// This many chunks may be read ahead whatever their size.
const LEAST_AHEAD: usize = 16;

/// A chunk that is going through its stages, and what its commit does to its splits.
pub(super) struct Packed {
    pub(super) updates: Vec<(Arc<SplitName>, SplitUpdate)>,
    /// The highest rank among those in sequence.
    pub(super) rank: Option<i64>,
    /// `None` if it has no records.
    pub(super) output: Option<AbortOnDropHandle<Result<Option<Output>, Error>>>,
}

#[derive(Default)]
struct Packing {
    reads: Vec<Read>,
    records: usize,
    bytes: usize,
    /// That of its last split in sequence.
    order: Option<SplitOrder>,
}

impl Reader {
    pub(super) async fn pack(
        self: Arc<Self>,
        mut reads: mpsc::Receiver<Read>,
        chunks: mpsc::Sender<Packed>,
    ) -> Result<Ended, Error> {
        let reader = self.clone();
        let pack = async move {
            let (mut packing, mut next) = (Packing::default(), None);
            let limits = reader.worker.plan().chunk();
            let (has_idled, ahead, mut sent) = (reader.has_idled.clone(), chunks.downgrade(), 0);
            let feed = reader.worker.feed(move |status| {
                let has_room = ahead.upgrade().is_some_and(|ahead| ahead.capacity() > 0);
                has_room && (!status.run.listed || has_idled.load(Relaxed))
            });
            loop {
                next = next.and_then(|read| reader.add(&mut packing, read));
                let is_full = next.is_some() || packing.records >= limits.records;
                let most = (BYTES_AHEAD / packing.bytes.max(1)).max(LEAST_AHEAD);
                let free = chunks.max_capacity().saturating_sub(most - 2).max(1);
                let room = async {
                    let slot = chunks.reserve_many(free).await.ok()?.next()?;
                    Some((
                        slot,
                        reader.worker.cores.reserve_input(reader.segment).await,
                    ))
                };
                tokio::select! {
                    biased;
                    Some(read) = reads.recv(), if !is_full => next = Some(read),
                    Some((slot, permit)) = room, if !packing.reads.is_empty() => {
                        sent += 1;
                        slot.send(reader.send_off(std::mem::take(&mut packing), feed.ticket(sent), permit));
                    }
                    else => std::future::pending().await,
                }
            }
        };
        self.until_stopping(pack).await
    }

    /// Gives the read back if it belongs in the next chunk.
    fn add(&self, packing: &mut Packing, read: Read) -> Option<Read> {
        let limits = self.worker.plan().chunk();
        let records = read.entries.as_ref().map_or(0, |it| it.count());
        let order = self
            .claimed
            .lock()
            .get(&read.split.row)
            .and_then(|split| split.order);
        // Another worker's split may lie between two claims, and has to commit between them.
        let follows = packing
            .order
            .zip(order)
            .is_none_or(|(last, next)| last.claim == next.claim);
        let fits = packing.records + records <= limits.records
            && packing.bytes < limits.bytes
            && packing.reads.len() < self.worker.group(READS);
        if !(packing.reads.is_empty() || (fits && follows)) {
            return Some(read);
        }
        packing.records += records;
        packing.bytes += read.bytes;
        packing.order = order.or(packing.order);
        packing.reads.push(read);
        None
    }

    fn send_off(&self, packing: Packing, ticket: Ticket, permit: OwnedSemaphorePermit) -> Packed {
        let (mut spans, mut updates) = (Vec::new(), Vec::new());
        for Read {
            split,
            entries,
            update,
            ..
        } in packing.reads
        {
            spans.extend(entries.map(|entries| Span {
                split: split.clone(),
                entries,
            }));
            updates.push((split, update));
        }
        let output = (!spans.is_empty()).then(|| {
            let accounting = Accounting::new(
                &self.worker.context,
                self.worker.plan().start(self.segment),
                Input::new(spans),
            );
            let begin = move || {
                drop(permit);
                Ok(accounting)
            };
            let processed =
                self.worker
                    .clone()
                    .process(self.segment, Route::ToNextEdge, ticket, begin);
            AbortOnDropHandle::new(tokio::spawn(processed))
        });
        Packed {
            updates,
            rank: packing.order.map(|order| order.rank),
            output,
        }
    }
}
