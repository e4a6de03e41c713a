//! A circuit breaker, which tells a service that hangs from items that hang it.
//!
//! A timeout is *explained* once a call that began later has been answered: the service was there, so
//! the item is a suspect. Any other opens the breaker. Calls then go one at a time, as probes, until
//! one is answered. Only calls that are still owed are ever made.

use std::collections::HashSet;
use std::time::Duration;

use tokio::sync::{Mutex, MutexGuard, watch};
use tokio::time::{Instant, timeout};

use crate::pipeline::outage::OUTAGE_LIMIT;

/// More items than this whose timeouts are unexplained show an outage. Fewer may be the last of a run.
const FEW: usize = 3;

/// How often one of those few times out, with the breaker open throughout, before it is rejected.
const PROBES: u32 = 10;

/// While it is open, an item's pauses between probes double from the calls' timeout up to this.
const LONGEST_PAUSE: Duration = Duration::from_secs(120);

#[derive(Default)]
pub(super) struct Breaker {
    state: watch::Sender<State>,
    probe: Mutex<()>,
}

/// Attempts are numbered from 1 as they begin.
#[derive(Default)]
struct State {
    begun: u64,
    /// The latest attempt that has been answered.
    answered: u64,
    /// The items that are owed a call, and have not timed out.
    untried: usize,
    open: Option<Open>,
    /// What `begun` was when the last outage ended.
    recovered: u64,
}

struct Open {
    since: Instant,
    /// The latest attempt whose timeout is unexplained.
    latest: u64,
    /// The items that have such a timeout, each by the first of its attempts that timed out.
    items: HashSet<u64>,
}

/// One item that is owed a call.
pub(super) struct Owed<'a> {
    breaker: &'a Breaker,
    queued: Instant,
    first_timeout: Option<u64>,
    /// Its pauses since the breaker was last closed.
    pauses: u32,
}

/// One attempt at a call.
#[derive(Clone, Copy, Default)]
pub(super) struct Attempt {
    number: u64,
    /// Whether an earlier timeout of its item had been explained when it began.
    is_suspect: bool,
}

/// What a timeout comes to.
pub(super) enum Verdict {
    TryAgain,
    Reject,
    /// The outage has outlasted [`OUTAGE_LIMIT`].
    GiveUp,
}

impl Open {
    fn new() -> Self {
        tracing::warn!(
            "an async stage's calls are timing out, and go one at a time until one is answered"
        );
        Self {
            since: Instant::now(),
            latest: 0,
            items: HashSet::new(),
        }
    }
}

impl State {
    fn is_in_outage(&self) -> bool {
        self.open
            .as_ref()
            .is_some_and(|open| open.items.len() > FEW)
    }
}

impl Breaker {
    pub(super) fn owe(&self) -> Owed<'_> {
        self.state.send_if_modified(|state| {
            state.untried += 1;
            false
        });
        Owed {
            breaker: self,
            queued: Instant::now(),
            first_timeout: None,
            pauses: 0,
        }
    }

    pub(super) fn is_open(&self) -> bool {
        self.state.borrow().open.is_some()
    }

    /// Waits until the breaker is closed, or gives the turn to probe.
    pub(super) async fn pass(&self) -> Option<MutexGuard<'_, ()>> {
        tokio::select! {
            biased;
            () = self.closed() => None,
            turn = self.probe.lock() => Some(turn),
        }
    }

    async fn closed(&self) {
        drop(
            self.state
                .subscribe()
                .wait_for(|it| it.open.is_none())
                .await,
        );
    }
}

impl Owed<'_> {
    pub(super) fn begin(&self) -> Attempt {
        let mut attempt = Attempt::default();
        self.breaker.state.send_if_modified(|state| {
            state.begun += 1;
            attempt.number = state.begun;
            attempt.is_suspect = self.first_timeout.is_some_and(|it| it < state.answered);
            false
        });
        attempt
    }

    /// An error that is about the item is an answer too.
    pub(super) fn answered(&self, attempt: Attempt) {
        self.breaker.state.send_if_modified(|state| {
            state.answered = state.answered.max(attempt.number);
            let closed = state.open.take_if(|open| open.latest < attempt.number);
            if closed.as_ref().is_some_and(|open| open.items.len() > FEW) {
                state.recovered = state.begun;
            }
            // While it stays open, only suspects could care, and they hear of the next change.
            closed.is_some() || state.open.is_none()
        });
    }

    /// While the stage `awaits_input`, no item is the last.
    pub(super) async fn timed_out(
        &mut self,
        attempt: Attempt,
        after: Duration,
        awaits_input: bool,
    ) -> Verdict {
        let verdict = match attempt.is_suspect {
            true => self.judge(attempt).await,
            false => self.note(attempt, awaits_input),
        };
        if matches!(verdict, Verdict::TryAgain) {
            let pause = after.saturating_mul(1 << self.pauses.min(PROBES));
            let closed = timeout(pause.min(LONGEST_PAUSE), self.breaker.closed()).await;
            self.pauses = closed.map_or(self.pauses + 1, |()| 0);
        }
        verdict
    }

    /// Counts a timeout that does not count against its item.
    fn note(&mut self, attempt: Attempt, awaits_input: bool) -> Verdict {
        let is_first = self.first_timeout.is_none();
        let item = *self.first_timeout.get_or_insert(attempt.number);
        let mut verdict = Verdict::TryAgain;
        self.breaker.state.send_if_modified(|state| {
            state.untried -= usize::from(is_first);
            let was_in_outage = state.is_in_outage();
            if state.answered < attempt.number {
                let open = state.open.get_or_insert_with(Open::new);
                open.latest = open.latest.max(attempt.number);
                open.items.insert(item);
                let is_over = open.since.max(self.queued).elapsed() >= OUTAGE_LIMIT;
                let are_the_last = !awaits_input
                    && open.items.len() <= FEW
                    && state.untried == 0
                    && state.answered > 0;
                if are_the_last && (is_over || self.pauses + 1 >= PROBES) {
                    verdict = Verdict::Reject;
                } else if is_over {
                    verdict = Verdict::GiveUp;
                }
            }
            state.is_in_outage() != was_in_outage || (is_first && state.untried == 0)
        });
        verdict
    }

    /// A suspect that times out again is at fault, unless the calls around it show an outage.
    async fn judge(&self, attempt: Attempt) -> Verdict {
        let mut state = self.breaker.state.subscribe();
        let is_known =
            |it: &State| it.answered > attempt.number || it.untried == 0 || it.is_in_outage();
        let state = state.wait_for(is_known).await;
        match state.expect("the breaker outlives its calls") {
            state if state.is_in_outage() || state.recovered >= attempt.number => Verdict::TryAgain,
            _ => Verdict::Reject,
        }
    }
}

impl Drop for Owed<'_> {
    fn drop(&mut self) {
        if self.first_timeout.is_none() {
            self.breaker.state.send_if_modified(|state| {
                state.untried -= 1;
                state.untried == 0
            });
        }
    }
}
