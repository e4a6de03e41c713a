//! Slab pools: the bound, the waits, and that each payload is dropped exactly once.

use std::{
    cell::Cell,
    panic::{AssertUnwindSafe, catch_unwind},
    pin::pin,
    sync::Arc,
    thread,
    time::Duration,
};

use braidway_graph::{
    Edge, Graph, Overflow,
    slab::{Handle, Pool, Unique},
};

use crate::fixtures::{Alarm, both_rings, start};

fn counts<T, A>(pool: &Pool<T, A>) -> (u64, u64, usize, u64) {
    let all = pool.statistics();
    (all.acquired, all.released, all.available, all.leaked)
}

#[test]
fn a_pool_needs_a_capacity_within_the_limits() {
    for capacity in [0, usize::MAX] {
        let error = Pool::<u8>::new("frames", capacity).unwrap_err().to_string();
        let expected = format!("pool `frames` has capacity {capacity}; use 1 to 67108864");
        assert_eq!(error, expected);
    }
}

#[test]
fn a_pool_bounds_and_counts_what_is_outstanding() {
    let pool = Pool::new("numbers", 3).unwrap();
    let taken = [1, 2].map(|n| pool.blocking_acquire().fill(n));
    let vacancy = pool.try_acquire().unwrap();
    assert!(pool.try_acquire().is_none());
    assert_eq!(counts(&pool), (3, 0, 0, 3));
    drop(vacancy);
    assert_eq!(counts(&pool), (3, 1, 1, 2));
    assert_eq!(taken.map(|n| *n), [1, 2]);
    assert_eq!(counts(&pool), (3, 3, 3, 0));
}

#[test]
fn the_last_owner_drops_the_payload_and_frees_the_slot() {
    let (pool, token) = (Pool::new("tokens", 1).unwrap(), Arc::new(()));
    let first = pool.blocking_acquire().fill(Arc::clone(&token));
    let (retained, mut last) = (first.retain(), first.clone());
    assert!(std::ptr::eq(&*first, &*last));
    drop(first);
    assert!(Handle::get_mut(&mut last).is_none());
    drop(retained);
    assert!(Handle::get_mut(&mut last).is_some());
    assert_eq!((Arc::strong_count(&token), counts(&pool).2), (2, 0));
    drop(last);
    assert_eq!((Arc::strong_count(&token), counts(&pool).2), (1, 1));
}

#[test]
fn a_filled_pool_reuses_its_values_and_drops_them_after_its_last_handle() {
    let token = Arc::new(());
    let pool = Pool::filled("counters", 2, || (0, Arc::clone(&token))).unwrap();
    for _ in 0..10 {
        pool.blocking_acquire().0 += 1;
    }
    let both = [(); 2].map(|()| pool.blocking_acquire().share());
    drop(pool);
    assert_eq!(both[0].0 + both[1].0, 10);
    assert_eq!(Arc::strong_count(&token), 3);
    drop(both);
    assert_eq!(Arc::strong_count(&token), 1);
}

#[test]
fn a_payload_that_panics_in_drop_still_frees_its_slot() {
    struct Bomb;

    impl Drop for Bomb {
        fn drop(&mut self) {
            panic!("dropped");
        }
    }

    let pool = Pool::new("bombs", 1).unwrap();
    let bomb = pool.blocking_acquire().fill(Bomb);
    catch_unwind(AssertUnwindSafe(|| drop(bomb))).unwrap_err();
    assert_eq!(counts(&pool), (1, 1, 1, 0));
}

#[test]
fn a_value_that_a_stage_keeps_is_never_overwritten() {
    let pool = Pool::filled("numbers", 1, || Cell::new(0)).unwrap();
    let (keep, kept) = std::sync::mpsc::channel();
    let mut graph = Graph::builder("g");
    let (mut numbers, flow) = graph.single_source::<Unique<Cell<u32>>>("in");
    flow.pool(&pool)
        .sink("keep", move |n| keep.send(n).unwrap());
    let running = start(graph);

    let number = pool.blocking_acquire();
    number.set(7);
    numbers.blocking_send(number).unwrap();
    running.stop().unwrap();
    let wait = Duration::from_millis(5);
    assert!(pool.blocking_acquire_timeout(wait).is_none());
    assert_eq!(pool.statistics().leaked, 1);
    assert_eq!(kept.recv().unwrap().get(), 7);
    assert!(pool.blocking_acquire_timeout(Duration::MAX).is_some());
}

#[test]
fn a_waiter_that_gives_up_passes_its_wake_up_on() {
    let pool = Pool::<u8>::new("one", 1).unwrap();
    let taken = pool.blocking_acquire();
    let alarms = [Alarm::new(), Alarm::new()];
    let (mut first, mut second) = (Box::pin(pool.acquire()), pin!(pool.acquire()));
    assert!(first.as_mut().poll(&mut alarms[0].context()).is_pending());
    assert!(second.as_mut().poll(&mut alarms[1].context()).is_pending());

    drop(taken);
    assert_eq!(alarms.each_ref().map(Alarm::take), [1, 0]);
    drop(first);
    assert_eq!(alarms[1].take(), 1);
    assert!(second.poll(&mut alarms[1].context()).is_ready());
}

#[test]
fn rival_threads_and_tasks_never_share_a_slot() {
    let pool = Pool::filled("counters", 2, || 0).unwrap();
    thread::scope(|scope| {
        for rival in 0..4 {
            let pool = &pool;
            scope.spawn(move || {
                for _ in 0..200 {
                    let mut counter = match rival % 2 {
                        0 => pool.blocking_acquire(),
                        _ => futures_executor::block_on(pool.acquire()),
                    };
                    let before = *counter;
                    thread::yield_now();
                    *counter = before + 1;
                }
            });
        }
    });
    assert_eq!(counts(&pool), (800, 800, 2, 0));
    let both = [(); 2].map(|()| pool.blocking_acquire());
    assert_eq!(*both[0] + *both[1], 800);
}

#[test]
fn shedding_and_aborting_leak_no_slot() {
    let pool = Pool::new("numbers", 3).unwrap();
    for (mut outlet, inlet, running) in both_rings(Edge::new(2).overflow(Overflow::DropLatest)) {
        for n in 0..10 {
            let handle = pool.try_acquire().unwrap().fill(n);
            outlet.blocking_send(handle).unwrap();
        }
        assert_eq!(pool.statistics().leaked, 2);
        running.abort();
        drop(inlet);
        assert_eq!(pool.statistics().leaked, 0);
    }
}

#[test]
fn a_failure_frees_the_slots_that_a_producer_waits_for() {
    let pool = Pool::new("numbers", 4).unwrap();
    let mut graph = Graph::builder("g");
    let (mut numbers, flow) = graph.single_source::<Handle<u32>>("in");
    flow.sink("fragile", |n| assert_ne!(*n, 20));
    let running = start(graph);

    let refused = (0..).find(|&n| {
        let handle = pool.blocking_acquire().fill(n);
        numbers.blocking_send(handle).is_err()
    });
    assert!(refused > Some(20));
    assert_eq!(crate::fixtures::failure(&running).node, "fragile");
    assert_eq!(pool.statistics().leaked, 0);
}
