use std::{error::Error as _, sync::Arc};

use braidway_admission::{
    Call, Cause, Endpoint, Error, Inbox, InboxOptions, Outcome, Reason, until,
};

use crate::rig::{Foreign, OnDrop, Rig, cancelled, is_pending, now, own, request, woken_by};

#[test]
fn publication_comes_before_release_and_snapshots_never_change() {
    let rig = Rig::new();
    let open = now(rig.submit(request(1).id("order 7"))).unwrap();
    let before = open.receipt.snapshot();
    let resolve = || open.call.resolve(Outcome::value(7)).unwrap();
    let resolved = woken_by(open.receipt.wait(), resolve);
    let released = woken_by(open.receipt.wait_released(), || open.guard.release());

    let pending = before.result().unwrap_err();
    assert_eq!(pending.reason(), Reason::WorkPending);
    assert_eq!(
        (pending.number(), pending.is_work_pending()),
        (Some(1), true)
    );
    assert!(resolved.is_resolved() && !resolved.is_released());
    assert!(released.is_released());
    assert_eq!(released.result().unwrap(), Some(&7));
    assert_eq!(
        (released.label(), released.id()),
        ("test.call", Some("order 7"))
    );
}

#[test]
fn an_empty_success_has_no_value() {
    assert_eq!(
        Rig::new()
            .finish(Outcome::empty())
            .snapshot()
            .result()
            .unwrap(),
        None
    );
}

#[test]
fn errors_stay_the_objects_they_were() {
    let outcome = Outcome::from(Err(Foreign(1)))
        .with_value(3)
        .with_cleanup_error(Foreign(2));
    let snapshot = Rig::new().finish(outcome).snapshot();
    let error = snapshot.result().unwrap_err();

    assert_eq!(
        (error.reason(), error.is_work_pending()),
        (Reason::OperationFailed, false)
    );
    assert_eq!(snapshot.value(), Some(&3));
    assert_eq!(
        error.source().unwrap().downcast_ref::<Foreign>().unwrap().0,
        1
    );
    let tag = |cause: &Cause| cause.downcast_ref::<Foreign>().unwrap().0;
    assert_eq!(error.causes().iter().map(tag).collect::<Vec<_>>(), [1, 2]);
    assert!(Arc::ptr_eq(
        &error.causes()[0],
        snapshot.primary_error().unwrap()
    ));
}

#[test]
fn unresolved_work_is_never_a_success() {
    let rig = Rig::new();
    for cancel in [false, true] {
        let open = rig.open(1);
        if cancel {
            open.call.cancel();
        }
        let snapshot = woken_by(open.receipt.wait(), || open.guard.release());
        let missing = own(snapshot.primary_error());
        assert_eq!(missing.reason(), Reason::MissingOutcome);
        let cause = missing.source().and_then(|cause| cause.downcast_ref());
        assert_eq!(cause.map(Error::reason), cancel.then_some(Reason::Closed));

        let late = open.call.resolve(Outcome::value(7)).unwrap_err();
        assert_eq!(late.reason(), Reason::OutcomeSettled);
        assert_eq!(open.receipt.snapshot().value(), None);
    }
}

#[test]
fn abandoning_a_wait_cancels_nothing_and_a_known_result_wins() {
    let rig = Rig::new();
    let open = rig.open(1);
    let interrupted = now(until(&cancelled(), open.receipt.wait())).unwrap_err();
    assert_eq!(interrupted.reason(), Reason::WaitInterrupted);
    assert!(!open.call.cancellation().is_cancelled());

    open.call.resolve(Outcome::value(7)).unwrap();
    assert_eq!(
        now(until(&cancelled(), open.receipt.wait()))
            .unwrap()
            .value(),
        Some(&7)
    );
}

#[tokio::test]
async fn a_panic_before_publication_is_the_primary_error() {
    let rig = Rig::new();
    let eager = |_: Call<u32>| -> std::future::Ready<_> { panic!("in the closure") };
    let inline = rig.endpoint.run(request(1), eager).await.unwrap();
    let lazy = |call: Call<u32>| async move { panic!("in {}", call.cancellation().is_cancelled()) };
    let started = rig.endpoint.start(request(1), lazy).await.unwrap();

    for (receipt, message) in [(inline, "in the closure"), (started, "in false")] {
        let snapshot = receipt.wait_released().await;
        let error = own(snapshot.primary_error());
        assert_eq!(error.reason(), Reason::Panicked);
        assert_eq!(error.source().unwrap().to_string(), message);
        assert!(!format!("{error} {error:?}").contains(message));
    }
    rig.assert_idle();
}

