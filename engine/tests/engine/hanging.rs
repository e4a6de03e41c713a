//! Calls and closures that take too long, on clocks on which that takes no time.

use std::collections::HashSet;
use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use braidway::pipeline::{Calls, Report};
use braidway::{Engine, Error, Inbox, Pipeline, Transaction};
use braidway_testbed::{TestDatabase, on_both_databases};
use parking_lot::Mutex;
use tokio::runtime::Builder;
use tokio::time::{self, Instant};
use tokio_util::sync::CancellationToken;

use crate::numbers::{Load, Number, store};

on_both_databases!(
    a_service_that_hangs_for_a_while_rejects_nothing,
    a_service_that_hangs_for_good_stops_the_run,
    a_silent_service_is_probed_only_with_calls_that_are_owed,
    items_that_always_hang_are_rejected_even_at_the_end,
    the_latest_item_of_a_stream_outlasts_a_long_hang,
    an_item_that_hangs_and_keeps_all_others_out_is_rejected,
    a_closure_that_always_idles_too_long_stops_the_run_on_postgres,
);

const SECOND: Duration = Duration::from_secs(1);

/// Every load's first chunk has at least this many items.
const FIRST_CALLS: usize = 30;

/// Loads through a service that never answers a call for which `hangs` holds.
async fn call(
    load: &Load<'_>,
    concurrency: usize,
    hangs: impl Fn(i64) -> bool + Send + Sync + 'static,
) -> Result<Report, Error> {
    call_after(load, load.read(), concurrency, hangs).await
}

async fn call_after(
    load: &Load<'_>,
    read: Pipeline<Number>,
    concurrency: usize,
    hangs: impl Fn(i64) -> bool + Send + Sync + 'static,
) -> Result<Report, Error> {
    let mut paused = Builder::new_current_thread();
    let paused = paused.enable_time().start_paused(true).build().unwrap();
    let calls = Calls::new(concurrency).timeout(10 * SECOND);
    let calls = calls.runtime(paused.handle().clone());
    let over = CancellationToken::new();
    let _end_the_thread = over.clone().drop_guard();
    std::thread::spawn(move || {
        // Its clock leaps whenever it is idle, so it must not run between a chunk's first calls.
        while paused.metrics().num_alive_tasks() < FIRST_CALLS && !over.is_cancelled() {
            std::thread::sleep(Duration::from_millis(1));
        }
        paused.block_on(over.cancelled());
    });

    let (answered, repeated) = (Mutex::new(HashSet::new()), Arc::new(AtomicUsize::new(0)));
    let repeats = repeated.clone();
    let pipeline = read.map_async("call", calls, move |number: Number| {
        let hangs = hangs(number.n);
        if !hangs && !answered.lock().insert(number.n) {
            repeats.fetch_add(1, SeqCst);
        }
        async move {
            if hangs {
                pending::<()>().await;
            }
            number
        }
    });
    let ended = store(pipeline).run(&load.engine).await;
    assert_eq!(repeated.load(SeqCst), 0, "a success was repeated");
    ended
}

async fn a_service_that_hangs_for_a_while_rejects_nothing(database: &TestDatabase) {
    let load = Load::new(database, 30).await;
    let (onset, hung) = (Mutex::new(None), Arc::new(AtomicUsize::new(0)));
    let count = hung.clone();
    // It goes down with 10 unanswered, having answered a later call.
    let hangs = move |n| {
        let mut onset = onset.lock();
        if n == 10 {
            onset.get_or_insert_with(Instant::now);
        }
        let is_down = |onset: Instant| match n {
            11 => (SECOND..300 * SECOND).contains(&onset.elapsed()),
            _ => onset.elapsed() < 300 * SECOND,
        };
        let hangs = onset.is_some_and(is_down);
        count.fetch_add(hangs.into(), SeqCst);
        hangs
    };

    call(&load, 4, hangs).await.unwrap();

    assert!(hung.load(SeqCst) > 20);
    load.assert_loaded(30).await;
}

async fn a_service_that_hangs_for_good_stops_the_run(database: &TestDatabase) {
    let load = Load::new(database, 100).await;
    let calls = AtomicUsize::new(0);

    let stopped = call(&load, 4, move |_| calls.fetch_add(1, SeqCst) >= 50).await;

    let message = stopped.unwrap_err().to_string();
    assert!(
        message.contains("outage that lasted 15 minutes: the call timed out after 10s"),
        "{message}"
    );
    call(&load, 4, |_| false).await.unwrap();
    load.assert_loaded(100).await;
}

