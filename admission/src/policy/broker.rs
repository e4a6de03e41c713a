//! Gets a policy its part of the shared limits, for all its waiting calls in one exchange.
//!
//! A task does that for as long as calls wait or run, and ends when it has given everything back.

use std::{fmt, mem, sync::Arc, time::Duration};

use parking_lot::{Mutex, MutexGuard};
use tokio::{
    runtime::Handle,
    sync::{Notify, oneshot},
    time::{Instant, sleep, timeout},
};

use super::{
    backoff::Backoff,
    keys::Keys,
    limit::Limit,
    source::{Ask, Grant, PermitSource},
};

/// The least time between two exchanges.
const SPACING: Duration = Duration::from_millis(20);

/// The most, which is how late a process may learn what another wants or has given back.
const LONGEST_PAUSE: Duration = Duration::from_millis(200);

/// Between exchanges that fail.
const BACKOFF: Backoff = Backoff {
    first: Duration::from_millis(10),
    longest: Duration::from_secs(2),
};

/// How long it tries to give back the permits of a policy that is gone.
const PATIENCE: Duration = Duration::from_secs(15 * 60);

pub(super) struct Broker {
    source: Box<dyn PermitSource>,
    /// Where the exchanges run, which need not be where the calls do.
    runtime: Handle,
    state: Mutex<State>,
    /// Told when a call begins to wait, or ends.
    changed: Notify,
}

struct State {
    keys: Keys<oneshot::Sender<Permit>>,
    /// Whether the task that exchanges is running.
    exchanging: bool,
}

/// The right to make one attempt at a call.
pub struct Permit {
    /// `None` if there is nothing to give back.
    broker: Option<Arc<Broker>>,
    key: String,
}

impl Permit {
    /// That of a policy which shares no limit.
    pub(super) const UNSHARED: Self = Self {
        broker: None,
        key: String::new(),
    };
}

impl fmt::Debug for Permit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Permit").finish_non_exhaustive()
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        if let Some(broker) = self.broker.take() {
            let mut state = broker.state.lock();
            state.keys.end(&self.key);
            broker.start_calls(state);
            broker.changed.notify_one();
        }
    }
}

impl Broker {
    pub(super) fn new(
        concurrency: usize,
        whole: Limit,
        per_key: Limit,
        source: Box<dyn PermitSource>,
        runtime: Handle,
    ) -> Arc<Self> {
        let state = State {
            keys: Keys::new(concurrency, whole, per_key),
            exchanging: false,
        };
        Arc::new(Self {
            source,
            runtime,
            state: Mutex::new(state),
            changed: Notify::new(),
        })
    }

    /// Waits until the limits allow a call with this key. It is cancel safe.
    pub(super) async fn permit(self: &Arc<Self>, key: &str) -> Permit {
        let (grant, granted) = oneshot::channel();
        {
            let mut state = self.state.lock();
            state.keys.wait(key, grant);
            if !mem::replace(&mut state.exchanging, true) {
                self.runtime.spawn(self.clone().keep_exchanging());
            }
            self.start_calls(state);
        }
        self.changed.notify_one();
        granted.await.expect("a waiting call is kept until it goes")
    }

    fn start_calls(self: &Arc<Self>, mut state: MutexGuard<'_, State>) {
        let now = Instant::now();
        while let Some((key, call)) = state.keys.next(now) {
            let broker = Some(self.clone());
            if let Err(mut unwanted) = call.send(Permit { broker, key }) {
                unwanted.broker = None;
                state.keys.end(&unwanted.key);
            }
        }
    }

    async fn keep_exchanging(self: Arc<Self>) {
        let (mut failures, mut answered) = (0, Instant::now());
        loop {
            let asks = self.state.lock().keys.asks(oneshot::Sender::is_closed);
            let asked = Instant::now();
            let grants = self.source.exchange(&asks).await;
            if !self.receive(&asks, grants.as_deref(), asked) {
                return;
            }
            match grants {
                Some(grants) => {
                    (failures, answered) = (0, Instant::now());
                    let again = grants.iter().filter_map(|grant| grant.again);
                    let pause = again.fold(LONGEST_PAUSE, Duration::min);
                    let _ = tokio::join!(sleep(SPACING), timeout(pause, self.changed.notified()));
                }
                // The policy is gone, and what it still has goes with its process.
                None if Arc::strong_count(&self) == 1 && answered.elapsed() > PATIENCE => return,
                None => {
                    failures += 1;
                    sleep(BACKOFF.after(failures)).await;
                }
            }
        }
    }

    /// Returns whether there is more to do.
    fn receive(self: &Arc<Self>, asks: &[Ask], grants: Option<&[Grant]>, asked: Instant) -> bool {
        let mut state = self.state.lock();
        state.keys.receive(asks, grants, asked, Instant::now());
        let exchanging = !state.keys.is_idle();
        state.exchanging = exchanging;
        self.start_calls(state);
        exchanging
    }
}
