//! The liveness thread of a presence, and the actors' thread of an execution.
//!
//! The liveness thread registers the process, starts the actors' thread of each execution, outlives
//! it, and unregisters. So no job is ever claimed by a process that nobody would recover.

use std::io;

use futures_util::FutureExt;
use tokio::sync::{OwnedSemaphorePermit, mpsc, oneshot, watch};
use tokio_util::sync::CancellationToken;

use super::error::contain;
use super::leader::Election;
use super::liveness::Liveness;
use super::presence::Phase;
use super::wiring::{Surroundings, Wiring};
use crate::supervisor::system;
use crate::{Error, Presence};

/// An execution, as it is handed to the liveness thread.
pub(super) struct Start {
    pub(super) presence: Presence,
    pub(super) parts: Parts,
    pub(super) end: End,
}

/// What an execution runs.
pub(super) struct Parts {
    pub(super) wiring: Wiring,
    pub(super) around: Surroundings,
    pub(super) election: Option<Election>,
    /// Told once the actors' thread runs.
    pub(super) entered: oneshot::Sender<()>,
}

/// The duty to report how an execution ended.
pub(super) struct End {
    pub(super) seat: OwnedSemaphorePermit,
    pub(super) ended: watch::Sender<Option<Result<(), Error>>>,
}

impl End {
    fn report(self, result: Result<(), Error>) {
        // First, so that whoever hears of the end can start again.
        drop(self.seat);
        self.ended.send_replace(Some(result));
    }
}

/// The life of the liveness thread, until `starts` closes with the last handle, or liveness fails.
pub(super) async fn live(
    mut liveness: Liveness,
    mut starts: mpsc::Receiver<Start>,
    phase: &watch::Sender<Phase>,
) -> Result<(), Error> {
    phase.send_replace(Phase::Present);
    // An execution that ends the presence has not ended until the process is unregistered.
    let mut last = None;
    let lived = loop {
        let start = match keep_alive(&mut liveness, starts.recv(), phase).await {
            Ok(Some(start)) => start,
            ended => break ended.map(drop),
        };
        let (lived, ran) = execute(&mut liveness, start.parts, phase).await;
        if start.presence.release() || lived.is_err() {
            last = Some((start.end, lived.clone().and(ran)));
            break lived;
        }
        let withdrawn = contain("liveness", liveness.withdraw()).await;
        start.end.report(ran.and(withdrawn));
    };
    starts.close();
    let left = contain("liveness", liveness.leave()).await;
    if let Some((end, ran)) = last {
        end.report(ran.and(left.clone()));
    }
    while let Some(late) = starts.recv().await {
        late.end.report(lived.clone());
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

/// Runs an execution until it has drained. Gives the result of liveness meanwhile, and its own.
async fn execute(
    liveness: &mut Liveness,
    parts: Parts,
    phase: &watch::Sender<Phase>,
) -> (Result<(), Error>, Result<(), Error>) {
    let (wiring, around) = (parts.wiring, parts.around);
    if let Err(error) = contain("liveness", liveness.prepare(wiring.wakes.clone())).await {
        return (Ok(()), Err(error));
    }
    let (stop, cancel) = (around.stop.clone(), around.cancel.clone());

    let drained = CancellationToken::new();
    let on_exit = drained.clone().drop_guard();
    let (end, ended) = oneshot::channel();
    let report = move |ended| {
        let _ = end.send(ended);
        drop(on_exit);
    };
    if let Err(error) = spawn("actors", move || wiring.run(around), report) {
        return (Ok(()), Err(error.into()));
    }
    let _ = parts.entered.send(());
    let standing = async {
        match parts.election {
            Some(election) => {
                let stood = contain("leadership", election.run(&stop)).await;
                stood.inspect_err(|_| stop.cancel())
            }
            None => Ok(()),
        }
    };
    // The lease is kept while a leader resigns, since the presence may outlast the execution.
    let resigned = CancellationToken::new();
    let standing = standing.inspect(|_| resigned.cancel());
    let done = async {
        drained.cancelled().await;
        stop.cancel();
        cancel.cancel();
        resigned.cancelled().await;
    };
    let watching = keep_alive(liveness, done, phase).inspect(|_| {
        stop.cancel();
        cancel.cancel();
    });
    let (watched, stood) = tokio::join!(watching, standing);
    let ended = ended.await.unwrap_or_else(|_| Err(vanished()));
    (watched, stood.and(ended))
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
