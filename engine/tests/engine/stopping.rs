//! A stop ends, whatever the stages and sinks do.

use std::future::{pending, ready};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use braidway::pipeline::{
    Calls, DeliveryError, Destination, IdempotencyKey, Report, RunId, Status,
};
use braidway::{Csv, Pipeline};
use braidway_testbed::{TestDatabase, on_both_databases};
use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use crate::latch::latch;
use crate::numbers::{FOREVER, Load, Number, store};
use crate::runs::{COUNT, hold_all};

on_both_databases!(
    a_stop_cuts_off_what_is_stuck_at_its_deadline,
    a_hard_stop_ends_a_graceful_one,
    a_graceful_stop_commits_what_is_under_way,
    an_ordinary_stop_repeats_no_call,
    a_stop_abandons_the_chunks_that_have_made_no_call,
    nor_does_a_stop_before_a_full_edge,
    a_stop_frees_abandoned_chunks_while_it_waits_for_others,
    a_sink_that_is_stuck_in_its_transaction_is_rolled_back,
);

struct Dead(CancellationToken);

impl Destination for Dead {
    type Item = Number;

    async fn send(&self, _: &[Number], _: &[IdempotencyKey]) -> Result<(), DeliveryError> {
        self.0.cancel();
        Err("connection refused".into())
    }
}

/// Stops a run whose sink retries a dead destination, whose stage waits on a rate limit, and whose
/// source waits on a full edge. Then lets a healthy version finish it.
async fn stop_while_stuck(database: &TestDatabase, grace: Duration, abort: bool) {
    let load = Load::new(database, COUNT).await;
    let (retrying, limited, stopping) =
        <(CancellationToken, CancellationToken, CancellationToken)>::default();
    let reached = limited.clone();
    let call = move |number: Number| {
        if number.n > 100 {
            reached.cancel();
        }
        ready(number)
    };
    let pipeline = load
        .read()
        .chunk_size(100)
        .durable_with_capacity("first", 1);
    let pipeline = pipeline.map_async(
        "limited",
        Calls::new(200).rate_limit(101, FOREVER * 101),
        call,
    );
    let pipeline = pipeline
        .durable("second")
        .write("dead", Dead(retrying.clone()));
    let stuck = async {
        tokio::join!(retrying.cancelled(), limited.cancelled());
        stopping.cancel();
    };
    let impatient = async {
        stopping.cancelled().await;
        if !abort {
            pending::<()>().await;
        }
        tokio::task::yield_now().await;
    };

    let run = pipeline.run(&load.engine).stop_on(stuck).grace(grace);
    let report = run.abort_on(impatient).await.unwrap();

    assert_eq!(report.status, Status::Stopped);
    let at_work = Vec::from_iter(
        cut_off(&report)
            .into_iter()
            .filter(|(part, _)| *part != "numbers"),
    );
    assert_eq!(at_work, [("dead", 100), ("limited", 100)]);
    assert_eq!(
        report.account.to_string(),
        "200 read = 0 written + 0 rejected + 200 held"
    );
    let healthy = store(load.read().durable("first").durable("second"));
    healthy.run(&load.engine).await.unwrap();
    load.assert_loaded(COUNT).await;
}

fn cut_off(report: &Report) -> Vec<(&str, u64)> {
    Vec::from_iter(report.cut_off.iter().map(|cut| (&*cut.part, cut.items)))
}

async fn a_stop_cuts_off_what_is_stuck_at_its_deadline(database: &TestDatabase) {
    stop_while_stuck(database, Duration::from_millis(500), false).await;
}

async fn a_hard_stop_ends_a_graceful_one(database: &TestDatabase) {
    stop_while_stuck(database, FOREVER, true).await;
}

async fn a_graceful_stop_commits_what_is_under_way(database: &TestDatabase) {
    let load = Load::new(database, COUNT).await;
    hold_all(&load, load.read().durable("edge")).await;
    let (working, stopping) = <(CancellationToken, CancellationToken)>::default();
    let (tell, told) = (working.clone(), stopping.clone());
    let call = move |number: Number| {
        tell.cancel();
        let told = told.clone();
        async move {
            told.cancelled().await;
            number
        }
    };
    let stop = async {
        working.cancelled().await;
        stopping.cancel();
    };

    let run = store(load.read().durable("edge").map_async("slow", 8, call)).run(&load.engine);
    let report = run.workers(1).stop_on(stop).grace(FOREVER).await.unwrap();

    assert_eq!(cut_off(&report), []);
    assert!(report.account.written >= 100, "{report:?}");
}

async fn an_ordinary_stop_repeats_no_call(database: &TestDatabase) {
    let load = Load::new(database, 300).await;
    let (calls, stop, stopping) = (
        Arc::new(AtomicUsize::new(0)),
        CancellationToken::new(),
        CancellationToken::new(),
    );
    let run = || {
        let (calls, stop, stopping) = (calls.clone(), stop.clone(), stopping.clone());
        // The stop comes in the middle of a chunk.
        let call = move |number: Number| {
            let is_late = calls.fetch_add(1, Relaxed) >= 5;
            let (stop, stopping) = (stop.clone(), stopping.clone());
            async move {
                if is_late {
                    stop.cancel();
                    stopping.cancelled().await;
                }
                number
            }
        };
        store(load.read().chunk_size(10).map_async("mail", 2, call)).run(&load.engine)
    };
    let signal = async {
        stop.cancelled().await;
        stopping.cancel();
    };

    let report = run().stop_on(signal).await.unwrap();

    assert_eq!((report.status, cut_off(&report)), (Status::Stopped, vec![]));
    run().await.unwrap();
    assert_eq!(calls.load(Relaxed), 300);
    load.assert_loaded(300).await;
}

