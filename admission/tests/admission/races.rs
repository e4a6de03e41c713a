use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
    time::Duration,
};

use braidway_admission::{
    Call, Endpoint, Inbox, InboxOptions, Options, Outcome, Reason, Unreleased,
};
use futures_util::FutureExt;
use tokio::task::{JoinSet, yield_now};

use crate::rig::{Rig, request};

const MAX_WORK_BYTES: u64 = 10;
const CLOSE_AFTER: u64 = 2000;

/// Submits until the runtime closes, abandoning some waits. Returns the numbers accepted.
async fn submit(endpoint: Endpoint<u32>, working: Arc<AtomicU64>, seed: u64) -> Vec<u64> {
    let mut rng = fastrand::Rng::with_seed(seed);
    let mut accepted = Vec::new();
    loop {
        let (bytes, working) = (rng.u64(1..=6), Arc::clone(&working));
        let submission = endpoint.start(request(bytes), move |call: Call<u32>| async move {
            let guard = call.hold()?;
            let within = working.fetch_add(bytes, SeqCst) + bytes <= MAX_WORK_BYTES;
            tokio::spawn(async move {
                yield_now().await;
                working.fetch_sub(bytes, SeqCst);
                call.resolve(Outcome::value(within.into())).unwrap();
                guard.release();
            });
            Ok(())
        });
        let answer = if rng.u8(..4) == 0 {
            submission.now_or_never()
        } else {
            Some(submission.await)
        };
        match answer {
            Some(Ok(receipt)) => accepted.push(receipt.snapshot().number()),
            Some(Err(error)) if error.reason() == Reason::Closed => return accepted,
            _ => yield_now().await,
        }
    }
}

/// Receives until the stream ends, retrying some claims. Returns the numbers acknowledged.
async fn receive(inbox: Inbox<u32>, seed: u64) -> Vec<u64> {
    let mut rng = fastrand::Rng::with_seed(seed);
    let mut acknowledged = Vec::new();
    loop {
        let claim = if rng.bool() {
            inbox.next().await
        } else {
            inbox.next_released().await
        };
        let Some(claim) = claim else {
            return acknowledged;
        };
        if rng.u8(..4) == 0 {
            continue;
        }
        let receipt = claim.receipt().clone();
        if let Err(Unreleased(claim)) = claim.ack() {
            receipt.wait_released().await;
            claim.ack().unwrap();
        }
        let snapshot = receipt.snapshot();
        assert_ne!(
            snapshot.value(),
            Some(&0),
            "more bytes were at work than allowed"
        );
        acknowledged.push(snapshot.number());
    }
}

async fn sorted(tasks: JoinSet<Vec<u64>>) -> Vec<u64> {
    let mut numbers = tasks.join_all().await.concat();
    numbers.sort_unstable();
    numbers
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn every_accepted_operation_is_acknowledged_exactly_once() {
    let options = Options {
        max_active: 3,
        max_queued: 4,
        max_work_bytes: MAX_WORK_BYTES,
        ..Options::default()
    };
    let rig = Rig::with(
        options,
        InboxOptions {
            capacity: 16,
            max_bytes: 0,
        },
    );
    let working = Arc::new(AtomicU64::new(0));
    let callers = (0..6)
        .map(|seed| submit(rig.endpoint.clone(), Arc::clone(&working), seed))
        .collect();
    let receivers = (0..3)
        .map(|seed| receive(rig.inbox.clone(), seed))
        .collect();

    let scenario = async {
        while rig.runtime.inspect().accepted < CLOSE_AFTER {
            yield_now().await;
        }
        rig.runtime.close().await;
        assert_eq!(working.load(SeqCst), 0);
        rig.inbox.seal();
        (sorted(callers).await, sorted(receivers).await)
    };
    let finished = tokio::time::timeout(Duration::from_secs(300), scenario).await;
    let (accepted, acknowledged) = finished.expect("a wake-up was lost");

    assert_eq!(accepted, Vec::from_iter(1..=rig.runtime.inspect().accepted));
    assert_eq!(acknowledged, accepted);
    rig.assert_idle();
    let evidence = rig.inbox.inspect();
    assert_eq!((evidence.outstanding, evidence.bytes), (0, 0));
}
