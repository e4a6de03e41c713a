//! Inserting a job that is already claimed, which saves a commit before its worker starts.
//!
//! The fetcher does it, so that it is a claim like any other: no sweep runs meanwhile, and one of
//! unknown outcome is followed by a sweep.

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use braidway_store::{Due, Inserted, JobState, NewJob};
use tokio::sync::oneshot;

use crate::{Error, Wakes};

/// A job that the fetcher may insert. Dropping it declines.
pub(crate) struct Offer {
    pub(crate) job: NewJob,
    /// Set, and not sent, since waking the inserter would take a core from the database.
    accepted: Arc<AtomicBool>,
    answer: oneshot::Sender<Answer>,
}

/// `None` if nothing was inserted.
pub(crate) type Answer = Result<Option<Inserted>, Error>;

impl Offer {
    /// Gives the way to answer, unless the inserter has gone.
    pub(crate) fn accept(self) -> Option<(NewJob, oneshot::Sender<Answer>)> {
        self.accepted.store(true, SeqCst);
        (!self.answer.is_closed()).then_some((self.job, self.answer))
    }
}

impl Wakes {
    /// Inserts a job and starts it in this execution, if its queue is idle. `None` says that nothing
    /// was inserted.
    ///
    /// # Cancel safety
    ///
    /// If the future is dropped, or gives an error, the job may or may not have been inserted.
    pub async fn offer(&self, job: &NewJob) -> Result<Option<Inserted>, Error> {
        let plain =
            job.state == JobState::Available && job.due == Due::Now && job.unique_key.is_none();
        let idle = self.get(&job.queue).is_some_and(|queue| {
            queue.is_idle()
                && queue.settings.limits.is_empty()
                && queue.settings.kinds.contains(&job.kind)
        });
        if !(plain && idle) {
            return Ok(None);
        }
        let (accepted, (answer, answered)) = (Arc::<AtomicBool>::default(), oneshot::channel());
        drop(self.offers.try_send(Offer {
            job: job.clone(),
            accepted: accepted.clone(),
            answer,
        }));
        match answered.await {
            Err(_) if accepted.load(SeqCst) => {
                Err(io::Error::other("the fetcher ended during an insert").into())
            }
            Err(_) => Ok(None),
            // The usual insert gives the usual error.
            Ok(Err(error)) if !error.is_transient() => Ok(None),
            Ok(answer) => answer,
        }
    }
}
