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
mod sharing;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use super::cores::cores;
use super::{Ended, Worker};
use crate::Error;
use crate::pipeline::outage::ask;

/// The chunks that are read ahead of the commits, and the most that one commit takes.
const READ_AHEAD: usize = 64;

/// The most chunks that one commit puts on an edge, where larger commits gain nothing.
const ONTO_EDGE: usize = 8;

struct Reader {
    worker: Arc<Worker>,
    /// Whether its commits wait for other workers' earlier splits.
    is_ordered: bool,
    /// The splits that it has claimed, by their rows, until it has committed their end or release.
    held: Mutex<BTreeMap<i64, Held>>,
    /// Whether one of them has begun to wait for more records.
    has_idled: Arc<AtomicBool>,
}

#[derive(Clone, Copy)]
struct Held {
    version: i64,
    remaining: Option<u64>,
    /// Its rank and the number of its claim, if it is in sequence.
    place: Option<(i64, u64)>,
}

pub(super) async fn read(worker: Arc<Worker>) -> Result<Ended, Error> {
    let (context, plan) = (&worker.context, worker.plan());
    let ahead = match (plan.makes_calls(0), plan.edge(1)) {
        (true, _) => plan.workers().min(READ_AHEAD),
        (false, Some(_)) => plan.workers().max(cores()).min(READ_AHEAD),
        (false, None) => READ_AHEAD,
    };
    loop {
        let reader = Arc::new(Reader {
            worker: worker.clone(),
            is_ordered: worker.plan().is_ordered(0),
            held: Mutex::default(),
            has_idled: Arc::default(),
        });
        let ((read, reads), (chunk, chunks)) = (mpsc::channel(1), mpsc::channel(ahead - 1));
        let mut tasks = JoinSet::new();
        tasks.spawn(reader.clone().read_in_sequence(read.clone()));
        tasks.spawn(reader.clone().read_side_by_side(read));
        tasks.spawn(reader.clone().pack(reads, chunk));
        tasks.spawn(reader.commit(chunks));
        // Only the commits end for a stop. The others end to start over, or not at all.
        let ended = tasks.join_next().await.expect("it has tasks");
        tasks.shutdown().await;
        match ended.map_err(|error| worker.lost(error))?? {
            Ended::Superseded if !worker.call.stopping.is_cancelled() => {}
            _ => return Ok(Ended::Drained),
        }
        ask!(context, Write, release_splits(context.run, worker.id))?;
        worker.monitor.touch();
    }
}
