//! Keyed stages among the other parts of a pipeline, in several engines, and under control.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Barrier};
use std::time::Duration;

use braidway::pipeline::{Calls, KeyBy, KeyContext, RunId, Status};
use braidway::testing::{self, Collector};
use braidway::{BoxError, Engine, Pipeline};
use braidway_testbed::{TestDatabase, on_both_databases};
use parking_lot::Mutex;
use tokio::task::spawn_blocking;
use tokio_util::sync::CancellationToken;

use crate::rig::{Event, Rig, per_minute, store, time};
use crate::topic::{Layout, Topic};

on_both_databases!(
    a_keyed_stage_can_be_in_a_branch_beside_a_plain_sink,
    outputs_have_distinct_idempotency_keys_that_outlive_a_crash,
    an_engine_that_joins_takes_key_groups_and_leaves_them_again,
    a_round_whose_groups_were_claimed_meanwhile_changes_nothing,
    a_paused_run_keeps_its_windows_open,
    a_stop_closes_no_window_of_a_bounded_input,
    a_cancel_closes_no_window_and_deleting_the_run_removes_them,
);

async fn a_keyed_stage_can_be_in_a_branch_beside_a_plain_sink(database: &TestDatabase) {
    let (rig, plain) = (Rig::new(database).await, Collector::new());
    let events = vec![('a', 70), ('a', 1), ('b', 2), ('a', 3)];
    let run = || {
        Pipeline::read("events", testing::source(events.clone()))
            .chunk_size(2)
            .branch("counts", |events| store(per_minute(events)))
            .write("plain", plain.clone())
            .run(&rig.engine)
    };

    run().crash_after_commit(1).await.unwrap();
    let report = run().await.unwrap();

    let account = "4 read + 7 added = 7 written + 0 rejected + 4 absorbed";
    assert_eq!(report.account.to_string(), account);
    assert_eq!(
        rig.take().await,
        ["('a', 0, 2)", "('a', 60, 1)", "('b', 0, 1)"]
    );
    assert_eq!(plain.items(), events);
}

async fn outputs_have_distinct_idempotency_keys_that_outlive_a_crash(database: &TestDatabase) {
    /// What made it, its key and time, and which of two it is.
    type Output = (char, Event, u8);
    fn emit(key: &mut KeyContext<char, (), Output>, maker: char) -> Result<(), BoxError> {
        (0..2).for_each(|nth| key.emit((maker, (*key.key(), key.time().as_secs()), nth)));
        Ok(())
    }
    let rig = Rig::new(database).await;
    let seen = Arc::new(Mutex::new(BTreeMap::<Output, Vec<_>>::new()));
    // It is cut off in a call for an output of an item or of a timer, or not at all.
    for (cut_at, chunk) in [('i', 100), ('t', 3), ('-', 1)] {
        let (seen, cut) = (seen.clone(), CancellationToken::new());
        let signal = cut.clone().cancelled_owned();
        let call = move |output: Output, key| {
            seen.lock().entry(output).or_default().push(key);
            let cut = cut.clone();
            async move {
                if output.0 == cut_at {
                    cut.cancel();
                    std::future::pending().await
                }
                Ok::<_, BoxError>(output)
            }
        };
        let input = testing::source(vec![('a', 1), ('b', 1), ('a', 2), ('c', 3)]);
        let outputs = Pipeline::read("events", input)
            .chunk_size(chunk)
            .keyed(
                "twice",
                KeyBy::new(|event: &Event| event.0).event_time(time),
                |key, _| {
                    key.set_timer(key.time() + Duration::from_mins(1));
                    emit(key, 'i')
                },
                |key| emit(key, 't'),
            )
            .try_map_async_with_key("call", Calls::new(32), call)
            .durable("called");
        store(outputs)
            .run(&rig.engine)
            .abort_on(signal)
            .await
            .unwrap();
    }

    let seen = seen.lock().clone();
    let once = Vec::from_iter(seen.keys().map(|it| format!("{it:?}")));
    assert_eq!((once.len(), rig.take().await), (16, once));
    for maker in ['i', 't'] {
        assert!(
            seen.iter()
                .any(|(it, keys)| it.0 == maker && keys.len() > 1)
        );
    }
    assert!(
        seen.values()
            .all(|keys| keys.iter().all(|key| *key == keys[0]))
    );
    assert_eq!(BTreeSet::from_iter(seen.values().flatten()).len(), 16);
}

