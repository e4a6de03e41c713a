//! Bidding for the lead, keeping it and giving it up.

use std::time::Duration;

use braidway_store::{Access, Notification, Term};
use tokio::sync::broadcast::Receiver;
use tokio::sync::broadcast::error::RecvError;
use tokio::time::{Instant, sleep, timeout_at};
use tokio_util::sync::CancellationToken;

use super::Office;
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

pub(crate) struct Election {
    pub(crate) office: Office,
    pub(crate) engine_id: String,
    pub(crate) news: Receiver<Notification>,
}

/// The calls of the election. A failure is in their evidence.
struct Ballot {
    database: Database,
    interval: Duration,
}

impl Election {
    /// Takes part until `stop`, and resigns if it leads then.
    pub(crate) async fn run(mut self, stop: &CancellationToken) -> Result<(), Error> {
        let (database, closer) = self.office.gate.open("election", 1, DEADLINE)?;
        let interval = self.office.candidacy.elect_interval;
        let ballot = Ballot { database, interval };
        let stood = loop {
            if stop.is_cancelled() {
                break Ok(());
            }
            // What was asked of an earlier leader is not asked of the next.
            self.news = self.news.resubscribe();
            let asked = Instant::now();
            let jitter = (interval / 5).mul_f64(fastrand::f64());
            let pause = sleep(interval + jitter);
            match ballot.bid(&self.engine_id).await {
                Some(term) => {
                    if let Err(error) = self.lead(&ballot, term, asked, stop).await {
                        break Err(error);
                    }
                    // Longer than a follower waits, so that one of them takes over.
                    stop.run_until_cancelled(sleep(interval.mul_f64(1.25)))
                        .await;
                }
                None => tokio::select! {
                    () = stop.cancelled() => {}
                    () = pause => {}
                    () = hear(&mut self.news, |news| matches!(news, Notification::Resigned { .. })) => {
                        sleep(SCATTER.mul_f64(fastrand::f64())).await;
                    }
                },
            }
        };
        closer.close().await;
        stood
    }

    async fn lead(
        &mut self,
        ballot: &Ballot,
        term: Term,
        asked: Instant,
        stop: &CancellationToken,
    ) -> Result<(), Error> {
        tracing::info!(engine = self.engine_id, "became the leader");
        let ended = CancellationToken::new();
        let holding = async {
            tokio::select! {
                () = stop.cancelled() => {}
                () = ended.cancelled() => {}
                () = hear(&mut self.news, |news| *news == Notification::RequestResign) => {}
                () = ballot.keep(&term, asked) => {}
            }
            ended.cancel();
            ballot.resign(term).await;
        };
        let serving = async {
            let served = self.office.serve(&ended).await;
            served.inspect_err(|_| ended.cancel())
        };
        let ((), served) = tokio::join!(holding, serving);
        tracing::info!(engine = self.engine_id, "is no longer the leader");
        served
    }
}

impl Ballot {
    async fn bid(&self, engine_id: &str) -> Option<Term> {
        let (id, lease) = (engine_id.to_owned(), self.interval + GRACE);
        let bid = self
            .database
            .call("leader.bid", Access::Write, async move |session| {
                session.bid(&id, lease).await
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
                let renew =
                    self.database
                        .call("leader.renew", Access::Write, async move |session| {
                            session.prolong(&term, lease).await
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
        let resign = self
            .database
            .call("leader.resign", Access::Write, async move |session| {
                session.resign(&term).await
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