async fn a_stop_abandons_the_chunks_that_have_made_no_call(database: &TestDatabase) {
    let load = Load::new(database, 300).await;
    for name in ["from the source", "from an edge"] {
        let (calls, stop, stopping) =
            <(Arc<Mutex<Vec<i64>>>, CancellationToken, CancellationToken)>::default();
        let run = |workers| {
            let (calls, stop, stopping) = (calls.clone(), stop.clone(), stopping.clone());
            let call = move |number: Number| {
                calls.lock().push(number.n);
                stop.cancel();
                stopping.clone().cancelled_owned().map(|()| number)
            };
            let read = Pipeline::read(name, Csv::open(&load.file)).chunk_size(10);
            let read = match name {
                "from an edge" => read.durable("edge"),
                _ => read,
            };
            let pipeline = store(read.map_async("mail", 1, call));
            pipeline.run(&load.engine).workers(workers)
        };
        // The calls go on only after the run has heard of the stop.
        let mut stopped = Box::pin(run(16).stop_on(stop.cancelled()).into_future());
        tokio::select! {
            biased;
            report = &mut stopped => panic!("{report:?}"),
            () = stop.cancelled() => assert!((&mut stopped).now_or_never().is_none()),
        }
        stopping.cancel();
        let report = stopped.await.unwrap();

        // Only the chunk of the first call had begun. Any before it has to commit first.
        let begun = (calls.lock()[0] as u64).next_multiple_of(10);
        assert_eq!((report.account.written, cut_off(&report)), (begun, vec![]));
        assert_eq!(calls.lock().len() as u64, begun);
        run(4).await.unwrap();
        assert_eq!(calls.lock().len(), 300);
        load.assert_loaded(300).await;
        (database.sql("DELETE FROM numbers; UPDATE total SET sum = 0")).await;
    }
}

async fn a_stop_frees_abandoned_chunks_while_it_waits_for_others(database: &TestDatabase) {
    let load = Load::new(database, 300).await;
    let (is_stuck, stop, seen) =
        <(CancellationToken, CancellationToken, CancellationToken)>::default();
    let (stuck, stopped, freed) = (is_stuck.clone(), stop.clone(), seen.clone());
    let early = move |number: Number| {
        let (stuck, freed) = (stuck.clone(), freed.clone());
        async move {
            if number.n == 101 {
                stuck.cancel();
                freed.cancelled().await;
            }
            number
        }
    };
    let late = move |number: Number| stopped.clone().cancelled_owned().map(|()| number);
    let read = load.read().chunk_size(10).map_async("early", 2, early);
    let run = store(read.durable("edge").map_async("late", 1, late)).run(&load.engine);
    let watch = async {
        let chunks = "SELECT count(*), count(worker) FROM braidway_chunk";
        is_stuck.cancelled().await;
        database.until(chunks, &["10|4"]).await;
        stop.cancel();
        (database.until("SELECT count(worker) FROM braidway_chunk", &["0"])).await;
        seen.cancel();
    };

    let run = run.workers(4).stop_on(stop.cancelled()).grace(FOREVER);
    let (report, ()) = tokio::join!(run.into_future(), watch);

    assert_eq!(cut_off(&report.unwrap()), []);
}

async fn nor_does_a_stop_before_a_full_edge(database: &TestDatabase) {
    let load = Load::new(database, 300).await;
    let (calls, stop) = (Arc::new(AtomicUsize::new(0)), CancellationToken::new());
    let (open_gate, gate) = latch();
    let (mut open_gate, gate) = (Some(open_gate), Arc::new(gate));
    let run = || {
        let (calls, stop, gate) = (calls.clone(), stop.clone(), gate.clone());
        let call = move |number: Number| {
            if calls.fetch_add(1, Relaxed) == 25 {
                stop.cancel();
            }
            ready(number)
        };
        let mailed = load.read().chunk_size(10).map_async("mail", 2, call);
        let stored = mailed.durable_with_capacity("mailed", 1);
        store(stored.filter("gate", move |_| gate.wait())).run(&load.engine)
    };

    let mut stopped = Box::pin(run().stop_on(stop.cancelled()).into_future());
    let overfull = "SELECT 1 FROM braidway_run WHERE held > 10";
    tokio::select! {
        report = &mut stopped => drop(report.unwrap()),
        () = database.until(overfull, &["1"]) => {
            open_gate.take();
            stopped.await.unwrap();
        }
    }

    drop(open_gate);
    run().await.unwrap();
    assert_eq!(calls.load(Relaxed), 300);
    load.assert_loaded(300).await;
}

async fn a_sink_that_is_stuck_in_its_transaction_is_rolled_back(database: &TestDatabase) {
    let load = Load::new(database, COUNT).await;
    hold_all(&load, load.read().durable("edge")).await;
    let stuck = Arc::new(Notify::new());
    let tell = stuck.clone();
    let pipeline = store(load.read().durable("edge")).write_with("stuck", async move |_, _| {
        tell.notify_one();
        pending().await
    });

    let run = pipeline
        .run(&load.engine)
        .workers(1)
        .stop_on(stuck.notified());
    let report = run.grace(Duration::from_millis(50)).await.unwrap();

    assert_eq!(cut_off(&report), [("stuck", 100)]);
    let info = load.engine.run_info(RunId(1)).await.unwrap();
    assert_eq!(info.progress.account.held, 2000);
    store(load.read().durable("edge"))
        .run(&load.engine)
        .await
        .unwrap();
    load.assert_loaded(COUNT).await;
}
