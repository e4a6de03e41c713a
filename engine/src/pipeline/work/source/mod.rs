//! The task that reads a run's splits, and commits what the first segment makes of them.
//!
//! ```text
//! splits in sequence ─┐
//!                     ├─▶ reads ─▶ packed into chunks ─▶ stages, side by side ─▶ commits, in order
//! the other splits ───┘
//! ```
//!
//! All that happens to a split travels that way, its release too. So its position never passes a
//! record that is not accounted for. If a split turns out to be another's, all starts over from the
//! stored positions.

mod claiming;
mod committing;
mod packing;
mod reader;
mod sharing;

use std::sync::Arc;

use tokio::sync::mpsc;
use tokio::task::JoinSet;

use self::reader::{READ_AHEAD, Reader};
use super::cores::cores;
use super::worker::{Ended, Worker};
use crate::Error;
use crate::pipeline::outage::ask;
use crate::pipeline::read::AnySource;

pub(super) async fn read(
    worker: Arc<Worker>,
    segment: u32,
    source: Arc<dyn AnySource>,
) -> Result<Ended, Error> {
    let (context, plan) = (&worker.context, worker.plan());
    let ahead = match (plan.makes_calls(segment), plan.segment(segment).next) {
        (true, _) => plan.workers().min(READ_AHEAD),
        (false, Some(_)) => plan.workers().max(cores()).min(READ_AHEAD),
        (false, None) => READ_AHEAD,
    };
    loop {
        let reader = Reader::new(worker.clone(), segment, source.clone());
        let ((read, reads), (chunk, chunks)) = (mpsc::channel(1), mpsc::channel(ahead - 1));
        let mut tasks = JoinSet::new();
        tasks.spawn(reader.clone().read_in_sequence(read.clone()));
        tasks.spawn(reader.clone().read_side_by_side(read));
        tasks.spawn(reader.clone().pack(reads, chunk));
        tasks.spawn(reader.clone().commit(chunks));
        // Only the commits end for a stop. The others end to start over, or not at all.
        let ended = tasks.join_next().await.expect("it has tasks");
        tasks.shutdown().await;
        let ended = ended.map_err(|error| worker.lost(error))??;
        let goes_on = matches!(ended, Ended::Superseded) && !worker.call.stopping.is_cancelled();
        // While the edges drain, other workers' commits may wait for these splits.
        if goes_on || (plan.segments.len() > 1 && !reader.claimed.lock().is_empty()) {
            ask!(
                context,
                Write,
                splits().release_splits(context.run, reader.number, worker.id)
            )?;
            worker.monitor.touch();
        }
        if !goes_on {
            return Ok(Ended::Drained);
        }
    }
}
