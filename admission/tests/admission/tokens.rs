use braidway_admission::{CancellationToken, Reason, Request};

use crate::rig::{Rig, now, request, woken_by};

#[test]
fn either_token_ends_a_queued_wait() {
    for add in [Request::cancelled_by, Request::setup_cancelled_by] {
        let rig = Rig::limited(1, 1, 10);
        let _running = rig.open(1);
        let token = CancellationToken::new();
        let waiter = rig.submit(add(request(1), token.clone()));
        let error = woken_by(waiter, || token.cancel()).unwrap_err();
        assert_eq!(error.reason(), Reason::WaitInterrupted);
    }
}

#[test]
fn a_transaction_survives_its_setup_unless_one_token_serves_both() {
    for shared in [false, true] {
        let rig = Rig::new();
        let setup = CancellationToken::new();
        let lifetime = if shared {
            setup.clone()
        } else {
            CancellationToken::new()
        };
        let request = request(1)
            .setup_cancelled_by(setup.clone())
            .cancelled_by(lifetime);
        let transaction = now(rig.submit(request)).unwrap();

        woken_by(transaction.call.setup().cancelled(), || setup.cancel());
        assert_eq!(transaction.call.cancellation().is_cancelled(), shared);
        assert_eq!(now(rig.submit(transaction.child())).is_err(), shared);
    }
}

#[test]
fn a_second_token_does_not_detach_the_first() {
    let (rig, first) = (Rig::new(), CancellationToken::new());
    let request = request(1)
        .cancelled_by(first.clone())
        .cancelled_by(CancellationToken::new());
    let open = now(rig.submit(request)).unwrap();
    first.cancel();
    assert!(open.call.cancellation().is_cancelled() && open.call.setup().is_cancelled());
}
