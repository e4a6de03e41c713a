use braidway_admission::{CancellationToken, InboxOptions, Options, Outcome, Reason};

use crate::rig::{Foreign, Rig, now, own, request, woken_by};

#[tokio::test]
async fn a_child_has_its_own_outcome_and_record_but_no_slot() {
    let rig = Rig::limited(1, 0, 5);
    let root = rig.open(5);
    let child = rig.endpoint.start(root.child(), |call| async {
        call.resolve(Outcome::error(Foreign(1)))
    });
    let child = child.await.unwrap().wait_released().await;
    assert_eq!(
        (child.number(), child.parent(), child.depth()),
        (2, Some(1), 2)
    );
    let error = child.result().unwrap_err();
    assert_eq!((error.number(), error.parent()), (Some(2), Some(1)));
    assert_eq!(
        (rig.runtime.inspect().active, rig.inbox.inspect().queued),
        (1, 2)
    );

    root.call.resolve(Outcome::value(7)).unwrap();
    root.guard.release();
    assert_eq!(root.receipt.snapshot().result().unwrap(), Some(&7));
}

#[test]
fn the_last_descendant_releases_the_family_and_ends_close() {
    let rig = Rig::new();
    let root = rig.open(1);
    let child = now(rig.submit(root.child())).unwrap();
    let grandchild = now(rig.submit(child.child())).unwrap();
    drop((root.guard, child.guard));

    let live = rig.runtime.live();
    let seen: Vec<_> = live
        .iter()
        .map(|it| (it.label, it.parent, it.guards))
        .collect();
    assert_eq!(
        seen,
        [
            ("test.call", None, 0),
            ("test.child", Some(1), 0),
            ("test.child", Some(2), 1)
        ]
    );
    woken_by(rig.runtime.close(), || grandchild.guard.release());
    assert!(root.receipt.snapshot().is_released() && child.receipt.snapshot().is_released());
    assert_eq!(rig.runtime.live(), []);
    rig.assert_idle();
}

#[test]
fn a_family_is_bounded_by_depth_and_live_size_and_never_queues() {
    let options = Options {
        max_depth: 2,
        max_tasks: 3,
        max_queued: 9,
        ..Options::default()
    };
    let rig = Rig::with(options, InboxOptions::default());
    let root = rig.open(1);
    let first = now(rig.submit(root.child())).unwrap();
    assert_eq!(rig.refusal(first.child()), Reason::LimitExceeded);
    let _second = now(rig.submit(root.child())).unwrap();
    assert_eq!(rig.refusal(root.child()), Reason::LimitExceeded);
    let refused = now(rig.submit(root.child())).unwrap_err();
    assert_eq!((refused.number(), refused.parent()), (None, Some(1)));

    drop(first);
    now(rig.submit(root.child())).unwrap();
}

#[test]
fn a_scope_serves_only_its_own_runtime_and_a_live_parent() {
    let rig = Rig::new();
    let root = rig.open(1);
    let child = root.child();
    assert_eq!(Rig::new().refusal(child.clone()), Reason::InvalidHandle);
    assert_eq!(
        rig.refusal(root.call.scope().child("a", 0)),
        Reason::InvalidRequest
    );
    root.guard.release();
    assert_eq!(rig.refusal(child), Reason::Closed);
}

#[test]
fn cancellation_flows_down_at_once_and_never_up() {
    let rig = Rig::new();
    let token = CancellationToken::new();
    let root = now(rig.submit(request(1).cancelled_by(token.clone()))).unwrap();
    let [child, sibling] = [(); 2].map(|()| now(rig.submit(root.child())).unwrap());
    let [grandchild, nephew] = [&child, &sibling].map(|it| now(rig.submit(it.child())).unwrap());

    woken_by(nephew.call.cancellation().cancelled(), || {
        sibling.call.cancel()
    });
    assert!(!root.call.cancellation().is_cancelled() && !child.call.cancellation().is_cancelled());
    woken_by(grandchild.call.cancellation().cancelled(), || {
        token.cancel()
    });
    let fresh = grandchild.child().cancelled_by(CancellationToken::new());
    assert_eq!(rig.refusal(fresh), Reason::Closed);
}

#[tokio::test]
async fn a_child_whose_ancestor_is_cancelled_before_dispatch_is_skipped() {
    let rig = Rig::new();
    let root = rig.open(1);
    let child = now(rig.endpoint.start(root.child(), |call| async {
        call.resolve(Outcome::value(7))
    }));
    root.call.cancel();
    let snapshot = child.unwrap().wait_released().await;
    assert_eq!(own(snapshot.primary_error()).reason(), Reason::Closed);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_child_that_races_its_parents_release_is_refused_or_awaited() {
    for _ in 0..500 {
        let rig = Rig::new();
        let root = rig.open(1);
        let (request, receipt) = (root.child(), root.receipt.clone());
        let child = tokio::spawn(rig.endpoint.start(request, |call| async move {
            call.resolve(Outcome::value(receipt.snapshot().is_released().into()))
        }));
        tokio::spawn(async move { root.guard.release() });

        root.receipt.wait_released().await;
        match child.await.unwrap() {
            Ok(child) => {
                let child = child.snapshot();
                assert_eq!((child.is_released(), child.value()), (true, Some(&0)));
            }
            Err(error) => assert_eq!(error.reason(), Reason::Closed),
        }
        rig.assert_idle();
    }
}
