//! Async stages. The runtime's clock is paused, and moves only when every task waits.

use std::{future::pending, sync::Arc, time::Duration};

use braidway_graph::{
    Aborted, Cause, Edge, Flow, Graph, Inlet, Outlet, Reaction, Running, StopError, Upstream,
    concurrent::{CallError, Calls},
    metrics::Counter,
};
use tokio::{
    runtime::{Builder, Handle},
    sync::{Semaphore, mpsc, oneshot},
    time::sleep,
};

use crate::fixtures::start;

const SECOND: Duration = Duration::from_secs(1);

/// Starts a graph around what `declare` adds, and sends it `0..count`.
fn feed<U: Send + 'static, C: Upstream<Item = U>>(
    count: u32,
    declare: impl FnOnce(Flow<u32>) -> Flow<U, C>,
) -> (Outlet<u32>, Inlet<U>, Running) {
    let mut graph = Graph::builder("calls");
    let (mut outlet, flow) = graph.single_source("in");
    let inlet = graph.hosted("out").input(declare(flow));
    let running = start(graph);
    outlet
        .blocking_send_all(&mut Vec::from_iter(0..count))
        .unwrap();
    (outlet, inlet, running)
}

async fn drain<T>(inlet: &mut Inlet<T>) -> Vec<T> {
    let mut items = Vec::new();
    while let Some(item) = inlet.recv().await {
        items.push(item);
    }
    items
}

/// Calls that last until the test lets them go.
struct Gates(mpsc::UnboundedReceiver<(u32, oneshot::Sender<()>)>);

impl Gates {
    fn around(count: u32, calls: Calls) -> (Self, Inlet<u32>, Running) {
        let (began, gates) = mpsc::unbounded_channel();
        let (_, inlet, running) = feed(count, |flow| {
            let call = move |n| {
                let (gate, opened) = oneshot::channel();
                began.send((n, gate)).unwrap();
                async move { opened.await.map(|()| n).expect("a broken gate") }
            };
            flow.map_async("call", calls, call).edge(Edge::new(1))
        });
        (Self(gates), inlet, running)
    }

    /// Waits for the next `N` calls, and returns their gates in the order of their items.
    async fn next<const N: usize>(&mut self) -> [oneshot::Sender<()>; N] {
        let mut gates = Vec::new();
        while gates.len() < N {
            gates.push(self.0.recv().await.unwrap());
        }
        gates.sort_by_key(|(n, _)| *n);
        let gates = Vec::from_iter(gates.into_iter().map(|(_, gate)| gate));
        gates.try_into().unwrap()
    }
}

#[tokio::test]
async fn results_keep_the_order_of_their_items() {
    let (mut gates, mut inlet, running) = Gates::around(4, Calls::new(4));
    for gate in gates.next::<4>().await.into_iter().rev() {
        gate.send(()).unwrap();
        tokio::task::yield_now().await;
    }
    assert_eq!(drain(&mut inlet).await, [0, 1, 2, 3]);
    running.finished().await.unwrap();
}

#[tokio::test]
async fn unordered_results_pass_a_slow_call() {
    let (mut gates, mut inlet, running) = Gates::around(4, Calls::new(2).unordered());
    let [slow, mut quick] = gates.next().await;
    for n in 1..3 {
        quick.send(()).unwrap();
        assert_eq!(inlet.recv().await, Some(n));
        [quick] = gates.next().await;
    }
    for (gate, n) in [(quick, 3), (slow, 0)] {
        gate.send(()).unwrap();
        assert_eq!(inlet.recv().await, Some(n));
    }
    assert_eq!(inlet.recv().await, None);
    running.finished().await.unwrap();
}

#[tokio::test]
async fn no_more_items_are_taken_than_the_concurrency() {
    let (mut gates, _inlet, running) = Gates::around(100, Calls::new(3));
    let [_slow, second, third] = gates.next().await;
    second.send(()).unwrap();
    third.send(()).unwrap();
    tokio::task::yield_now().await;
    assert_eq!(running.abort(), Aborted::Ended);
    assert_eq!(running.account().edges[0].delivered, 3);
}