#[test]
fn a_panic_after_publication_joins_the_cleanup_error() {
    let rig = Rig::new();
    let receipt = now(rig.endpoint.run(request(1), |call| async {
        call.resolve(Outcome::value(7).with_cleanup_error(Foreign(1)))?;
        panic!("late")
    }));

    let snapshot = receipt.unwrap().snapshot();
    assert_eq!(snapshot.value(), Some(&7));
    assert!(snapshot.primary_error().is_none());
    let mut cleanup = snapshot.cleanup_errors();
    assert!(cleanup.next().unwrap().is::<Foreign>());
    assert_eq!(own(cleanup.next()).reason(), Reason::Panicked);
    assert_eq!(snapshot.result().unwrap_err().causes().len(), 2);
    rig.assert_idle();
}

#[test]
fn a_producer_that_fails_leaves_its_guards_in_force() {
    let rig = Rig::new();
    let mut guards = Vec::new();
    let kept = &mut guards;
    let receipt = now(rig.endpoint.run(request(1), |call| async move {
        loop {
            kept.push(call.hold()?);
        }
    }))
    .unwrap();

    assert_eq!(
        own(receipt.snapshot().primary_error()).reason(),
        Reason::LimitExceeded
    );
    assert!(is_pending(receipt.wait_released()));
    drop(guards);
    rig.assert_idle();
}

#[test]
fn an_acknowledged_value_is_dropped_outside_every_lock() {
    type Value = OnDrop<Box<dyn FnMut() + Send + Sync>>;
    let runtime = Rig::new().runtime;
    let inbox = Inbox::<Value>::new(InboxOptions::default()).unwrap();
    let endpoint = Endpoint::new(&runtime, &inbox);
    let (report, seen) = std::sync::mpsc::channel();
    let watched = inbox.clone();
    let value: Value = OnDrop(Box::new(move || {
        report
            .send((runtime.inspect().active, watched.inspect().outstanding))
            .unwrap();
    }));
    now(endpoint.run(request(1), |call| async {
        call.resolve(Outcome::value(value))
    }))
    .unwrap();

    assert!(seen.try_recv().is_err());
    now(inbox.next()).unwrap().ack().unwrap();
    assert_eq!(seen.try_recv(), Ok((0, 0)));
}

#[test]
fn a_producer_and_a_sink_may_inspect_and_submit() {
    let rig = &Rig::new();
    let reenter = || {
        assert_eq!(rig.runtime.live().len(), rig.runtime.inspect().active);
        rig.finish(Outcome::value(1));
    };
    now(rig.endpoint.run(request(1), |call| async move {
        reenter();
        call.resolve(Outcome::empty())
    }))
    .unwrap();
    let sink = |_, _| async move {
        reenter();
        Ok::<_, Foreign>(())
    };
    assert!(now(rig.inbox.deliver_one(&Default::default(), sink)).unwrap());
    assert_eq!(
        (rig.runtime.inspect().accepted, rig.inbox.inspect().queued),
        (3, 2)
    );
}

#[test]
fn a_panic_while_copying_a_value_reaches_only_the_reader() {
    struct Fragile(u32);
    impl Clone for Fragile {
        fn clone(&self) -> Self {
            panic!("broken")
        }
    }
    let inbox = braidway_admission::Inbox::new(Default::default()).unwrap();
    let endpoint = braidway_admission::Endpoint::new(&Rig::new().runtime, &inbox);
    let receipt = now(endpoint.run(request(1), |call| async {
        call.resolve(Outcome::value(Fragile(7)))
    }))
    .unwrap();

    let copy = std::panic::AssertUnwindSafe(|| receipt.snapshot().value().cloned());
    assert!(std::panic::catch_unwind(copy).is_err());
    drop(receipt);
    assert_eq!(now(inbox.next()).unwrap().snapshot().value().unwrap().0, 7);
}