async fn an_engine_that_joins_takes_key_groups_and_leaves_them_again(database: &TestDatabase) {
    let (rig, input) = (
        Rig::new(database).await,
        testing::source(Vec::new()).endless(),
    );
    let second = Engine::open(database.url()).await.unwrap();
    let counts = |engine: char| {
        let count = move |n: &mut u32, _| {
            *n += 1;
            [(engine, *n)]
        };
        store(Pipeline::read("keys", input.clone()).scan("counts", |key: &u8| *key, count))
    };
    // Gives every key an item, once the workers have these shares.
    let round = async |shares: &[&str]| {
        let sql = "SELECT count(worker) FROM braidway_key_group GROUP BY worker";
        database.until(sql, shares).await;
        (0..64).for_each(|key| input.push(key));
        let mut lines = rig.wait_for(64).await;
        lines.dedup();
        lines
    };

    let first = counts('a').run(&rig.engine).stop_on(async {
        assert_eq!(round(&["16"]).await, ["('a', 1)"]);
        let joined = counts('b').run(&second).stop_on(async {
            assert_eq!(round(&["8", "8"]).await, ["('a', 2)", "('b', 2)"]);
        });
        joined.await.unwrap();
        assert_eq!(round(&["16"]).await, ["('a', 3)"]);
    });

    assert_eq!(first.await.unwrap().account.written, 3 * 64);
}

async fn a_round_whose_groups_were_claimed_meanwhile_changes_nothing(database: &TestDatabase) {
    let (rig, barrier) = (Rig::new(database).await, Arc::new(Barrier::new(2)));
    let (is_first, in_round) = (AtomicBool::new(true), barrier.clone());
    let count = move |n: &mut u32, _| {
        if is_first.swap(false, SeqCst) {
            in_round.wait();
            in_round.wait();
            *n += 1000;
        }
        *n += 1;
        [*n]
    };
    let keys = Pipeline::read("keys", testing::source(vec!['a', 'a'])).chunk_size(1);
    let run = store(keys.scan("counts", |key: &char| *key, count)).run(&rig.engine);
    let meet = || {
        let barrier = barrier.clone();
        spawn_blocking(move || barrier.wait())
    };

    let (report, ()) = tokio::join!(run, async {
        meet().await.unwrap();
        // This is what is left of a claim by a worker that has since let go.
        database
            .sql("UPDATE braidway_key_group SET version = 0")
            .await;
        meet().await.unwrap();
    });

    assert_eq!(
        report.unwrap().account.to_string(),
        "2 read = 2 written + 0 rejected"
    );
    assert_eq!(rig.take().await, ["1", "2"]);
}

/// The only run, once its stage has taken this many items.
async fn having_absorbed(database: &TestDatabase, items: &str) -> RunId {
    database
        .until("SELECT absorbed FROM braidway_run", &[items])
        .await;
    RunId(
        database.sql("SELECT id FROM braidway_run").await[0]
            .parse()
            .unwrap(),
    )
}

async fn a_paused_run_keeps_its_windows_open(database: &TestDatabase) {
    let rig = Rig::new(database).await;
    let input = testing::source(vec![('a', 1), ('a', 2)]).endless();
    let counts = store(per_minute(Pipeline::read("events", input.clone())));

    let run = counts.run(&rig.engine).stop_on(async {
        let run = having_absorbed(database, "2").await;
        rig.engine.pause_run(run).await.unwrap();
        input.push(('a', 3));
        input.push(('a', 60));
        database
            .until("SELECT count(worker) FROM braidway_key_group", &["0"])
            .await;
        assert_eq!(rig.take().await, [""; 0]);
        assert_eq!(having_absorbed(database, "2").await, run);

        rig.engine.resume_run(run).await.unwrap();
        assert_eq!(rig.wait_for(1).await, ["('a', 0, 3)"]);
    });

    assert_eq!(run.await.unwrap().account.rejected, 0);
}

fn three_events(layout: Layout) -> Pipeline<(char, u64, u32)> {
    let splits = [vec![('a', 1), ('a', 500)], vec![('a', 2)]];
    per_minute(Pipeline::read("events", Topic::new(&splits, layout, 0)))
}

async fn a_stop_closes_no_window_of_a_bounded_input(database: &TestDatabase) {
    let rig = Rig::new(database).await;

    let run = store(three_events(Layout::Stalling)).run(&rig.engine);
    let report = run.stop_on(having_absorbed(database, "3")).await.unwrap();

    assert_eq!(
        (report.status, report.account.written),
        (Status::Stopped, 0)
    );
    assert_eq!(report.cut_off, []);
    let run = store(three_events(Layout::SideBySide)).run(&rig.engine);
    assert_eq!(run.await.unwrap().status, Status::Finished);
    assert_eq!(rig.take().await, ["('a', 0, 2)", "('a', 480, 1)"]);
}

async fn a_cancel_closes_no_window_and_deleting_the_run_removes_them(database: &TestDatabase) {
    let rig = Rig::new(database).await;

    let run = store(three_events(Layout::Stalling)).run(&rig.engine);
    let (report, run) = tokio::join!(run, async {
        let run = having_absorbed(database, "3").await;
        rig.engine.cancel_run(run).await.unwrap();
        run
    });

    assert_eq!(report.unwrap().status, Status::Cancelled);
    let again = store(three_events(Layout::SideBySide)).run(&rig.engine);
    assert_eq!(again.await.unwrap().status, Status::Cancelled);
    assert_eq!(rig.take().await, [""; 0]);
    assert!(rig.engine.delete_run(run).await.unwrap());
    for table in ["state", "stage", "key_group", "shuffle", "clock"] {
        assert_eq!(rig.count(&format!("braidway_{table}")).await, 0, "{table}");
    }
}
