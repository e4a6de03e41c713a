//! Timers and expiry, in event time and by the database's clock.

use std::time::{Duration, SystemTime};

use braidway::graph::window::Windows;
use braidway::pipeline::{KeyBy, KeyContext, Status};
use braidway::testing::{self, Collector};
use braidway::{Engine, Pipeline};
use braidway_testbed::{TestDatabase, on_both_databases};

use crate::rig::{Event, Rig, store, time};

on_both_databases!(
    timers_fire_in_order_as_event_time_passes_and_outlive_the_engine,
    a_timer_can_cancel_a_later_one_that_is_due,
    a_periodic_timer_stops_after_the_end_of_the_input,
    timers_fire_by_the_clock_of_the_database_after_a_restart,
    windows_without_event_time_close_by_the_clock_of_the_database,
    a_timer_that_fails_stops_the_run_and_fires_after_the_fix,
    state_expires_in_event_time_and_its_rows_go,
    state_expires_by_the_clock_of_the_database_and_its_rows_go,
);

const SECOND: Duration = Duration::from_secs(1);

fn in_event_time() -> KeyBy<Event, char> {
    KeyBy::new(|event: &Event| event.0).event_time(time)
}

async fn timers_fire_in_order_as_event_time_passes_and_outlive_the_engine(database: &TestDatabase) {
    /// A key, a time, and the timers that it sets and cancels.
    type Order = (char, u64, Vec<u32>, Vec<u32>);
    let orders: Vec<Order> = vec![
        ('a', 1, vec![40, 12, 30, 20, 10, 35], vec![]),
        ('b', 2, vec![20, 41], vec![30]),
        ('a', 3, vec![10], vec![20]),
        ('c', 12, vec![], vec![]),
    ];
    let (input, output) = (testing::source(orders).endless(), Collector::new());
    let fired = async |key: char| {
        let engine = Engine::open(database.url()).await.unwrap();
        let by = KeyBy::new(|it: &Order| it.0).event_time(|it| Duration::from_secs(it.1));
        let timers = Pipeline::read("orders", input.clone()).keyed(
            "timers",
            by,
            |key: &mut KeyContext<char, (), Event>, (_, _, set, cancelled): Order| {
                set.into_iter().for_each(|at| key.set_timer(at * SECOND));
                cancelled
                    .into_iter()
                    .for_each(|at| key.cancel_timer(at * SECOND));
                Ok(())
            },
            |key| {
                assert!(!key.has_ended() && key.watermark() >= Some(key.time()));
                key.emit((*key.key(), key.time().as_secs()));
                Ok(())
            },
        );
        let run = timers.write("out", output.clone()).run(&engine);
        run.until_idle().await.unwrap();
        let fired = output.items().into_iter().filter(|it| it.0 == key);
        Vec::from_iter(fired.map(|it| it.1))
    };

    assert_eq!(fired('a').await, [10, 12]);
    input.push(('a', 13, vec![], vec![35]));
    input.push(('c', 40, vec![], vec![]));
    assert_eq!(fired('a').await, [10, 12, 30, 40]);
    // One that is set behind the watermark needs no further event.
    input.push(('b', 40, vec![25], vec![]));
    assert_eq!(fired('b').await, [20, 25]);
}

async fn a_timer_can_cancel_a_later_one_that_is_due(database: &TestDatabase) {
    let rig = Rig::new(database).await;
    // The second is in the first one's round, or in a later one.
    for chunk in [1, 100] {
        let events = Pipeline::read(&format!("by {chunk}"), testing::source(vec![('a', 100)]));
        let timers = events.chunk_size(chunk).keyed(
            "timers",
            in_event_time(),
            |key: &mut KeyContext<char, Vec<u64>, Vec<u64>>, _| {
                (1..=9).for_each(|n| key.set_timer(10 * n * SECOND));
                Ok(())
            },
            |key| {
                let now = key.time();
                key.state().get_or_insert_default().push(now.as_secs());
                match now.as_secs() {
                    10 => key.set_timer(15 * SECOND),
                    20 => (3..=8).for_each(|n| key.cancel_timer(10 * n * SECOND)),
                    90 => {
                        let fired = key.state().take().unwrap();
                        key.emit(fired);
                    }
                    _ => {}
                }
                Ok(())
            },
        );

        store(timers).run(&rig.engine).await.unwrap();

        assert_eq!(rig.take().await, ["[10, 15, 20, 90]"]);
        assert_eq!(rig.count("braidway_state").await, 0);
    }
}

