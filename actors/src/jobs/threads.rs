//! The two threads of an execution.
//!
//! The liveness thread registers the process, starts the actors' thread, outlives it, and
//! unregisters. So no job is ever claimed by a process that nobody would recover.

use std::io;
use std::time::Duration;

use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use super::error::contain;
use super::health::Vitals;
use super::leader::Election;
use super::liveness::Liveness;
use super::wiring::{Surroundings, Wiring};
use crate::Error;
use crate::supervisor::system;

/// The life of the liveness thread. It sends on `entered` once both threads run.
pub(super) async fn live(
    wiring: Wiring,
    around: Surroundings,
    lease: Duration,
    vitals: Vitals,
    election: Option<Election>,
    entered: oneshot::Sender<()>,
) -> Result<(), Error> {
    let (process, wakes) = (around.process.clone(), wiring.wakes.clone());
    let mut liveness = Liveness::enter(&around.gate, process, lease, wakes, vitals).await?;
    let (stop, cancel) = (around.stop.clone(), around.cancel.clone());

    let drained = CancellationToken::new();
    let on_exit = drained.clone().drop_guard();
    let (end, ended) = oneshot::channel();
    let report = move |ended| {
        let _ = end.send(ended);
        drop(on_exit);
    };
    let spawned = spawn("actors", move || wiring.run(around), report);
    let ran = async {
        spawned?;
        let _ = entered.send(());
        let watching = async {
            let watched = contain("liveness", liveness.watch(&drained)).await;
            stop.cancel();
            cancel.cancel();
            watched
        };
        let standing = async {
            match election {
                Some(election) => {
                    let stood = contain("leadership", election.run(&stop)).await;
                    stood.inspect_err(|_| stop.cancel())
                }
                None => Ok(()),
            }
        };
        let (watched, stood) = tokio::join!(watching, standing);
        let ended = ended.await.unwrap_or_else(|_| Err(vanished()));
        watched.and(stood).and(ended)
    };
    ran.await.and(contain("liveness", liveness.leave()).await)
}

/// Runs a part of the engine on a new thread, in an actix system of its own, and reports its end.
pub(super) fn spawn<F: Future<Output = Result<(), Error>>>(
    part: &'static str,
    main: impl FnOnce() -> F + Send + 'static,
    report: impl FnOnce(Result<(), Error>) + Send + 'static,
) -> io::Result<()> {
    let thread = std::thread::Builder::new().name(format!("braidway-{part}"));
    thread.spawn(move || match system() {
        Ok(system) => report(system.block_on(contain(part, main()))),
        Err(error) => report(Err(error.into())),
    })?;
    Ok(())
}

pub(super) fn vanished() -> Error {
    io::Error::other("a thread ended without a result").into()
}
