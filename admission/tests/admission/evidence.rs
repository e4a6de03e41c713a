use std::{
    error::Error as _,
    future::{Ready, ready},
    panic::AssertUnwindSafe,
};

use braidway_admission::{
    Delivery, Error, InboxOptions, Options, Outcome, Reason, Request, Snapshot, Unreleased,
};
use futures_util::FutureExt;
use tokio_util::sync::CancellationToken;

use crate::rig::{Foreign, Rig, cancelled, is_pending, now, request, woken_by};

fn number(delivery: Option<Delivery<u32>>) -> u64 {
    let delivery = delivery.unwrap();
    let number = delivery.snapshot().number();
    delivery.ack().unwrap();
    number
}

fn unreached(_: Snapshot<u32>, _: CancellationToken) -> Ready<Result<(), Foreign>> {
    panic!("the sink was called")
}

#[test]
fn a_record_is_charged_until_it_is_acknowledged() {
    let options = Options {
        max_active: 1,
        max_queued: 4,
        ..Options::default()
    };
    let rig = Rig::with(
        options,
        InboxOptions {
            capacity: 3,
            max_bytes: 35,
        },
    );
    rig.finish(Outcome::empty());
    let claim = now(rig.inbox.next()).unwrap();
    let _live = rig.open(1);
    assert_eq!(
        rig.refusal(Request::new("large", 1, 16)),
        Reason::EvidenceFailed
    );
    let _waiting = rig.enqueue(request(1));
    assert_eq!(
        rig.refusal(Request::new("small", 1, 1)),
        Reason::EvidenceFailed
    );

    let usage = rig.inbox.inspect();
    assert_eq!((usage.reserved, usage.queued, usage.claimed), (1, 1, 1));
    assert_eq!((usage.outstanding, usage.bytes), (3, 30));
    claim.ack().unwrap();
    let _fits = rig.enqueue(Request::new("large", 1, 15));
}

#[test]
fn a_live_record_does_not_block_later_results() {
    let rig = Rig::new();
    let (first, second, third) = (rig.open(1), rig.open(1), rig.open(1));
    drop(third);
    drop(second);
    assert_eq!(number(now(rig.inbox.next_released())), 2);
    assert_eq!(number(now(rig.inbox.next_released())), 3);
    assert!(is_pending(rig.inbox.next_released()));
    assert_eq!(
        number(woken_by(rig.inbox.next_released(), || drop(first))),
        1
    );
}

#[test]
fn next_keeps_the_order_of_the_queue_live_or_not() {
    let rig = Rig::new();
    let first = woken_by(rig.inbox.next(), || drop(rig.open(1)));
    let _second = rig.open(1);
    rig.finish(Outcome::empty());
    let _fourth = rig.open(1);
    first.unwrap().retry();

    let claims = [(); 4].map(|()| now(rig.inbox.next()).unwrap());
    assert_eq!(claims.map(|claim| claim.snapshot().number()), [2, 3, 4, 1]);
}

#[test]
fn acknowledging_too_early_hands_the_claim_back() {
    let rig = Rig::new();
    let open = rig.open(1);
    let error = Error::from(now(rig.inbox.next()).unwrap().ack().unwrap_err());
    assert_eq!(error.reason(), Reason::WorkPending);
    let Unreleased(claim) = now(rig.inbox.next()).unwrap().ack().unwrap_err();

    open.call.resolve(Outcome::value(7)).unwrap();
    drop(open.receipt);
    let snapshot = woken_by(claim.receipt().wait_released(), || open.guard.release());
    assert_eq!(snapshot.value(), Some(&7));
    assert!(is_pending(rig.inbox.next_released()));
    claim.ack().unwrap();
    assert_eq!(rig.inbox.inspect().bytes, 0);
}

#[test]
fn a_dropped_claim_comes_back_whenever_its_work_ends() {
    let rig = Rig::new();
    let open = rig.open(1);
    drop(now(rig.inbox.next()));
    let claim = woken_by(rig.inbox.next_released(), || drop(open));
    assert_eq!(
        number(woken_by(rig.inbox.next_released(), || drop(claim))),
        1
    );

    let open = rig.open(1);
    let claim = now(rig.inbox.next());
    drop(open);
    drop(claim);
    assert_eq!(number(now(rig.inbox.next_released())), 2);
}

