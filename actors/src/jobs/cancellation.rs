//! Asking an attempt to end, and ending it if it will not.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

/// How long an attempt has to end once it has been asked to.
const GRACE: Duration = Duration::from_secs(10);

/// Why an attempt was asked to end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    /// It has run for this long, which is its limit.
    Timeout(Duration),
    /// Somebody cancelled the job.
    Remote,
    /// The execution is stopping, and will not wait.
    Shutdown,
}

/// The request that one attempt end early. Clones share it.
#[derive(Clone, Debug, Default)]
pub struct Cancellation(Arc<Request>);

#[derive(Debug, Default)]
struct Request {
    /// Set before the token fires.
    reason: Mutex<Option<Reason>>,
    token: CancellationToken,
    excused: Mutex<Excused>,
}

/// The time that does not count towards the attempt's limit.
#[derive(Debug, Default)]
struct Excused {
    past: Duration,
    /// How many [`Excuse`]s there are, and since when there has been any.
    current: Option<(usize, Instant)>,
}

struct Excuse<'a>(&'a Mutex<Excused>);

impl Drop for Excuse<'_> {
    fn drop(&mut self) {
        let mut excused = self.0.lock();
        match excused.current.take() {
            Some((1, since)) => excused.past += since.elapsed(),
            more => excused.current = more.map(|(count, since)| (count - 1, since)),
        }
    }
}

impl Cancellation {
    /// The first reason stands, unless the job itself is then cancelled.
    pub(crate) fn request(&self, reason: Reason) {
        let mut standing = self.0.reason.lock();
        if standing.is_none() || reason == Reason::Remote {
            *standing = Some(reason);
        }
        drop(standing);
        self.0.token.cancel();
    }

    /// Why the attempt has been asked to end, if it has.
    pub fn reason(&self) -> Option<Reason> {
        *self.0.reason.lock()
    }

    /// Fires when the attempt is asked to end.
    pub fn token(&self) -> &CancellationToken {
        &self.0.token
    }

    /// Waits until the attempt is asked to end. It is cancel safe.
    pub async fn requested(&self) -> Reason {
        self.0.token.cancelled().await;
        self.reason().unwrap_or(Reason::Shutdown)
    }

    /// Stops the clock of the attempt's [limit](Self::limit), until what this returns is dropped.
    pub fn excuse(&self) -> impl Send {
        let mut excused = self.0.excused.lock();
        excused.current.get_or_insert((0, Instant::now())).0 += 1;
        Excuse(&self.0.excused)
    }

    async fn use_up(&self, limit: Duration) {
        let (began, mut left) = (Instant::now(), limit);
        while !left.is_zero() {
            sleep(left).await;
            let Excused { past, current } = *self.0.excused.lock();
            let excused = past + current.map_or(Duration::ZERO, |(_, since)| since.elapsed());
            left = limit.saturating_sub(began.elapsed().saturating_sub(excused));
        }
    }

    /// Runs `work` to its end, and asks the attempt to end if that takes longer than `limit`.
    pub async fn limit<T>(&self, limit: Option<Duration>, work: impl Future<Output = T>) -> T {
        let Some(limit) = limit else {
            return work.await;
        };
        let mut work = pin!(work);
        tokio::select! {
            biased;
            value = &mut work => return value,
            () = self.use_up(limit) => self.request(Reason::Timeout(limit)),
        }
        work.await
    }

    /// Runs `work`, but drops it 10 s after the attempt is asked to end, and then says why.
    pub async fn enforce<T>(&self, work: impl Future<Output = T>) -> Result<T, String> {
        let mut work = pin!(work);
        let reason = tokio::select! {
            biased;
            value = &mut work => return Ok(value),
            reason = self.requested() => reason,
        };
        timeout(GRACE, work).await.map_err(|_| match reason {
            Reason::Timeout(limit) => {
                format!("timed out after {limit:?}, and was dropped {GRACE:?} later")
            }
            Reason::Remote | Reason::Shutdown => {
                format!("did not end within {GRACE:?} of being asked to")
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn excused_time_does_not_count_towards_the_limit() {
        let (cancel, began, minute) = (Cancellation::default(), Instant::now(), 6 * GRACE);
        let work = async {
            for _ in 0..3 {
                let _both = [cancel.excuse(), cancel.excuse()];
                sleep(minute).await;
            }
            cancel.requested().await
        };
        let reason = cancel.limit(Some(minute), work).await;
        assert_eq!(reason, Reason::Timeout(minute));
        assert_eq!(began.elapsed(), 4 * minute);
    }
}
