//! A policy within one process, on a paused clock.

use std::{
    cell::{Cell, RefCell},
    future::{pending, ready},
    time::Duration,
};

use braidway_admission::{CallError, Calls, Policy};
use futures_util::future::join_all;
use tokio::time::{Instant, sleep, timeout};

const SECOND: Duration = Duration::from_secs(1);

/// Makes `count` calls that each take `length`, through clones. Returns the second each began in.
async fn starts(policy: &Policy, count: usize, length: Duration) -> Vec<u64> {
    let origin = Instant::now();
    let calls = (0..count).map(|_| async {
        let call = || async {
            let began = origin.elapsed().as_secs();
            sleep(length).await;
            Ok::<_, ()>(began)
        };
        policy.clone().call(call).await.unwrap()
    });
    join_all(calls).await
}

#[tokio::test(start_paused = true)]
async fn clones_share_the_concurrency_and_waiting_is_not_timed() {
    let policy = Policy::new(Calls::new(2).timeout(SECOND * 4)).unwrap();
    assert_eq!(starts(&policy, 5, SECOND * 3).await, [0, 0, 3, 3, 6]);
}

#[tokio::test(start_paused = true)]
async fn no_period_has_more_starts_than_the_rate_limit() {
    let calls = Calls::new(99)
        .rate_limit(3, SECOND * 10)
        .timeout(SECOND * 2);
    let policy = Policy::new(calls).unwrap();
    assert_eq!(starts(&policy, 1, SECOND).await, [0]);
    assert_eq!(starts(&policy, 6, SECOND).await, [0, 0, 9, 10, 10, 19]);

    sleep(SECOND * 1000).await;
    assert_eq!(starts(&policy, 4, SECOND).await, [0, 0, 0, 10]);
}

#[tokio::test(start_paused = true)]
async fn a_cancelled_call_gives_back_its_permit_and_its_turn() {
    let policy = Policy::new(Calls::new(1).rate_limit(1, SECOND * 10)).unwrap();
    for _cancelled_while in ["running", "waiting for a turn"] {
        let call = policy.call(pending::<Result<(), ()>>);
        timeout(SECOND, call).await.unwrap_err();
    }
    assert_eq!(starts(&policy, 1, SECOND).await, [8]);
}

#[tokio::test(start_paused = true)]
async fn retries_back_off_up_to_the_longest_wait_and_end_with_the_last_error() {
    let calls = Calls::new(1).retries(2000).backoff(SECOND, SECOND * 20);
    let attempts = RefCell::new(Vec::new());
    let attempt = || {
        attempts.borrow_mut().push(Instant::now());
        ready(Err::<(), _>(attempts.borrow().len()))
    };
    let outcome = Policy::new(calls).unwrap().call(attempt).await;

    assert_eq!(outcome, Err(CallError::Failed(2001)));
    let longest = [1, 2, 4, 8, 16].into_iter().chain([20; 1995]);
    for (pair, longest) in attempts.borrow().windows(2).zip(longest) {
        let wait = pair[1] - pair[0];
        assert!((SECOND * longest / 2..=SECOND * longest).contains(&wait));
    }
}

#[tokio::test(start_paused = true)]
async fn each_attempt_has_its_own_timeout_and_takes_its_own_turn() {
    let calls = Calls::new(1).timeout(SECOND).retries(2);
    let policy = Policy::new(calls.rate_limit(1, SECOND * 10)).unwrap();
    let (origin, attempts) = (Instant::now(), Cell::new(0));
    let attempt = || {
        attempts.set(attempts.get() + 1);
        pending::<Result<(), ()>>()
    };
    assert_eq!(policy.call(attempt).await, Err(CallError::TimedOut(SECOND)));
    assert_eq!((attempts.get(), origin.elapsed()), (3, SECOND * 21));
}

#[test]
fn a_setting_out_of_range_is_named() {
    let one = || Calls::new(1);
    for (calls, setting) in [
        (Calls::new(0), "concurrency"),
        (Calls::new(usize::MAX), "concurrency"),
        (one().timeout(Duration::ZERO), "timeout"),
        (one().rate_limit(0, SECOND), "rate_limit"),
        (one().rate_limit(1, Duration::MAX), "rate_limit"),
        (one().backoff(SECOND * 2, SECOND), "backoff"),
    ] {
        assert_eq!(Policy::new(calls).unwrap_err().setting, setting);
    }
}
