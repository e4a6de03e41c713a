use braidway_admission::{Options, Outcome, Reason, Runtime, until};

use crate::rig::{Rig, cancelled, now, request, woken_by};

#[test]
fn close_refuses_fails_waiters_cancels_and_waits() {
    let rig = Rig::limited(1, 1, 0);
    let open = rig.open(1);
    let waiter = woken_by(rig.submit(request(1)), || drop(rig.runtime.close()));
    assert_eq!(waiter.unwrap_err().reason(), Reason::Closed);
    assert_eq!(rig.refusal(request(1)), Reason::Closed);
    assert!(open.call.cancellation().is_cancelled());

    let interrupted = now(until(&cancelled(), rig.runtime.close())).unwrap_err();
    assert_eq!(interrupted.reason(), Reason::WaitInterrupted);
    let usage = rig.runtime.inspect();
    assert!(usage.closing && !usage.closed);

    open.call.resolve(Outcome::error("lost")).unwrap();
    woken_by(rig.runtime.close(), || open.guard.release());
    assert!(rig.runtime.inspect().closed);
    rig.assert_idle();
    let evidence = rig.inbox.inspect();
    assert_eq!((evidence.queued, evidence.sealed), (1, false));
    assert!(!rig.owner.is_cancelled());
}

#[test]
fn close_does_not_wait_for_a_rejected_caller() {
    let rig = Rig::limited(1, 1, 0);
    let open = rig.open(1);
    let granted = rig.enqueue(request(1));
    drop(open);

    now(rig.runtime.close());
    assert_eq!(now(granted).unwrap_err().reason(), Reason::Closed);
    rig.assert_idle();
}

#[test]
fn cancelling_the_owner_begins_close() {
    let rig = Rig::new();
    let open = rig.open(1);
    woken_by(open.call.cancellation().cancelled(), || rig.owner.cancel());
    assert_eq!(rig.refusal(request(1)), Reason::Closed);
    drop(open);
    assert!(rig.runtime.inspect().closed);

    let late = Runtime::new(&rig.owner, Options::default()).unwrap_err();
    assert_eq!(late.reason(), Reason::Closed);
}

#[test]
fn dropping_handles_alters_no_operation() {
    let rig = Rig::new();
    let open = rig.open(1);
    drop(rig);
    assert!(!open.call.cancellation().is_cancelled());
    open.call.resolve(Outcome::value(7)).unwrap();
    open.guard.release();
    assert_eq!(now(open.receipt.wait_released()).value(), Some(&7));
}
