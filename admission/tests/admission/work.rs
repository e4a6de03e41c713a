use std::{future::pending, sync::mpsc, thread};

use braidway_admission::{Call, InboxOptions, Options, Outcome, Reason};
use tokio::{runtime::Builder, sync::oneshot};
use tokio_util::sync::CancellationToken;

use crate::rig::{OnDrop, Rig, is_pending, now, own, request, woken_by};

#[tokio::test]
async fn a_started_call_outlives_its_caller() {
    let rig = Rig::new();
    let (proceed, told) = oneshot::channel();
    let (reply, replied) = oneshot::channel();
    let submission = rig.endpoint.start(request(1), |call| async move {
        told.await.unwrap();
        reply.send("rows").unwrap();
        call.resolve(Outcome::value(7))
    });
    tokio::spawn(async { drop(submission.await.unwrap()) })
        .await
        .unwrap();

    proceed.send(()).unwrap();
    assert_eq!(replied.await, Ok("rows"));
    let delivery = rig.inbox.next_released().await.unwrap();
    assert_eq!(delivery.snapshot().value(), Some(&7));
    rig.assert_idle();
}

#[test]
fn start_spawns_where_it_is_told_to() {
    let rig = Rig::new();
    let nowhere = now(rig.endpoint.start(request(1), |_| async { Ok(()) }));
    assert_eq!(nowhere.unwrap_err().reason(), Reason::InvalidHandle);
    assert_eq!(rig.inbox.inspect().outstanding, 0);

    let there = Builder::new_multi_thread()
        .worker_threads(1)
        .thread_name("there")
        .build()
        .unwrap();
    let endpoint = rig.endpoint.spawning_on(there.handle().clone());
    Builder::new_current_thread()
        .build()
        .unwrap()
        .block_on(async {
            let producer = |call: Call<u32>| async {
                assert_eq!(thread::current().name(), Some("there"));
                call.resolve(Outcome::value(7))
            };
            let receipt = endpoint.start(request(1), producer).await.unwrap();
            assert_eq!(receipt.wait().await.value(), Some(&7));
        });
}

#[test]
fn a_task_that_never_runs_drops_its_producer_and_then_releases() {
    let rig = Rig::new();
    let tokio = Builder::new_current_thread().build().unwrap();
    let endpoint = rig.endpoint.clone().spawning_on(tokio.handle().clone());
    let (runtime, (report, active)) = (rig.runtime.clone(), mpsc::channel());
    let owned = OnDrop(move || report.send(runtime.inspect().active).unwrap());
    let receipt = now(endpoint.start(request(1), |_| async {
        drop(owned);
        Ok(())
    }));

    drop(tokio);
    assert_eq!(active.try_recv(), Ok(1));
    let snapshot = now(receipt.unwrap().wait_released());
    assert_eq!(
        own(snapshot.primary_error()).reason(),
        Reason::MissingOutcome
    );
    rig.assert_idle();
}

#[test]
fn dropping_a_run_drops_its_producer_and_then_releases() {
    let rig = Rig::new();
    let mut active = 0;
    let owned = OnDrop(|| active = rig.runtime.inspect().active);
    assert!(is_pending(rig.endpoint.run(request(1), |_| async {
        let _owned = owned;
        pending().await
    })));

    assert_eq!(active, 1);
    let snapshot = now(rig.inbox.next_released()).unwrap().snapshot();
    assert_eq!(
        own(snapshot.primary_error()).reason(),
        Reason::MissingOutcome
    );
    rig.assert_idle();
}

#[tokio::test]
async fn cancellation_before_dispatch_skips_the_producer() {
    let rig = Rig::new();
    let token = CancellationToken::new();
    let request = request(1).cancelled_by(token.clone());
    let receipt = now(rig
        .endpoint
        .start(request, |call| async { call.resolve(Outcome::value(7)) }));
    token.cancel();

    let snapshot = receipt.unwrap().wait_released().await;
    assert_eq!(own(snapshot.primary_error()).reason(), Reason::Closed);
    assert_eq!(snapshot.value(), None);
    assert_eq!(rig.inbox.inspect().queued, 1);
}

#[test]
fn finishing_inside_the_producer_frees_nothing() {
    let rig = Rig::new();
    let receipt = now(rig.endpoint.run(request(5), |call| async {
        call.hold()?.release();
        call.resolve(Outcome::empty())?;
        assert_eq!(rig.runtime.inspect().active_bytes, 5);
        assert!(is_pending(rig.inbox.next_released()));
        // No lock is held, so a producer may submit too.
        rig.finish(Outcome::empty());
        Ok(())
    }));
    receipt.unwrap().snapshot().result().unwrap();
    rig.assert_idle();
}

#[test]
fn the_last_guard_releases() {
    let rig = Rig::with(
        Options {
            max_holds: 2,
            ..Options::default()
        },
        InboxOptions::default(),
    );
    let open = rig.open(1);
    let second = open.call.hold().unwrap();
    assert_eq!(
        open.call.hold().unwrap_err().reason(),
        Reason::LimitExceeded
    );
    open.guard.release();
    let third = open.call.hold().unwrap();
    drop(second);
    assert_eq!(rig.runtime.inspect().active, 1);

    woken_by(open.receipt.wait_released(), || {
        thread::spawn(|| drop(third)).join().unwrap()
    });
    rig.assert_idle();
    assert_eq!(
        open.call.hold().unwrap_err().reason(),
        Reason::AuthorityReleased
    );
}

#[test]
fn cancellation_releases_nothing_and_holding_does_not_clear_it() {
    let rig = Rig::new();
    let token = CancellationToken::new();
    let submit = || now(rig.submit(request(1).cancelled_by(token.clone()))).unwrap();
    let (first, second) = (submit(), submit());

    woken_by(first.call.cancellation().cancelled(), || {
        first.call.cancel()
    });
    assert!(!second.call.cancellation().is_cancelled());
    woken_by(second.call.cancellation().cancelled(), || token.cancel());

    let _late = second.call.hold().unwrap();
    second.guard.release();
    assert!(second.call.cancellation().is_cancelled());
    assert_eq!(rig.runtime.inspect().active, 2);
}
