//! A policy whose permits come from a source, on a paused clock.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use braidway_admission::{
    Calls, Limit, Policy,
    internal::{Ask, Grant, PermitSource},
};
use futures_util::{
    FutureExt,
    future::{BoxFuture, join_all, ready},
};
use tokio::{
    runtime::Handle,
    time::{Instant, sleep},
};

const SECOND: Duration = Duration::from_secs(1);

/// The source of a process that has no rivals.
#[derive(Clone, Default)]
struct Alone {
    is_down: Arc<AtomicBool>,
    /// Of the limit on all the calls together.
    taken: Arc<AtomicUsize>,
}

impl PermitSource for Alone {
    fn exchange<'a>(&'a self, asks: &'a [Ask]) -> BoxFuture<'a, Option<Vec<Grant>>> {
        if self.is_down.load(SeqCst) {
            return ready(None).boxed();
        }
        let grant = |ask: &Ask| {
            let mut grant = Grant::nothing(ask.limit);
            grant.permits = grant.permits.max(ask.permits.min(ask.limit.free_slots(0)));
            if ask.key.is_none() {
                self.taken.store(grant.permits.max(ask.keeps), SeqCst);
            }
            grant
        };
        ready(Some(asks.iter().map(grant).collect())).boxed()
    }
}

fn sharing(calls: Calls, concurrency: u32) -> (Policy, Alone) {
    let (source, whole) = (Alone::default(), Limit::new().concurrency(concurrency));
    let policy = Policy::new(calls).unwrap();
    let policy = policy.shared(whole, Limit::new(), source.clone(), Handle::current());
    (policy, source)
}

/// Makes calls that each take a second. Returns the second each began in.
async fn starts(policy: &Policy, count: usize) -> Vec<u64> {
    let origin = Instant::now();
    let attempt = || async {
        let began = origin.elapsed().as_secs();
        sleep(SECOND).await;
        Ok::<_, ()>(began)
    };
    join_all((0..count).map(|_| policy.call(attempt).map(Result::unwrap))).await
}

#[tokio::test(start_paused = true)]
async fn the_lower_concurrency_holds_and_every_permit_is_given_back() {
    for (own, shared) in [(2, 8), (8, 2)] {
        let (policy, source) = sharing(Calls::new(own), shared);
        assert_eq!(starts(&policy, 5).await, [0, 0, 1, 1, 2]);
        sleep(SECOND).await;
        assert_eq!(source.taken.load(SeqCst), 0);
    }
}

#[tokio::test(start_paused = true)]
async fn calls_wait_for_a_source_that_is_down_and_that_is_no_timeout() {
    let (policy, source) = sharing(Calls::new(1).timeout(SECOND * 2), 1);
    source.is_down.store(true, SeqCst);
    let recover = async {
        sleep(SECOND * 60).await;
        source.is_down.store(false, SeqCst);
    };
    let (starts, ()) = tokio::join!(starts(&policy, 1), recover);
    assert!((60..=62).contains(&starts[0]), "{starts:?}");
}

#[tokio::test(start_paused = true)]
async fn a_call_that_backs_off_leaves_its_permit_to_another() {
    let (policy, _) = sharing(
        Calls::new(1).retries(1).backoff(SECOND * 60, SECOND * 60),
        1,
    );
    let failing = policy.call(|| ready(Err::<(), _>("busy")));
    let (failed, starts) = tokio::join!(biased; failing, starts(&policy, 1));
    assert!(failed.is_err());
    assert_eq!(starts, [0]);
}
