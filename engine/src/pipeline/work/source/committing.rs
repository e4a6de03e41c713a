//! Committing the source's chunks in the order in which they were read, as many at once as are ready.

use std::collections::BTreeMap;
use std::sync::Arc;

use braidway_store::Move;
use futures_util::future::join_all;
use tokio::sync::mpsc;

use super::packing::Packed;
use super::reader::{ClaimedSplit, READ_AHEAD, Reader};
use crate::Error;
use crate::pipeline::commit::{Fence, Output};
use crate::pipeline::outage::ask;
use crate::pipeline::process::SplitName;
use crate::pipeline::read::{Position, SplitUpdate};
use crate::pipeline::work::worker::Ended;
use crate::source::split_id;

/// The most chunks that one commit puts on an edge, where larger commits gain nothing.
const ONTO_EDGE: usize = 8;

type Positions = BTreeMap<i64, (Arc<SplitName>, Box<Position>)>;

impl Reader {
    pub(super) async fn commit(
        self: Arc<Self>,
        mut chunks: mpsc::Receiver<Packed>,
    ) -> Result<Ended, Error> {
        let (worker, mut next) = (&self.worker, None);
        // The splits in sequence up to this rank may commit.
        let mut turn = if self.is_ordered { i64::MIN } else { i64::MAX };
        loop {
            let first = match next.take() {
                None => chunks.recv().await,
                next => next,
            };
            let Some(mut first) = first else {
                return Ok(Ended::Drained);
            };
            let mut outputs = Vec::new();
            if !self.take_output(&mut first, &mut outputs).await? {
                return Ok(Ended::Drained);
            }
            if let Some(rank) = first.rank.filter(|&rank| rank > turn) {
                match self.wait_for_turn(rank).await? {
                    Some(reach) => turn = reach,
                    None => return Ok(Ended::Superseded),
                }
            }
            let Some(room) = self.wait_for_room().await else {
                return Ok(Ended::Drained);
            };
            let _for_the_commit = worker.cores.reserve_core();
            let (mut updates, most, mut goes_on) = (first.updates, worker.group(room), true);
            for _ in 1..most {
                let Ok(mut chunk) = chunks.try_recv() else {
                    break;
                };
                if chunk.rank.is_some_and(|rank| rank > turn) {
                    turn = self.reach().await?;
                }
                let is_ready = chunk
                    .output
                    .as_ref()
                    .is_none_or(|output| output.is_finished());
                if !is_ready || chunk.rank.is_some_and(|rank| rank > turn) {
                    next = Some(chunk);
                    break;
                }
                goes_on = self.take_output(&mut chunk, &mut outputs).await?;
                if !goes_on {
                    break;
                }
                updates.extend(chunk.updates);
            }

            let (fence, positions) = self.fence(updates)?;
            if !worker.commit(self.segment, &outputs, &fence).await? {
                return Ok(Ended::Superseded);
            }
            drop(outputs);
            let keeps_order = self.note(&fence);
            self.acknowledge(positions).await;
            if !keeps_order {
                return Ok(Ended::Superseded);
            } else if !goes_on {
                return Ok(Ended::Drained);
            }
        }
    }

    /// Returns `false` if a stop has abandoned the chunk, which none may then follow.
    async fn take_output(
        &self,
        chunk: &mut Packed,
        outputs: &mut Vec<Output>,
    ) -> Result<bool, Error> {
        let Some(task) = chunk.output.take() else {
            return Ok(true);
        };
        let output = task.await.map_err(|error| self.worker.lost(error))??;
        Ok(output.map(|output| outputs.push(output)).is_some())
    }

    /// The highest rank up to which every split in sequence has ended or is claimed here.
    async fn reach(&self) -> Result<i64, Error> {
        let context = &self.worker.context;
        let ranks = |(&id, split): (&i64, &ClaimedSplit)| Some((id, split.order?.rank));
        let (claimed, ranks): (Vec<_>, Vec<_>) =
            self.claimed.lock().iter().filter_map(ranks).unzip();
        let next = ask!(
            context,
            Read,
            splits().next_split(context.run, self.number, &claimed)
        )?;
        let last = ranks.into_iter().max().unwrap_or(i64::MIN);
        Ok(last.min(next.map_or(i64::MAX, |next| next - 1)))
    }