#[tokio::test(start_paused = true)]
async fn calls_run_to_their_end_while_the_output_is_full() {
    let (ended, mut ends) = mpsc::unbounded_channel();
    let (_, mut inlet, running) = feed(40, |flow| {
        let call = move |n| {
            let ended = ended.clone();
            async move {
                sleep(Duration::from_millis(10)).await;
                ended.send(()).unwrap();
                n
            }
        };
        let flow = flow.map_async("call", Calls::new(8).timeout(SECOND), call);
        flow.edge(Edge::new(1))
    });
    // One result is in the edge, one waits for room, and eight more calls have ended behind it.
    for _ in 0..10 {
        ends.recv().await.unwrap();
    }
    for n in 0..40 {
        assert_eq!(inlet.recv().await, Some(n));
        sleep(SECOND * 3).await;
    }
    assert_eq!(inlet.recv().await, None);
    running.finished().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_slow_consumer_that_shares_a_pool_with_the_calls_finishes() {
    let pool = Arc::new(Semaphore::new(8));
    let query = move |n, length| {
        let pool = Arc::clone(&pool);
        async move {
            let _connection = pool.acquire().await.unwrap();
            sleep(length).await;
            n
        }
    };
    let (slow_query, runtime) = (query.clone(), Handle::current());
    let (_, mut inlet, running) = feed(40, |flow| {
        let calls = Calls::new(8).timeout(SECOND);
        flow.map_async("call", calls, move |n| query(n, Duration::from_millis(10)))
            .map("slow", move |n| runtime.block_on(slow_query(n, SECOND * 3)))
    });
    assert_eq!(drain(&mut inlet).await, Vec::from_iter(0..40));
    running.finished().await.unwrap();
}

#[tokio::test]
async fn an_abort_cancels_the_calls() {
    let (mut gates, _inlet, running) = Gates::around(2, Calls::new(2));
    let gates = gates.next::<2>().await;
    assert_eq!(running.abort(), Aborted::Ended);
    for mut gate in gates {
        gate.closed().await;
    }
}

#[tokio::test]
async fn a_panic_fails_the_node_and_cancels_its_calls_even_while_the_output_is_full() {
    let (mut gates, _inlet, running) = Gates::around(5, Calls::new(2));
    for gate in gates.next::<2>().await {
        gate.send(()).unwrap();
    }
    let [mut other, broken] = gates.next().await;
    drop(broken);

    let failure = running.finished().await.unwrap_err();
    assert_eq!(failure.node, "call");
    assert!(matches!(failure.cause, Cause::Panic(text) if text.contains("a broken gate")));
    other.closed().await;
}

#[tokio::test]
async fn a_failure_elsewhere_cancels_the_calls() {
    let mut graph = Graph::builder("calls");
    let (began, mut calls) = mpsc::unbounded_channel();
    let (mut items, flow) = graph.single_source::<oneshot::Receiver<()>>("in");
    let call = move |opened| {
        began.send(()).unwrap();
        opened
    };
    flow.map_async("call", 1, call).sink("out", drop);
    let (mut errors, flow) = graph.single_source::<&'static str>("errors");
    flow.try_sink("fail", Err);
    let running = start(graph);

    let (mut gate, opened) = oneshot::channel();
    items.try_send(opened).unwrap();
    calls.recv().await.unwrap();
    errors.try_send("broken").unwrap();
    assert_eq!(running.finished().await.unwrap_err().node, "fail");
    gate.closed().await;
}

#[tokio::test]
async fn a_stop_need_not_wait_behind_a_rate_limit() {
    let calls = Calls::new(4).unordered().rate_limit(1, SECOND * 86_400);
    let (_, mut inlet, running) = feed(5, |flow| flow.map_async("call", calls, async |n| n));
    inlet.recv().await.unwrap();
    let Err(StopError::TimedOut(unfinished)) = running.stop_within(Duration::from_millis(1)) else {
        panic!("four calls are a day from their turn");
    };
    let call = unfinished.iter().find(|node| node.node == "call").unwrap();
    assert!(call.held + call.queued >= 4);
    assert_eq!(running.abort(), Aborted::Ended);
    let account = running.account();
    assert_eq!(
        account.node("call").unwrap().held + account.edges[0].held,
        4
    );
}

#[tokio::test(start_paused = true)]
async fn a_timeout_fails_a_stage_that_has_no_rejects() {
    let calls = Calls::new(1).timeout(SECOND);
    let (_, _inlet, running) = feed(1, |flow| flow.map_async("call", calls, |_| pending::<()>()));
    assert_eq!(
        running.finished().await.unwrap_err().to_string(),
        "node `call` failed: the call timed out after 1s"
    );
}

#[tokio::test(start_paused = true)]
async fn items_whose_attempts_are_used_up_become_rejects() {
    let mut graph = Graph::builder("calls");
    let (mut outlet, flow) = graph.single_source::<u32>("in");
    let first_time = Arc::new(Semaphore::new(1));
    let calls = Calls::new(4).timeout(SECOND).retries(2);
    let (results, rejects) = flow.try_map_async("call", calls, move |n| {
        let flaky = n == 1 && first_time.forget_permits(1) == 1;
        async move {
            match n {
                _ if flaky => Err("busy"),
                2 => Err("refused"),
                3 => pending().await,
                _ => Ok(n),
            }
        }
    });
    let mut results = graph.hosted("results").input(results);
    let mut rejects = graph.hosted("rejects").input(rejects);
    let running = start(graph);
    outlet.blocking_send_all(&mut vec![0, 1, 2, 3, 4]).unwrap();
    running.close();

    assert_eq!(drain(&mut results).await, [0, 1, 4]);
    let rejects = drain(&mut rejects).await.into_iter();
    assert_eq!(
        Vec::from_iter(rejects.map(|reject| (reject.item, reject.error))),
        [
            (2, CallError::Failed("refused")),
            (3, CallError::TimedOut(SECOND))
        ]
    );
    running.finished().await.unwrap();
    let metrics = running.metrics();
    let node = metrics.node("call").unwrap();
    assert_eq!(
        [Counter::Rejects, Counter::Timeouts].map(|c| node.count(c)),
        [2, 3]
    );
    assert_eq!((node.account.delivered, node.account.emitted), (5, Some(5)));
}

#[tokio::test]
async fn a_poisoned_stage_sheds_the_item_it_failed_on() {
    let mut graph = Graph::builder("calls").on_failure(|_| Reaction::PoisonStage);
    let (mut outlet, flow) = graph.single_source::<u32>("in");
    flow.map_async("call", 1, async |n| 6 / n).sink("out", drop);
    let running = start(graph);
    outlet.blocking_send_all(&mut vec![1, 2, 0]).unwrap();
    running.finished().await.unwrap();

    assert_eq!(running.poisoned()[0].node, "call");
    let account = running.account();
    let node = account.node("call").unwrap();
    assert_eq!([node.delivered, node.shed, node.held], [2, 1, 0]);
}

#[test]
fn a_runtime_that_has_shut_down_fails_the_node() {
    let runtime = Builder::new_current_thread().build().unwrap();
    let calls = Calls::new(1).runtime(runtime.handle().clone());
    drop(runtime);
    let (_, _inlet, running) = feed(1, |flow| flow.map_async("call", calls, async |n| n));
    let failure = running.stop().unwrap_err().to_string();
    assert!(
        failure.contains("`call` failed: its tokio runtime shut down"),
        "{failure}"
    );
}

#[test]
fn settings_that_cannot_work_fail_the_build() {
    let runtime = Builder::new_current_thread().build().unwrap();
    let on_runtime = |concurrency| Calls::new(concurrency).runtime(runtime.handle().clone());
    for (calls, expected) in [
        (Calls::new(1), "Calls::runtime"),
        (on_runtime(0), "concurrency"),
        (on_runtime(1).retries(1), "try_map_async"),
    ] {
        let mut graph = Graph::builder("calls");
        let (_outlet, flow) = graph.single_source::<u32>("in");
        flow.map_async("call", calls, async |n| n).sink("out", drop);
        let error = graph.build().unwrap_err().to_string();
        assert!(
            error.contains("`call`") && error.contains(expected),
            "{error}"
        );
    }
}
