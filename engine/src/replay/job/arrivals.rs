//! Coming to sleeps and to waits for signals, many in one transaction.
//!
//! Each caller joins a list, and whoever gets to write next serves all that are on it. Waits whose
//! time is up end there and then. If that writer is dropped, the others join the list again.

use std::collections::HashMap;
use std::mem::take;
use std::time::Duration;

use braidway_store::{NewWait, RecordOwner, Session, WaitProgress};
use parking_lot::Mutex;
use tokio::sync::oneshot::{self, error::TryRecvError};
use tokio::time::{Instant, sleep};

use super::store::JobStore;
use crate::BoxError;
use crate::replay::{Error, Record};

/// The longest wait that keeps its worker. It is about what a suspension and a wake take.
const SHORT: Duration = Duration::from_millis(100);

/// How long after its first step an attempt may still stay in memory for a wait.
const LINGERING: Duration = Duration::from_secs(5);

pub(crate) struct Arrivals {
    list: Mutex<Vec<(Arrival, Reply)>>,
    linger_until: Instant,
}

type Reply = oneshot::Sender<Result<Answer, Error>>;

/// A wait that its timeout can end.
#[derive(Clone)]
pub(crate) struct Arrival {
    pub(crate) kind: &'static str,
    pub(crate) limit: Duration,
    /// The step and signal of each of its rows. The first is the wait's own.
    pub(crate) rows: Vec<(String, Option<String>)>,
    /// What to record if its time is up.
    pub(crate) lapse: Record,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Answer {
    /// Nothing has happened, and it has this long left.
    Open(Duration),
    /// Its time was up, and that is recorded.
    Lapsed,
    /// It needs a look of its own, since it has a signal or something is amiss.
    Unclear,
}

impl Arrival {
    fn step(&self) -> &str {
        &self.rows[0].0
    }

    fn waits(&self) -> impl Iterator<Item = NewWait<'_>> {
        self.rows.iter().map(|(step, signal)| NewWait {
            step,
            kind: self.kind,
            signal: signal.as_deref(),
            limit: self.limit,
        })
    }

    fn answer(&self, prospects: &HashMap<String, WaitProgress>) -> Answer {
        let calm = |prospect: &WaitProgress| prospect.kind == self.kind && !prospect.signalled;
        if !self
            .rows
            .iter()
            .all(|(step, _)| prospects.get(step).is_some_and(calm))
        {
            return Answer::Unclear;
        }
        match prospects[self.step()].left {
            Duration::ZERO => Answer::Lapsed,
            left => Answer::Open(left),
        }
    }
}

impl Arrivals {
    /// Waits in memory may take a tenth of the attempt's `timeout`, so that they cause none.
    pub(super) fn new(timeout: Option<Duration>) -> Self {
        let allowance = timeout.map_or(LINGERING, |timeout| LINGERING.min(timeout / 10));
        Self {
            list: Mutex::default(),
            linger_until: Instant::now() + allowance,
        }
    }

    /// Begins a wait or finds it begun, and sits it out if it has little time left.
    pub(crate) async fn arrive(
        &self,
        store: &JobStore,
        arrival: &Arrival,
    ) -> Result<Answer, Error> {
        loop {
            match self.ask(store, arrival).await? {
                Answer::Open(left) if self.may_linger(store, left) => sleep(left).await,
                answer => return Ok(answer),
            }
        }
    }

    fn may_linger(&self, store: &JobStore, time: Duration) -> bool {
        time <= SHORT
            && Instant::now() + time <= self.linger_until
            && store.cancel.reason().is_none()
    }

    async fn ask(&self, store: &JobStore, arrival: &Arrival) -> Result<Answer, Error> {
        loop {
            let (reply, mut answer) = oneshot::channel();
            self.list.lock().push((arrival.clone(), reply));
            let _writing = store.writing.lock().await;
            match answer.try_recv() {
                Ok(answer) => return answer,
                Err(TryRecvError::Closed) => continue,
                Err(TryRecvError::Empty) => self.serve(store).await,
            }
            if let Ok(answer) = answer.try_recv() {
                return answer;
            }
        }
    }

    async fn serve(&self, store: &JobStore) {
        // The list grows while the transaction opens.
        let session = store.begin_locked().await;
        let list = take(&mut *self.list.lock());
        let wanted = list.into_iter().filter(|(_, reply)| !reply.is_closed());
        let (arrivals, replies): (Vec<_>, Vec<_>) = wanted.unzip();
        let answers = async { answer_all(store, session?, &arrivals).await };
        let answers = answers.await.map_err(Error::store);
        for (index, reply) in replies.into_iter().enumerate() {
            let answer = answers.as_ref().map(|answers| answers[index]);
            let _ = reply.send(answer.map_err(Error::clone));
        }
    }
}

async fn answer_all(
    store: &JobStore,
    mut session: Session<'static>,
    arrivals: &[Arrival],
) -> Result<Vec<Answer>, BoxError> {
    let mut waits = Vec::new();
    for arrival in arrivals {
        waits.extend(arrival.waits());
    }
    let prospects = session.workflows().reach_waits(store.job, &waits).await?;
    let (mut answers, mut lapsed, mut ended, mut bytes) = (Vec::new(), Vec::new(), Vec::new(), 0);
    for arrival in arrivals {
        let (step, mut answer) = (arrival.step(), arrival.answer(&prospects));
        if answer == Answer::Lapsed {
            bytes += step.len() + arrival.lapse.payload.len();
            let holder = RecordOwner::Job(store.job);
            if store.check_room(lapsed.len() + 1, bytes).is_ok()
                && session
                    .workflows()
                    .add_record(holder, step, &arrival.lapse)
                    .await?
            {
                lapsed.push(arrival);
                ended.extend(arrival.waits().map(|wait| wait.step));
            } else {
                answer = Answer::Unclear;
            }
        }
        answers.push(answer);
    }
    if !ended.is_empty() {
        session.workflows().end_waits(store.job, &ended).await?;
    }
    session.commit().await?;
    for arrival in lapsed {
        store.remember(arrival.step().to_owned(), arrival.lapse.clone());
    }
    Ok(answers)
}
