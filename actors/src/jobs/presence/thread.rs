//! The liveness thread of a presence.
//!
//! It registers the process, runs each execution, outlives it, and unregisters. So no job is ever
//! claimed by a process that nobody would recover.

use futures_util::FutureExt;
use tokio::sync::{mpsc, watch};
use tokio_util::sync::CancellationToken;

use super::liveness::Liveness;
use super::{Phase, Request, Resources, Work};
use crate::Error;
use crate::jobs::threads::contain;

/// The thread's life, until `requests` closes with the last handle, or liveness fails.
pub(super) async fn live(
    resources: Resources,
    unwanted: CancellationToken,
    mut requests: mpsc::Receiver<Request>,
    phase: watch::Sender<Phase>,
) -> Result<(), Error> {
    // An execution that ends the presence has not ended until the process is unregistered.
    let mut last = None;
    let registered = async {
        let mut liveness = Liveness::enter(&resources, &unwanted).await?;
        phase.send_replace(Phase::Present);
        let lived = loop {
            let request = match keep_alive(&mut liveness, requests.recv(), &phase).await {
                Ok(Some(request)) => request,
                ended => break ended.map(drop),
            };
            let (lived, ran) = execute(&mut liveness, request.work, &phase).await;
            if request.presence.release() || lived.is_err() {
                last = Some((request.reservation, lived.clone().and(ran)));
                break lived;
            }
            let withdrawn = contain("liveness", liveness.withdraw()).await;
            request.reservation.end(ran.and(withdrawn));
        };
        requests.close();
        Ok::<_, Error>((lived, contain("liveness", liveness.leave()).await))
    };
    let (lived, left) = resources.database.serve(registered).await?;
    if let Some((reservation, ran)) = last {
        reservation.end(ran.and(left.clone()));
    }
    while let Some(late) = requests.recv().await {
        late.reservation.end(lived.clone());
    }
    lived.and(left)
}

/// Watches until `done`, and tells the handles of a failure.
async fn keep_alive<T>(
    liveness: &mut Liveness,
    done: impl Future<Output = T>,
    phase: &watch::Sender<Phase>,
) -> Result<T, Error> {
    let watched = contain("liveness", liveness.watch(done)).await;
    watched.inspect_err(|error| drop(phase.send_replace(Phase::Failed(error.clone()))))
}

/// Runs an execution to its end. Gives the result of liveness meanwhile, and its own.
async fn execute(
    liveness: &mut Liveness,
    Work {
        queues,
        cancel,
        run,
    }: Work,
    phase: &watch::Sender<Phase>,
) -> (Result<(), Error>, Result<(), Error>) {
    if let Err(error) = contain("liveness", liveness.prepare(queues)).await {
        return (Ok(()), Err(error));
    }
    // Beside liveness, and not as its `done`, which is polled only between rounds.
    let ended = CancellationToken::new();
    let running = run().inspect(|_| ended.cancel());
    let watching = keep_alive(liveness, ended.cancelled(), phase).inspect(|_| cancel.cancel());
    let (ran, lived) = tokio::join!(running, watching);
    (lived, ran)
}