async fn a_periodic_timer_stops_after_the_end_of_the_input(database: &TestDatabase) {
    let rig = Rig::new(database).await;
    for chunk in [1, 100] {
        let (input, output) = (
            testing::source(vec![('a', 1), ('b', 395)]),
            Collector::new(),
        );
        let events = Pipeline::read(&format!("by {chunk}"), input).chunk_size(chunk);
        let ticks = events.keyed(
            "ticks",
            in_event_time(),
            |key: &mut KeyContext<char, (), u64>, event: Event| {
                if event.0 == 'a' {
                    key.set_timer(10 * SECOND);
                }
                Ok(())
            },
            |key| {
                assert!(key.has_ended());
                key.emit(key.time().as_secs());
                key.set_timer(key.time() + 10 * SECOND);
                Ok(())
            },
        );

        let run = ticks.write("out", output.clone()).run(&rig.engine);

        assert_eq!(run.await.unwrap().status, Status::Finished);
        assert_eq!(output.items(), Vec::from_iter((10..=410).step_by(10)));
        assert_eq!(rig.count("braidway_state").await, 0);
    }
}

async fn timers_fire_by_the_clock_of_the_database_after_a_restart(database: &TestDatabase) {
    const SOON: Duration = Duration::from_millis(200);
    let (rig, input) = (
        Rig::new(database).await,
        testing::source(vec!['a']).endless(),
    );
    let pipeline = || {
        store(Pipeline::read("keys", input.clone()).keyed(
            "timers",
            |key: &char| *key,
            |key: &mut KeyContext<char, Vec<Duration>, Vec<Duration>>, _| {
                let now = key.time();
                *key.state() = Some(vec![now]);
                for n in [3, 1, 2, 1_000_000] {
                    key.set_timer(now + n * SOON / 2);
                }
                key.cancel_timer(now + SOON);
                Ok(())
            },
            |key| {
                let (now, clock) = (key.time(), SystemTime::UNIX_EPOCH.elapsed()?);
                assert!(now <= clock + SOON / 4, "it is early");
                let times = key.state().as_mut().unwrap();
                times.push(now - times[0]);
                if let fired @ [_, _] = &times[1..] {
                    let fired = fired.to_vec();
                    key.emit(fired);
                }
                Ok(())
            },
        ))
    };
    let stored = database.until("SELECT DISTINCT stage FROM braidway_state", &["1"]);
    pipeline().run(&rig.engine).abort_on(stored).await.unwrap();

    let engine = Engine::open(database.url()).await.unwrap();
    let fired = database.until("SELECT line FROM lines", &["[100ms, 300ms]"]);
    let report = pipeline().run(&engine).stop_on(fired).await.unwrap();

    let account = "1 read + 1 added = 1 written + 0 rejected + 1 absorbed";
    assert_eq!(report.account.to_string(), account);
    assert_eq!(rig.count("braidway_state").await, 2);
}