async fn a_silent_service_is_probed_only_with_calls_that_are_owed(database: &TestDatabase) {
    let load = Load::new(database, 30).await;
    let (onset, hung) = (Mutex::new(None), Arc::new(AtomicUsize::new(0)));
    let count = hung.clone();
    // It answers the first call, and then none for ten timeouts.
    let hangs = move |_| {
        let mut onset = onset.lock();
        let Some(since) = *onset else {
            *onset = Some(Instant::now());
            return false;
        };
        let hangs = since.elapsed() < 100 * SECOND;
        count.fetch_add(hangs.into(), SeqCst);
        hangs
    };

    call(&load, 32, hangs).await.unwrap();

    let probes = hung.load(SeqCst) - 29;
    assert!((1..=10).contains(&probes), "{probes} probes");
    load.assert_loaded(30).await;
}

async fn items_that_always_hang_are_rejected_even_at_the_end(database: &TestDatabase) {
    let load = Load::new(database, 100).await;
    const BAD: [i64; 4] = [1, 50, 99, 100];
    for concurrency in [1, 8] {
        let report = call(&load, concurrency, |n| BAD.contains(&n))
            .await
            .unwrap();

        let rejects = load.rejects(&report).await.into_iter();
        let rejects = Vec::from_iter(rejects.map(|it| format!("{}: {}", it.content, it.reason)));
        let expected = BAD.map(|n| format!("{n}: the call timed out after 10s"));
        assert_eq!(rejects, expected);
        assert_eq!(report.account.written, 96);
        load.engine.delete_run(report.run.unwrap()).await.unwrap();
    }
}

async fn the_latest_item_of_a_stream_outlasts_a_long_hang(database: &TestDatabase) {
    let load = Load::new(database, 30).await;
    let inbox = Inbox::new(&load.engine, "numbers");
    let numbers = Vec::from_iter((1..=30).map(|n| Number { n }));
    inbox.send_many(&numbers).await.unwrap();
    let timeouts = AtomicUsize::new(0);
    let hangs = move |n| n == 30 && timeouts.fetch_add(1, SeqCst) < 10;
    let read = Pipeline::receive(&inbox).durable("edge");

    let settled = "SELECT written + rejected FROM braidway_run";
    tokio::select! {
        ended = call_after(&load, read, 1, hangs) => panic!("{ended:?}"),
        () = database.until(settled, &["30"]) => load.assert_loaded(30).await,
    }
}

async fn an_item_that_hangs_and_keeps_all_others_out_is_rejected(database: &TestDatabase) {
    let load = Load::new(database, 90).await;
    let read = load.read().chunk_size(30).durable_with_capacity("edge", 1);

    let report = call_after(&load, read, 1, |n| n == 30).await.unwrap();

    assert_eq!((report.account.written, report.account.rejected), (89, 1));
}

async fn a_closure_that_always_idles_too_long_stops_the_run_on_postgres(database: &TestDatabase) {
    let load = Load::new(database, 10).await;
    let calls = Arc::new(AtomicUsize::new(0));
    let count = calls.clone();
    let idle = async move |tx: &mut Transaction, _: &[Number]| {
        count.fetch_add(1, SeqCst);
        if tx.postgres().is_some() {
            // The server's clock cannot be moved, so its limit is.
            let hasten = "SET LOCAL idle_in_transaction_session_timeout = 1";
            tx.query(hasten).execute().await?;
            while tx.query("SELECT 1").execute().await.is_ok() {
                time::sleep(Duration::from_millis(10)).await;
            }
        }
        time::pause();
        time::advance(Transaction::IDLE_LIMIT).await;
        time::resume();
        Ok(())
    };
    let (pipeline, url) = (store(load.read()), database.url().to_owned());

    // Only this kind of runtime has a clock that can be moved.
    let ended = tokio::task::spawn_blocking(move || {
        let runtime = Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(async {
            let engine = Engine::open(&url).await.unwrap();
            pipeline.write_with("slow", idle).run(&engine).await
        })
    });
    let ended = ended.await.unwrap();

    if database.is_postgres() {
        let message = ended.unwrap_err().to_string();
        assert!(
            message.contains("`slow` failed: it idled for over 30s"),
            "{message}"
        );
        assert_eq!(calls.load(SeqCst), 3);
        store(load.read()).run(&load.engine).await.unwrap();
    } else {
        ended.unwrap();
    }
    load.assert_loaded(10).await;
}