    /// Returns `None` if an earlier split is free, which this worker must then read first.
    async fn wait_for_turn(&self, rank: i64) -> Result<Option<i64>, Error> {
        let mut status = self.worker.monitor.current().await;
        loop {
            let reach = self.reach().await?;
            let free = status.sources[self.number as usize].next_in_sequence;
            if reach >= rank {
                return Ok(Some(reach));
            } else if free.is_some_and(|free| free < rank) {
                return Ok(None);
            }
            status = self.worker.monitor.after(&status).await;
        }
    }

    /// How many chunks the next commit may take. A stop does not wait for room on an edge, and
    /// overfills it if calls would otherwise be made again.
    async fn wait_for_room(&self) -> Option<usize> {
        let (worker, plan, segment) = (&self.worker, self.worker.plan(), self.segment);
        let most = match plan.segment(segment).next {
            Some(_) => ONTO_EDGE,
            None if plan.segment(segment).shuffles().next().is_some() => READ_AHEAD / 2,
            None => return Some(READ_AHEAD),
        };
        let mut status = worker.monitor.current().await;
        while worker.room_after(segment, &status) == 0 {
            let next = worker.monitor.after(&status);
            match worker.call.stopping.run_until_cancelled(next).await {
                Some(next) => status = next,
                None => return plan.makes_calls(segment).then_some(most),
            }
        }
        Some(worker.room_after(segment, &status).min(most))
    }

    /// One move for each split, to the last of its positions.
    fn fence(
        &self,
        updates: Vec<(Arc<SplitName>, SplitUpdate)>,
    ) -> Result<(Fence, Positions), Error> {
        let mut moves = BTreeMap::new();
        let mut positions = Positions::new();
        let mut releases = Vec::new();
        let claimed = self.claimed.lock().clone();
        for (split, update) in updates {
            match update {
                SplitUpdate::Release(release) => releases.push((split.row, release)),
                SplitUpdate::Move {
                    position,
                    records,
                    remaining,
                    fingerprint,
                    last,
                    idleness,
                } => {
                    let moved = moves.entry(split.row).or_insert_with(|| Move {
                        split: split.row,
                        version: claimed[&split.row].version,
                        position: String::new(),
                        fingerprint: None,
                        remaining: claimed[&split.row].remaining,
                        read: 0,
                        ended: false,
                        endless: false,
                        idle: false,
                        caught_up_at: None,
                    });
                    moved.read += records as u64;
                    moved.fingerprint = fingerprint.or(moved.fingerprint.take());
                    moved.remaining = moved.remaining.map(|before| remaining.unwrap_or(before));
                    moved.ended = last;
                    moved.endless |= idleness.is_endless;
                    (moved.idle, moved.caught_up_at) = (idleness.is_idle, idleness.caught_up_at);
                    positions.insert(split.row, (split, position));
                }
            }
        }
        let (mut progress, source) = (0, &self.source);
        for (id, moved) in &mut moves {
            moved.position = source.encode(&*positions[id].1).map_err(Error::Source)?;
            progress +=
                claimed[id].remaining.unwrap_or(0) as i64 - moved.remaining.unwrap_or(0) as i64;
        }
        let fence = Fence::Splits {
            moves: moves.into_values().collect(),
            version: Move::new_version(),
            releases,
            progress,
        };
        Ok((fence, positions))
    }

    /// Notes a commit. Returns `false` if it has left a split that later ones must follow.
    fn note(&self, fence: &Fence) -> bool {
        let Fence::Splits {
            moves,
            version,
            releases,
            ..
        } = fence
        else {
            return true;
        };
        let mut claimed = self.claimed.lock();
        for moved in moves {
            match claimed.get_mut(&moved.split) {
                Some(split) if !moved.ended => {
                    (split.version, split.remaining) = (*version, moved.remaining)
                }
                _ => drop(claimed.remove(&moved.split)),
            }
        }
        let left = releases
            .iter()
            .filter_map(|(split, _)| claimed.remove(split)?.order)
            .count();
        !self.is_ordered || left == 0
    }

    async fn acknowledge(&self, positions: Positions) {
        let source = &self.source;
        let calls =
            (positions.values()).map(|(split, at)| source.committed(split_id(&split.id), &**at));
        join_all(Vec::from_iter(calls)).await;
    }
}
