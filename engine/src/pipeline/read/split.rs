//! Reading one split that has been claimed, from its stored position.

use std::any::Any;
use std::collections::{BTreeMap, BTreeSet};
use std::future::pending;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use braidway_store::{SplitRow, Store};
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep_until, timeout};
use tokio_util::sync::CancellationToken;

use super::entries::entries;
use super::idling::{Clock, IDLE, Idleness, Idling};
use crate::Error;
use crate::pipeline::outage::OutageWait;
use crate::pipeline::process::{Entries, SplitName, panic_to_error};
use crate::source::{ChunkLimits, Source, decode_position, encode_position, split_id};

/// A source's position.
pub(in crate::pipeline) type Position = dyn Any + Send + Sync;

/// How long a source may take to hear of a commit.
const ACKNOWLEDGE: Duration = Duration::from_secs(30);

/// How long a split that is ahead waits before each read, in a call that is to end once all are idle.
/// The one that it waits for may have been left to a process that has died.
const LONGEST_WAIT: Duration = Duration::from_secs(2);

/// The workers that may die with a split or a chunk, and make no progress, before it stops the run.
pub(in crate::pipeline) const DEATHS: u64 = 25;

/// The rows of the splits that are far ahead of others in event time, by the segment whose stage says so.
pub(in crate::pipeline) type Ahead = BTreeMap<u32, BTreeSet<i64>>;

pub(in crate::pipeline) struct Reading {
    pub(in crate::pipeline) store: Store,
    pub(in crate::pipeline) row: SplitRow,
    pub(in crate::pipeline) limits: ChunkLimits,
    /// Whether to decline the split once it is idle.
    pub(in crate::pipeline) until_idle: bool,
    /// Set once the split is idle. It orders nothing, so it is relaxed.
    pub(in crate::pipeline) has_idled: Arc<AtomicBool>,
    /// `None` unless a stage goes by event time, since nothing else asks whether a split is idle.
    pub(in crate::pipeline) clock: Option<Clock>,
    pub(in crate::pipeline) ahead: watch::Receiver<Ahead>,
    /// Asks it to give the split up.
    pub(in crate::pipeline) give_up: CancellationToken,
    pub(in crate::pipeline) reads: mpsc::Sender<Read>,
}

/// Some records of a split, and what their commit does to it.
pub(in crate::pipeline) struct Read {
    pub(in crate::pipeline) split: Arc<SplitName>,
    pub(in crate::pipeline) entries: Option<Box<dyn Entries>>,
    pub(in crate::pipeline) bytes: usize,
    pub(in crate::pipeline) update: SplitUpdate,
}

pub(in crate::pipeline) enum SplitUpdate {
    Move {
        position: Box<Position>,
        records: usize,
        remaining: Option<u64>,
        fingerprint: Option<String>,
        last: bool,
        idleness: Idleness,
    },
    Release(Release),
}

/// How a worker lets go of a split that has not ended.
pub(in crate::pipeline) enum Release {
    /// Gives it back, for any worker.
    Yield,
    /// Leaves it to the other workers, because of an error or because it is idle.
    Decline(Option<String>),
}

impl Reading {
    pub(super) async fn read<S: Source>(self, source: &S) {
        let SplitRow { id, name, file, .. } = &self.row;
        let split = Arc::new(SplitName {
            row: *id,
            id: name.clone(),
            file: file.clone(),
            unproven: self.row.unproven,
            part_of: self.row.part_of.clone(),
            source: self.row.source,
            in_sequence: self.row.in_sequence,
        });
        let read = self
            .give_up
            .run_until_cancelled(self.batches(source, &split))
            .await;
        let release = match read {
            Some(Ok(None)) => return,
            Some(Ok(Some(release))) => release,
            Some(Err(error)) => {
                tracing::warn!(split = split_id(name), %error, "this process cannot read a split");
                Release::Decline(Some(error.to_string()))
            }
            None => Release::Yield,
        };
        let read = Read {
            split,
            entries: None,
            bytes: 0,
            update: SplitUpdate::Release(release),
        };
        drop(self.reads.send(read).await);
    }