async fn windows_without_event_time_close_by_the_clock_of_the_database(database: &TestDatabase) {
    let rig = Rig::new(database).await;
    let input = testing::source(vec!['a', 'a']).endless();
    let windows = Windows::sliding(SECOND / 10, SECOND / 20);
    let counts = Pipeline::read("keys", input)
        .window("count", windows, |key| *key, |n: &mut u32, _| *n += 1)
        .map("flatten", |it| (it.end - it.start, it.value));

    let closed = database.until("SELECT count(*) FROM lines", &["2"]);
    let run = store(counts).run(&rig.engine).stop_on(closed);

    assert_eq!(run.await.unwrap().account.written, 2);
    assert_eq!(rig.take().await, ["(100ms, 2)"; 2]);
    assert_eq!(rig.count("braidway_state").await, 0);
}

async fn a_timer_that_fails_stops_the_run_and_fires_after_the_fix(database: &TestDatabase) {
    let rig = Rig::new(database).await;
    let run = |fault: &'static str| {
        let events = Pipeline::read(
            "events",
            testing::source(vec![('a', 1), ('a', 2), ('b', 3)]),
        );
        let counts = events.keyed(
            "counts",
            in_event_time(),
            |key: &mut KeyContext<char, u32, (char, u32)>, _| {
                *key.state().get_or_insert(0) += 1;
                key.set_timer(60 * SECOND);
                Ok(())
            },
            move |key| {
                let count = key.state().take().unwrap();
                key.emit((*key.key(), count));
                match (*key.key(), fault) {
                    ('a', "an error") => Err(fault.into()),
                    ('a', "a panic") => panic!("{fault}"),
                    _ => Ok(()),
                }
            },
        );
        store(counts).run(&rig.engine)
    };

    for fault in ["an error", "a panic"] {
        let error = run(fault).await.unwrap_err().to_string();
        let start = "the state of key \"a\" of `counts` has a timer that failed";
        assert!(error.contains(start) && error.contains(fault), "{error}");
    }

    assert_eq!(run("none").await.unwrap().status, Status::Finished);
    assert_eq!(rig.take().await, ["('a', 2)", "('b', 1)"]);
}

async fn state_expires_in_event_time_and_its_rows_go(database: &TestDatabase) {
    let rig = Rig::new(database).await;
    let input = testing::source(vec![('a', 1), ('b', 2), ('a', 10), ('c', 11)]).endless();
    let run = async |events: &[Event]| {
        events.iter().for_each(|&event| input.push(event));
        let by = in_event_time().expire_after(10 * SECOND);
        let firsts = store(Pipeline::read("events", input.clone()).distinct("firsts", by));
        firsts.run(&rig.engine).until_idle().await.unwrap()
    };

    run(&[]).await;
    assert_eq!(rig.take().await, ["('a', 1)", "('b', 2)", "('c', 11)"]);

    // A repeat has kept `a` for longer.
    run(&[('b', 12), ('a', 19)]).await;
    assert_eq!(rig.take().await, ["('b', 12)"]);
    assert_eq!(rig.count("braidway_state").await, 3);

    run(&[('d', 29)]).await;
    assert_eq!(rig.count("braidway_state").await, 1);

    let report = run(&[('a', 19)]).await;
    assert_eq!(rig.take().await, ["('d', 29)"]);
    let reason = &rig.rejects(&report).await[0].reason;
    assert!(
        reason.contains("the state of its time has expired"),
        "{reason}"
    );
}

async fn state_expires_by_the_clock_of_the_database_and_its_rows_go(database: &TestDatabase) {
    let rig = Rig::new(database).await;
    let input = testing::source(vec!['a', 'a']).endless();
    let by = KeyBy::new(|key: &char| *key).expire_after(Duration::from_millis(50));
    let counts = Pipeline::read("keys", input.clone()).scan("counts", by, |n: &mut u32, _| {
        *n += 1;
        [*n]
    });

    let run = store(counts).run(&rig.engine).stop_on(async {
        assert_eq!(rig.wait_for(2).await, ["1", "2"]);
        database
            .until("SELECT stage FROM braidway_state", &[])
            .await;
        input.push('a');
        assert_eq!(rig.wait_for(1).await, ["1"]);
    });

    assert_eq!(run.await.unwrap().account.written, 3);
}
