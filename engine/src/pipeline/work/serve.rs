//! A call to `serve`: it works on each running run of its pipeline, as they appear.

use std::collections::HashSet;
use std::sync::Arc;

use braidway_store::{RunId, RunRow, WorkerId};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::Call;
use super::opening::reshape;
use super::supervise::Supervisor;
use crate::Error;
use crate::pipeline::CutOff;
use crate::pipeline::outage::ask;
use crate::pipeline::stop::Stop;

pub(in crate::pipeline) async fn serve(
    call: Arc<Call>,
    mut stop: Stop<'_>,
) -> Result<Vec<CutOff>, Error> {
    let started = Instant::now();
    let execution = call.engine.pipelines();
    let over = CancellationToken::new();
    let mut running = execution.running_runs(&call.plan.name);
    let (mut helping, mut served) = (FuturesUnordered::new(), HashSet::new());
    let follow = async {
        while !(call.stopping.is_cancelled() && helping.is_empty()) {
            tokio::select! {
                Some((run, helped)) = helping.next() => {
                    served.remove(&run);
                    helped?;
                }
                () = call.stopping.cancelled(), if helping.is_empty() => {}
                Ok(()) = running.changed(), if !call.stopping.is_cancelled() => {
                    let runs = running.borrow_and_update().clone();
                    for run in runs.into_iter().filter(|&run| served.insert(run)) {
                        helping.push(help(&call, run, started, &over).map(move |helped| (run, helped)));
                    }
                }
            }
        }
        Ok(Vec::new())
    };
    let ended = tokio::select! {
        biased;
        cut_off = stop.cut_off(&call.stopping, &call.in_flight) => Ok(cut_off),
        ended = follow => ended,
    };
    over.cancel();
    helping.count().await;
    ended
}

/// An error of the run is left with the run. One of this process is returned.
async fn help(
    call: &Arc<Call>,
    id: RunId,
    started: Instant,
    over: &CancellationToken,
) -> Result<(), Error> {
    let mut supervisor = None;
    let work = async {
        let run = ask!(call.engine, Read, runs().run(id))?;
        let Some(run) = run.filter(|run| is_ours(call, run, started)) else {
            return Ok(());
        };
        let run = reshape(call, run).await?;
        let new = Supervisor::new(call.clone(), WorkerId::random(), &run, None).await?;
        supervisor.insert(new).work(|_| {}).await
    };
    let failure = over.run_until_cancelled(work).await.and_then(Result::err);
    if let Some(supervisor) = supervisor {
        supervisor.end(failure.as_ref()).await;
    }
    match failure {
        Some(error @ (Error::Execution(_) | Error::Database(_))) => return Err(error),
        Some(error) => {
            tracing::warn!(run = %id, %error, "this process has stopped working on a run")
        }
        None => {}
    }
    Ok(())
}

/// Whether a run has the call's shape, or got another before the call started.
fn is_ours(call: &Call, run: &RunRow, started: Instant) -> bool {
    let age = run.seen_at.duration_since(run.opened_at).unsigned_abs();
    call.plan.parts == run.terms.shape || age > started.elapsed()
}
