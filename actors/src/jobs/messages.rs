//! What the actors say to each other.
//!
//! | Message | From | To | By |
//! | --- | --- | --- | --- |
//! | A token, `()` | Whoever has marked a queue or returned slots | fetcher | Edge |
//! | [`Insert`] | The application | fetcher | Edge |
//! | [`Claimed`] | fetcher | executor | Edge |
//! | [`Finished`] | executor | completer | Edge |
//! | [`Event`](crate::Event), [`QueueEvent`](crate::QueueEvent) | completer, watcher | publisher | Edge |
//! | [`Recall`] | watcher | fetcher | Mailbox |
//! | [`Hints`] | The application, notifier | watcher | Signal |
//!
//! A message owns the slots and attempts that it carries, so one that is lost gives them back.

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use braidway_store::{Inserted, NewJob, Settlement};
use tokio::sync::{Notify, oneshot};
use tokio_util::sync::CancellationToken;

use super::attempts::Attempt;
use super::health::Epoch;
use super::queue::{Queue, Slots};
use crate::Error;

/// A job that the fetcher may insert, already claimed. Dropping it declines.
pub(super) struct Insert {
    pub(super) job: NewJob,
    /// Set, and not sent, since waking the inserter would take a core from the database.
    accepted: Arc<AtomicBool>,
    answer: oneshot::Sender<Answer>,
}

/// `None` if nothing was inserted.
type Answer = Result<Option<Inserted>, Error>;

impl Insert {
    /// The request, and its answer.
    pub(super) fn new(job: NewJob) -> (Self, impl Future<Output = Answer>) {
        let (accepted, (answer, answered)) =
            (Arc::<AtomicBool>::default(), oneshot::channel::<Answer>());
        let request = Self {
            job,
            accepted: accepted.clone(),
            answer,
        };
        let answer = async move {
            match answered.await {
                Err(_) if accepted.load(SeqCst) => {
                    Err(io::Error::other("the fetcher ended during an insert").into())
                }
                Err(_) => Ok(None),
                // The usual insert gives the usual error.
                Ok(Err(error)) if !error.is_transient() => Ok(None),
                Ok(answer) => answer,
            }
        };
        (request, answer)
    }

    /// Gives the way to answer, unless the inserter has gone.
    pub(super) fn accept(self) -> Option<(NewJob, oneshot::Sender<Answer>)> {
        self.accepted.store(true, SeqCst);
        (!self.answer.is_closed()).then_some((self.job, self.answer))
    }
}

/// The terms on which some jobs were asked for.
pub(super) struct Claim {
    pub(super) queue: Arc<Queue>,
    /// The jobs start only while it lasts.
    pub(super) epoch: Epoch,
    /// Whether some of the jobs may find no worker free.
    pub(super) ahead: bool,
    /// Gives back the jobs that were claimed ahead and have not started. The queue's claims share it
    /// until it fires. Whoever fires it wakes the queue, and the fetcher then makes another.
    pub(super) recall: CancellationToken,
}

/// The jobs of one claim.
pub(super) struct Claimed {
    pub(super) claim: Claim,
    pub(super) attempts: Vec<Attempt>,
    /// One for each.
    pub(super) slots: Slots,
}

/// The result of an attempt, which is under way until that is stored.
pub(super) struct Finished {
    pub(super) settlement: Settlement,
    pub(super) attempt: Attempt,
    pub(super) ended: Instant,
    /// Kept by a job that is given back, so that the next claim finds the job.
    pub(super) _slot: Option<Slots>,
}

impl Finished {
    pub(super) fn ran(&self) -> Duration {
        self.ended - self.attempt.since
    }
}

/// Fires the [recall](Claim::recall) of a queue's claims, those in flight included.
pub(super) struct Recall(pub(super) Arc<Queue>);

impl actix::Message for Recall {
    type Result = ();
}

/// Reasons to read rows now. However many come during a read, one more read follows.
#[derive(Debug, Default)]
pub(super) struct Hints {
    pub(super) cancels: Notify,
    pub(super) queues: Notify,
}
