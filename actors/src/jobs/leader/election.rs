//! Bidding for the lead, keeping it and giving it up.

use std::time::Duration;

use braidway_store::{Notification, Term};
use tokio::sync::broadcast::Receiver;
use tokio::sync::broadcast::error::RecvError;
use tokio::time::{Instant, sleep, timeout_at};
use tokio_util::sync::CancellationToken;

use super::{Candidate, term};
use crate::Error;
use crate::jobs::database::Database;

/// How much longer than the elect interval a lease lasts.
const GRACE: Duration = Duration::from_secs(10);

/// How long before its lease ends a leader stops trusting it.
const MARGIN: Duration = Duration::from_secs(1);

/// Short enough that a renewal can hang, and another still succeed within [`GRACE`].
const DEADLINE: Duration = Duration::from_secs(5);

/// How soon a failed renewal is tried again.
const RETRY: Duration = Duration::from_millis(500);

/// The longest that a follower waits to bid after a resignation, so that they do not all collide.
const SCATTER: Duration = Duration::from_millis(50);

/// One candidate's part in the election. A call that fails says so in its evidence.
pub(crate) struct Election {
    database: Database,
    interval: Duration,
    candidate: Candidate,
}

impl Election {
    /// Takes part until `stop`, and resigns if it leads then.
    pub(crate) async fn run(
        candidate: Candidate,
        news: Receiver<Notification>,
        stop: &CancellationToken,
    ) -> Result<(), Error> {
        let election = Self {
            database: candidate.database.sibling("election", 1, DEADLINE)?,
            interval: candidate.candidacy.elect_interval,
            candidate,
        };
        election.database.serve(election.stand(news, stop)).await
    }

    async fn stand(
        &self,
        mut news: Receiver<Notification>,
        stop: &CancellationToken,
    ) -> Result<(), Error> {
        let interval = self.interval;
        while !stop.is_cancelled() {
            // What was asked of an earlier leader is not asked of the next.
            news = news.resubscribe();
            let asked = Instant::now();
            let jitter = (interval / 5).mul_f64(fastrand::f64());
            let pause = sleep(interval + jitter);
            match self.bid().await {
                Some(term) => {
                    self.lead(term, asked, &mut news, stop).await?;
                    // Longer than a follower waits, so that one of them takes over.
                    stop.run_until_cancelled(sleep(interval.mul_f64(1.25)))
                        .await;
                }
                None => tokio::select! {
                    () = stop.cancelled() => {}
                    () = pause => {}
                    () = hear(&mut news, |news| matches!(news, Notification::Resigned { .. })) => {
                        sleep(SCATTER.mul_f64(fastrand::f64())).await;
                    }
                },
            }
        }
        Ok(())
    }

    async fn lead(
        &self,
        term: Term,
        asked: Instant,
        news: &mut Receiver<Notification>,
        stop: &CancellationToken,
    ) -> Result<(), Error> {
        tracing::info!(engine = self.candidate.engine_id, "became the leader");
        let ended = CancellationToken::new();
        let keeping = async {
            tokio::select! {
                () = stop.cancelled() => {}
                () = ended.cancelled() => {}
                () = hear(news, |news| *news == Notification::RequestResign) => {}
                () = self.keep(&term, asked) => {}
            }
            ended.cancel();
            self.resign(term).await;
        };
        let serving = async {
            let served = term::serve(&self.candidate, &ended).await;
            served.inspect_err(|_| ended.cancel())
        };
        let ((), served) = tokio::join!(keeping, serving);
        tracing::info!(engine = self.candidate.engine_id, "is no longer the leader");
        served
    }

    async fn bid(&self) -> Option<Term> {
        let (id, lease) = (self.candidate.engine_id.clone(), self.interval + GRACE);
        let bid = self.database.write("leader.bid", async move |session| {
            session.maintenance().bid(&id, lease).await
        });
        bid.await.ok().flatten()
    }

    /// Renews `term`, and returns once it is lost or can no longer be trusted. Trust runs from when
    /// the last successful call was `asked`, since the database started the lease after that.
    async fn keep(&self, term: &Term, mut asked: Instant) {
        let lease = self.interval + GRACE;
        let mut pause = self.interval;
        loop {
            let term = term.clone();
            let renewal = async {
                sleep(pause).await;
                let renew = self.database.write("leader.renew", async move |session| {
                    session.maintenance().prolong(&term, lease).await
                });
                (Instant::now(), renew.await)
            };
            match timeout_at(asked + lease - MARGIN, renewal).await {
                Ok((at, Ok(true))) => (asked, pause) = (at, self.interval),
                Ok((_, Err(_))) => pause = RETRY,
                Ok((_, Ok(false))) | Err(_) => return,
            }
        }
    }

    /// If this fails, the lease runs out by itself.
    async fn resign(&self, term: Term) {
        let resign = self.database.write("leader.resign", async move |session| {
            session.maintenance().resign(&term).await
        });
        let _ = resign.await;
    }
}

/// Waits for a notification that is `wanted`.
async fn hear(news: &mut Receiver<Notification>, wanted: fn(&Notification) -> bool) {
    loop {
        match news.recv().await {
            Ok(notification) if wanted(&notification) => return,
            Ok(_) | Err(RecvError::Lagged(_)) => {}
            Err(RecvError::Closed) => std::future::pending().await,
        }
    }
}
