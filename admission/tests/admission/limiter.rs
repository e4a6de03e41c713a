use std::{
    cell::Cell,
    future::{pending, ready},
};

use braidway_admission::{Limiter, Observer, Phase, Reason};
use futures_util::future::join_all;

use crate::{
    observer::drain,
    rig::{Rig, is_pending, now},
};

#[tokio::test]
async fn a_burst_waits_its_turn_with_nothing_to_drain() {
    let limiter = Limiter::new(3).unwrap();
    let (running, most) = (&Cell::new(0), &Cell::new(0));
    let calls = (0..500).map(|n| {
        limiter.call("test.call", async move {
            running.set(running.get() + 1);
            most.set(most.get().max(running.get()));
            tokio::task::yield_now().await;
            running.set(running.get() - 1);
            Ok::<_, ()>(n)
        })
    });
    let results = join_all(calls).await.into_iter();
    assert!(results.map(|result| result.unwrap().unwrap()).eq(0..500));
    assert_eq!(most.get(), 3);
}

#[test]
fn the_caller_gets_its_own_error_and_the_observer_sees_a_failure() {
    let observer = Observer::new(3).unwrap();
    let limiter = Limiter::new(1).unwrap().observed_by(&observer);
    assert_eq!(
        now(limiter.call("test.call", ready(Err::<(), _>(7)))).unwrap(),
        Err(7)
    );
    assert_eq!(drain(&observer)[2], (Phase::Released, true));
}

#[test]
fn a_dropped_or_panicking_call_frees_its_place_and_close_refuses() {
    async fn panics() -> Result<(), ()> {
        panic!("broken")
    }
    let rig = Rig::limited(1, 0, 0);
    let limiter = Limiter::on(&rig.runtime);
    assert!(is_pending(
        limiter.call("test.call", pending::<Result<(), ()>>())
    ));
    let call = || {
        now(limiter.call("test.call", panics()))
            .unwrap_err()
            .reason()
    };
    assert_eq!(call(), Reason::Panicked);
    now(rig.runtime.close());
    assert_eq!(call(), Reason::Closed);
}

#[tokio::test]
async fn a_call_may_borrow_and_move_between_threads() {
    let limiter = Limiter::new(1).unwrap();
    let task = tokio::spawn(async move {
        let text = String::from("7");
        limiter
            .call("test.parse", async { text.parse::<u32>() })
            .await
    });
    assert_eq!(task.await.unwrap().unwrap(), Ok(7));
}
