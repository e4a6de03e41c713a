//! Async sinks, and stopping a graph from async code. Each runtime has one thread.

use std::{
    future::pending,
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering::SeqCst},
        mpsc,
    },
    time::Duration,
};

use braidway_graph::{Edge, Graph, Inlining, StopError, concurrent::Calls};
use tokio::{sync::Semaphore, task::yield_now};

use crate::{fixtures::start, probes::GENEROUS};

#[tokio::test]
async fn a_shutdown_lets_async_nodes_finish_on_the_thread_that_awaits_it() {
    for (fusion, limit) in [(true, GENEROUS), (false, Duration::MAX)] {
        let (store, stored) = mpsc::channel();
        let mut graph = Graph::builder("store").fusion(fusion);
        let (numbers, flow) = graph.source::<u32>("in");
        flow.edge(Edge::new(4096))
            .map_async("double", 8, async |n| n * 2)
            .map("add", |n| n + 1)
            .sink_async("store", 1, move |n| {
                let store = store.clone();
                async move {
                    yield_now().await;
                    store.send(n).unwrap();
                }
            });
        let running = start(graph);
        numbers.blocking_send_iter(0..3000).unwrap();
        let account = running.shutdown(limit).await.unwrap();
        assert!(stored.try_iter().eq((0..3000).map(|n| n * 2 + 1)));
        assert_eq!(account.node("store").unwrap().delivered, 3000);
        assert_eq!(running.metrics().delivered, 3000);
    }
}

#[tokio::test]
async fn a_shutdown_that_runs_out_of_time_names_the_node_and_can_be_repeated() {
    let gate = Arc::new(Semaphore::new(0));
    let (shut, (began, mut calls)) = (Arc::clone(&gate), tokio::sync::mpsc::unbounded_channel());
    let mut graph = Graph::builder("store");
    let (mut numbers, flow) = graph.inline_source::<u32>("in", Inlining::WithoutWorker);
    flow.sink_async("store", 2, move |n| {
        began.send(n).unwrap();
        let shut = Arc::clone(&shut);
        async move { shut.acquire().await.unwrap().forget() }
    });
    let running = start(graph);
    numbers.emit_iter(0..5).unwrap();
    for _ in 0..2 {
        calls.recv().await.unwrap();
    }
    let Err(StopError::TimedOut(nodes)) = running.shutdown(Duration::from_millis(1)).await else {
        panic!("no call has returned");
    };
    assert_eq!(nodes[0].to_string(), "`store` holds 2 with 3 queued");
    gate.add_permits(5);
    let account = running.shutdown(GENEROUS).await.unwrap();
    assert_eq!(account.node("store").unwrap().delivered, 5);
}

#[tokio::test(start_paused = true)]
async fn an_async_sink_retries_and_fails_on_the_last_attempt() {
    for (retries, failure) in [(2, None), (1, Some("node `store` failed: busy"))] {
        let attempts = AtomicU32::new(0);
        let mut graph = Graph::builder("store");
        let (numbers, flow) = graph.source::<u32>("in");
        flow.try_sink_async("store", Calls::new(4).retries(retries), move |_| {
            let is_busy = attempts.fetch_add(1, SeqCst) < 2;
            async move { if is_busy { Err("busy") } else { Ok(()) } }
        });
        let running = start(graph);
        numbers.try_send(1).unwrap();
        let error = running.shutdown(GENEROUS).await.err();
        assert_eq!(error.map(|error| error.to_string()).as_deref(), failure);
        let delivered = running.account().node("store").unwrap().delivered;
        assert_eq!(delivered, u64::from(failure.is_none()));
    }
}

#[tokio::test(start_paused = true)]
async fn a_timeout_fails_an_async_sink() {
    let mut graph = Graph::builder("store");
    let (numbers, flow) = graph.source::<u32>("in");
    let calls = Calls::new(1).timeout(Duration::from_secs(2));
    flow.try_sink_async("store", calls, |_| pending::<Result<(), String>>());
    let running = start(graph);
    numbers.try_send(1).unwrap();
    let error = running.shutdown(GENEROUS).await.unwrap_err().to_string();
    assert_eq!(error, "node `store` failed: the call timed out after 2s");
}
