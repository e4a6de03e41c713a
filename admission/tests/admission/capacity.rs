use braidway_admission::{Endpoint, InboxOptions, Options, Outcome, Reason, Runtime};
use tokio_util::sync::CancellationToken;

use crate::rig::{Rig, cancelled, is_pending, now, request, woken_by};

#[test]
fn without_a_queue_a_full_runtime_refuses() {
    let rig = Rig::limited(2, 0, 100);
    let _first = rig.open(60);
    assert_eq!(rig.refusal(request(41)), Reason::LimitExceeded);
    let second = rig.open(1);
    assert_eq!(rig.refusal(request(1)), Reason::LimitExceeded);

    drop(second);
    let _third = rig.open(40);
    assert_eq!(rig.runtime.inspect().active_bytes, 100);
}

#[test]
fn the_queue_is_bounded_by_count_and_bytes() {
    let rig = Rig::limited(1, 2, 100);
    let _running = rig.open(1);
    let _first = rig.enqueue(request(90));
    assert_eq!(rig.refusal(request(11)), Reason::LimitExceeded);
    let _second = rig.enqueue(request(5));
    assert_eq!(rig.refusal(request(1)), Reason::LimitExceeded);

    let usage = rig.runtime.inspect();
    assert_eq!(
        (usage.queued, usage.queued_bytes, usage.accepted),
        (2, 95, 1)
    );
    assert_eq!(rig.inbox.inspect().reserved, 2);
}

#[test]
fn a_request_that_can_never_fit_is_not_queued() {
    let options = Options {
        max_queued: 1,
        max_work_bytes: 100,
        max_queued_bytes: 1000,
        ..Options::default()
    };
    let rig = Rig::with(options, InboxOptions::default());
    assert_eq!(rig.refusal(request(101)), Reason::LimitExceeded);
}

#[test]
fn a_small_request_never_overtakes_a_large_one() {
    let rig = Rig::limited(8, 8, 100);
    let (half, little) = (rig.open(50), rig.open(1));
    let large = rig.enqueue(request(95));
    let mut small = rig.enqueue(request(5));
    drop(little);
    assert!(is_pending(&mut small));

    let large = woken_by(large, || drop(half)).unwrap();
    let small = now(small).unwrap();
    assert_eq!(large.receipt.snapshot().number(), 3);
    assert_eq!(small.receipt.snapshot().number(), 4);
}

#[test]
fn a_cancelled_waiter_lets_those_behind_it_advance() {
    let rig = Rig::limited(8, 8, 100);
    let token = CancellationToken::new();
    let running = rig.open(50);
    let head = rig.enqueue(request(60).cancelled_by(token.clone()));
    let behind = rig.enqueue(request(10));

    let error = woken_by(head, || token.cancel()).unwrap_err();
    assert_eq!(error.reason(), Reason::WaitInterrupted);
    drop((now(behind).unwrap(), running));
    rig.assert_idle();
    assert_eq!(rig.inbox.inspect().bytes, 20);
}

#[test]
fn a_dropped_waiter_lets_those_behind_it_advance() {
    let rig = Rig::limited(8, 8, 100);
    let running = rig.open(50);
    let head = rig.enqueue(request(60));
    let behind = woken_by(rig.submit(request(10)), || drop(head)).unwrap();
    drop((behind, running));
    rig.assert_idle();
}

#[test]
fn a_grant_that_is_never_picked_up_is_passed_on() {
    let rig = Rig::limited(1, 3, 100);
    let token = CancellationToken::new();
    let running = rig.open(1);
    let dropped = rig.enqueue(request(1));
    let interrupted = rig.enqueue(request(1).cancelled_by(token.clone()));
    let last = rig.enqueue(request(1));

    drop(running);
    drop(dropped);
    assert_eq!(rig.runtime.inspect().queued, 1);
    token.cancel();
    assert_eq!(
        now(interrupted).unwrap_err().reason(),
        Reason::WaitInterrupted
    );
    assert_eq!(now(last).unwrap().receipt.snapshot().number(), 2);
    rig.assert_idle();
}

#[test]
fn a_request_cancelled_beforehand_is_rejected() {
    let refusal = Rig::new().refusal(request(1).cancelled_by(cancelled()));
    assert_eq!(refusal, Reason::WaitInterrupted);
}

#[test]
fn validation_comes_before_evidence_and_evidence_before_capacity() {
    let options = Options {
        max_active: 1,
        ..Options::default()
    };
    let rig = Rig::with(
        options,
        InboxOptions {
            capacity: 1,
            max_bytes: 0,
        },
    );
    let open = rig.open(1);
    assert_eq!(rig.refusal(request(0)), Reason::InvalidRequest);
    assert_eq!(rig.refusal(request(1)), Reason::EvidenceFailed);

    // Both are full, and finishing needs room in neither.
    open.call.resolve(Outcome::empty()).unwrap();
    open.guard.release();
    now(rig.inbox.next()).unwrap().ack().unwrap();
    rig.assert_idle();
    assert_eq!(rig.inbox.inspect().outstanding, 0);
}

#[test]
fn endpoints_share_a_runtime_and_runtimes_an_inbox() {
    let rig = Rig::limited(1, 0, 0);
    let _open = rig.open(1);
    let submit = |runtime: &Runtime| {
        let endpoint = Endpoint::new(runtime, &rig.inbox);
        now(endpoint.run(request(1), |call| async { call.resolve(Outcome::empty()) }))
    };
    assert_eq!(
        submit(&rig.runtime).unwrap_err().reason(),
        Reason::LimitExceeded
    );

    let options = Options {
        name: "other".into(),
        ..Options::default()
    };
    submit(&Runtime::new(&rig.owner, options).unwrap()).unwrap();
    let record = now(rig.inbox.next_released()).unwrap().snapshot();
    assert_eq!((record.runtime(), record.number()), ("other", 1));
}
