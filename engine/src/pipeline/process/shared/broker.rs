//! Gets a stage its part of the shared limits, for all its waiting calls in one transaction.
//!
//! A task does that for as long as calls wait or run, and ends when it has given everything back.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use braidway_actors::Backoff;
use braidway_store::{Ask, Error, Grant, Limit, Process, Store, WorkerId};
use parking_lot::{Mutex, MutexGuard};
use tokio::runtime::Handle;
use tokio::sync::{Notify, oneshot};
use tokio::time::{Instant, sleep, timeout};

use super::lanes::Lanes;
use crate::pipeline::outage::{OUTAGE_LIMIT, in_session};

/// The least time between two exchanges.
const SPACING: Duration = Duration::from_millis(20);

/// The most, which is how late a process may learn what another wants or has given back.
const LONGEST_PAUSE: Duration = Duration::from_millis(200);

/// How long an exchange may take.
const DEADLINE: Duration = Duration::from_secs(30);

/// In whose name permits are taken. They lapse when its process ends or is found dead.
pub(in crate::pipeline) struct Member {
    pub(in crate::pipeline) store: Store,
    pub(in crate::pipeline) process: Process,
    pub(in crate::pipeline) runtime: Handle,
}

pub(in crate::pipeline) struct Broker {
    id: WorkerId,
    name: String,
    member: OnceLock<Member>,
    state: Mutex<State>,
    /// Told when a call begins to wait, or ends.
    changed: Notify,
}

struct State {
    lanes: Lanes<oneshot::Sender<Permit>>,
    trading: bool,
}

/// The right to make one attempt at a call.
pub(in crate::pipeline) struct Permit {
    /// Taken from one that reaches nobody.
    broker: Option<Arc<Broker>>,
    key: String,
}

impl Drop for Permit {
    fn drop(&mut self) {
        if let Some(broker) = self.broker.take() {
            let mut state = broker.state.lock();
            state.lanes.end(&self.key);
            broker.start_calls(state);
            broker.changed.notify_one();
        }
    }
}

impl Broker {
    pub(super) fn new(name: String, concurrency: usize, whole: Limit, per_key: Limit) -> Arc<Self> {
        let lanes = Lanes::new(concurrency, whole, per_key);
        let trading = false;
        Arc::new(Self {
            id: WorkerId::random(),
            name,
            member: OnceLock::new(),
            state: Mutex::new(State { lanes, trading }),
            changed: Notify::new(),
        })
    }

    /// Must come before the first call. A stage belongs to one call, so only the first counts.
    pub(in crate::pipeline) fn join(&self, member: impl FnOnce() -> Member) {
        self.member.get_or_init(member);
    }

    /// Waits until the limits allow a call with this key. It is cancel safe.
    pub(in crate::pipeline) async fn permit(self: &Arc<Self>, key: &str) -> Permit {
        let (grant, granted) = oneshot::channel();
        {
            let mut state = self.state.lock();
            state.lanes.wait(key, grant);
            if !std::mem::replace(&mut state.trading, true) {
                self.member().runtime.spawn(self.clone().trade());
            }
            self.start_calls(state);
        }
        self.changed.notify_one();
        granted.await.expect("a waiting call is kept until it goes")
    }

    fn member(&self) -> &Member {
        self.member.get().expect("a stage joins before it calls")
    }

    fn start_calls(self: &Arc<Self>, mut state: MutexGuard<'_, State>) {
        let now = Instant::now();
        while let Some((key, call)) = state.lanes.next(now) {
            let broker = Some(self.clone());
            if let Err(mut unwanted) = call.send(Permit { broker, key }) {
                unwanted.broker = None;
                state.lanes.end(&unwanted.key);
            }
        }
    }

    async fn trade(self: Arc<Self>) {
        let (mut backoff, mut failing) = (Backoff::default(), Instant::now());
        loop {
            let asks = self.state.lock().lanes.asks(oneshot::Sender::is_closed);
            let asked = Instant::now();
            let grants = match timeout(DEADLINE, self.exchange(&asks)).await {
                Ok(grants) => grants.map_err(|error| error.to_string()),
                Err(elapsed) => Err(elapsed.to_string()),
            };
            if !self.receive(&asks, grants.as_deref().ok(), asked) {
                return;
            }
            match grants {
                Ok(grants) => {
                    (backoff, failing) = (Backoff::default(), Instant::now());
                    let again = grants.iter().filter_map(|grant| grant.again);
                    let pause = again.fold(LONGEST_PAUSE, Duration::min);
                    let _ = tokio::join!(sleep(SPACING), timeout(pause, self.changed.notified()));
                }
                // The stage is gone, and what it still has goes with its process.
                Err(_) if Arc::strong_count(&self) == 1 && failing.elapsed() > OUTAGE_LIMIT => {
                    return;
                }
                Err(error) => {
                    if (backoff.tries() + 1).is_power_of_two() {
                        let limits = &self.name;
                        tracing::warn!(limits, %error, "cannot reach shared limits; calls wait");
                    }
                    backoff.pause().await;
                }
            }
        }
    }

    /// Returns whether there is more to do.
    fn receive(self: &Arc<Self>, asks: &[Ask], grants: Option<&[Grant]>, asked: Instant) -> bool {
        let mut state = self.state.lock();
        state.lanes.receive(asks, grants, asked, Instant::now());
        let trading = !state.lanes.is_idle();
        state.trading = trading;
        self.start_calls(state);
        trading
    }

    async fn exchange(&self, asks: &[Ask]) -> Result<Vec<Grant>, Error> {
        let Member { store, process, .. } = self.member();
        let (id, name) = (self.id, &self.name);
        let exchange = in_session!(store, Write, exchange_permits(process, id, name, asks));
        store.watched(exchange).await
    }
}