#[test]
fn sealing_honours_reservations_and_then_ends_the_stream() {
    let rig = Rig::limited(1, 2, 0);
    let open = rig.open(1);
    let (honoured, abandoned) = (rig.enqueue(request(1)), rig.enqueue(request(1)));
    rig.inbox.seal();
    assert_eq!(rig.refusal(request(1)), Reason::Closed);

    drop(open);
    drop(now(honoured).unwrap());
    assert_eq!(number(now(rig.inbox.next())), 1);
    let elsewhere = now(rig.inbox.next());
    assert!(woken_by(rig.inbox.next(), || drop(abandoned)).is_none());
    assert_eq!(rig.inbox.inspect().outstanding, 1);
    drop(elsewhere);
    assert_eq!(number(now(rig.inbox.next())), 2);
}

#[test]
fn waiting_receivers_learn_of_the_end() {
    let rig = Rig::new();
    assert!(woken_by(rig.inbox.next(), || rig.inbox.seal()).is_none());

    let rig = Rig::new();
    let _open = rig.open(1);
    rig.inbox.seal();
    let mut claim = None;
    assert!(woken_by(rig.inbox.next_released(), || claim = now(rig.inbox.next())).is_none());
}

#[tokio::test]
async fn a_receiver_that_keeps_retrying_lets_other_tasks_run() {
    let rig = Rig::new();
    rig.finish(Outcome::empty());
    let other = tokio::spawn(async {});
    for _ in 0..1000 {
        rig.inbox.next().await.unwrap().retry();
    }
    assert!(other.is_finished());
}

#[test]
fn delivery_waits_for_release_calls_the_sink_and_acknowledges() {
    let rig = Rig::new();
    let token = CancellationToken::new();
    let open = rig.open(1);
    rig.finish(Outcome::empty());
    let mut seen = Vec::new();
    let mut sink = |snapshot: Snapshot<u32>, _| {
        seen.push((
            snapshot.number(),
            snapshot.is_released(),
            rig.inbox.inspect().claimed,
        ));
        ready(Ok::<_, Foreign>(()))
    };

    assert!(now(rig.inbox.deliver_one_released(&token, &mut sink)).unwrap());
    assert!(woken_by(rig.inbox.deliver_one(&token, &mut sink), || drop(open)).unwrap());
    assert_eq!(seen, [(2, true, 1), (1, true, 1)]);
    assert_eq!(rig.inbox.inspect().outstanding, 0);
    rig.inbox.seal();
    assert!(!now(rig.inbox.deliver_one(&token, unreached)).unwrap());
}

#[test]
fn a_delivery_that_fails_in_any_way_keeps_the_record() {
    let rig = Rig::new();
    let open = rig.open(1);
    let token = CancellationToken::new();
    let waiting = woken_by(rig.inbox.deliver_one(&token, unreached), || token.cancel());
    assert_eq!(waiting.unwrap_err().reason(), Reason::WaitInterrupted);
    drop(open);
    let released = now(rig.inbox.deliver_one(&cancelled(), unreached));
    assert_eq!(released.unwrap_err().reason(), Reason::WaitInterrupted);

    let token = CancellationToken::new();
    let failed = now(rig.inbox.deliver_one(&token, |_, _| ready(Err(Foreign(1))))).unwrap_err();
    assert_eq!(failed.reason(), Reason::EvidenceFailed);
    assert!(failed.source().unwrap().is::<Foreign>());
    assert!(
        now(AssertUnwindSafe(rig.inbox.deliver_one(&token, unreached)).catch_unwind()).is_err()
    );

    let patient = |_, token: CancellationToken| async move {
        token.cancelled().await;
        Err(Foreign(2))
    };
    woken_by(rig.inbox.deliver_one(&token, patient), || token.cancel()).unwrap_err();
    assert_eq!(number(now(rig.inbox.next())), 1);
}