    /// Returns how to release the split, unless it has ended or nobody listens.
    async fn batches<S: Source>(
        &self,
        source: &S,
        split: &Arc<SplitName>,
    ) -> Result<Option<Release>, Error> {
        let failed = |reason: String| Error::Source(reason.into());
        let id = split_id(&split.id);
        if self.row.deaths >= DEATHS {
            return Err(failed(format!(
                "{DEATHS} processes in a row have died while reading {:?}; find out why, and run \
                 again to resume",
                split.file.as_deref().unwrap_or(id)
            )));
        }
        let stored = decode_position::<S::Position>(&self.row);
        let mut position = stored.map_err(Error::Source)?.map_err(failed)?;
        acknowledge(source, id, &position).await;
        let (mut reader, mut outage, mut deaths) = (None, OutageWait::default(), self.row.deaths);
        let patience = if self.until_idle {
            Duration::ZERO
        } else {
            IDLE
        };
        let mut idling = Idling::new(self.clock.as_ref(), self.row.endless, patience);
        // A move that only says how the split stands.
        let stay = |position: &S::Position, idleness| Read {
            split: split.clone(),
            entries: None,
            bytes: 0,
            update: SplitUpdate::Move {
                position: Box::new(position.clone()),
                records: 0,
                remaining: None,
                fingerprint: None,
                last: false,
                idleness,
            },
        };
        loop {
            if self.clock.is_some() && !idling.is_quiet() {
                self.wait_for_the_others().await;
            }
            let read = panic_to_error(async {
                let mut open = match reader.take() {
                    Some(open) => open,
                    None => source.open(id, position.clone()).await?,
                };
                let batch = source.read(&mut open, self.limits).await?;
                reader = Some(open);
                Ok(batch)
            });
            let read = {
                let mut read = pin!(self.store.watched(read));
                loop {
                    // The read goes on meanwhile, since it may hold what a commit needs.
                    tokio::select! {
                        biased;
                        read = &mut read => break read,
                        slot = self.slot_at(idling.due()) => slot.send(stay(&position, idling.tell())),
                    }
                }
            };
            let batch = match read {
                Ok(batch) => batch,
                Err(error) => {
                    idling.note_failure();
                    if idling.has_changed() {
                        drop(self.reads.send(stay(&position, idling.tell())).await);
                    }
                    outage.wait_out(Error::Source(error)).await?;
                    continue;
                }
            };
            outage = OutageWait::default();
            self.has_idled.fetch_or(batch.idle, Relaxed);
            let (records, last) = (batch.count(), batch.last);
            idling.note(&batch, records);
            let (entries, bytes) = entries(batch.contents);
            let text = |position| encode_position(position).map_err(Error::Source);
            // A split that has been read to its end has not killed anybody, and a move says so.
            let is_cleared = batch.idle && std::mem::take(&mut deaths) > 0;
            let has_news = records > 0 || last || is_cleared || idling.has_changed();
            if has_news || text(&position)? != text(&batch.position)? {
                position = batch.position;
                let read = Read {
                    split: split.clone(),
                    entries: Some(entries).filter(|_| records > 0),
                    bytes,
                    update: SplitUpdate::Move {
                        position: Box::new(position.clone()),
                        records,
                        remaining: if last { Some(0) } else { batch.remaining },
                        fingerprint: batch.fingerprint,
                        last,
                        idleness: idling.tell(),
                    },
                };
                if self.reads.send(read).await.is_err() || last {
                    return Ok(None);
                }
            }
            if batch.idle && self.until_idle {
                return Ok(Some(Release::Decline(None)));
            }
            tokio::task::consume_budget().await;
        }
    }

    /// Waits while the split is far ahead in event time.
    async fn wait_for_the_others(&self) {
        let may_go_on = |ahead: &Ahead| !ahead.values().any(|rows| rows.contains(&self.row.id));
        let mut ahead = self.ahead.clone();
        let wait = async { drop(ahead.wait_for(may_go_on).await) };
        match self.until_idle {
            true => drop(timeout(LONGEST_WAIT, wait).await),
            false => wait.await,
        }
    }

    /// Waits until that time, and then for room for a read. It is cancel safe.
    async fn slot_at(&self, time: Option<Instant>) -> mpsc::Permit<'_, Read> {
        if let Some(time) = time {
            sleep_until(time).await;
            if let Ok(slot) = self.reads.reserve().await {
                return slot;
            }
        }
        pending().await
    }
}

/// Tells a source that a position has committed. If that fails, the next one makes up for it.
pub(super) async fn acknowledge<S: Source>(source: &S, split: &str, position: &S::Position) {
    let call = panic_to_error(async { source.committed(split, position).await });
    let heard = timeout(ACKNOWLEDGE, call).await;
    if let Err(error) = heard.unwrap_or_else(|elapsed| Err(elapsed.into())) {
        let source = source.name();
        tracing::warn!(source, split, error, "a commit was not acknowledged");
    }
}
