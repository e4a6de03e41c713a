//! Small graphs and probes that several modules use.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    task::{Context, Wake, Waker},
};

use braidway_graph::{
    Edge, Emitter, Failure, Graph, GraphBuilder, Inlet, Outlet, Running, StopError,
    metrics::Counter,
};

pub(crate) fn start(graph: GraphBuilder) -> Running {
    graph.build().unwrap().start().unwrap()
}

pub(crate) fn spsc<T: Send + 'static>(edge: Edge) -> (Outlet<T>, Inlet<T>, Running) {
    let mut graph = Graph::builder("spsc");
    let (outlet, flow) = graph.single_source("in");
    let inlet = graph.hosted("out").input(flow.edge(edge));
    (outlet, inlet, start(graph))
}

pub(crate) fn mpsc<T: Send + 'static>(edge: Edge) -> (Emitter<T>, Inlet<T>, Running) {
    let mut graph = Graph::builder("mpsc");
    let (emitter, flow) = graph.source("in");
    let inlet = graph.hosted("out").input(flow.edge(edge));
    (emitter, inlet, start(graph))
}

/// An outlet into each kind of ring. The second shares its ring through a merge.
pub(crate) fn both_rings<T: Send + 'static>(edge: Edge) -> [(Outlet<T>, Inlet<T>, Running); 2] {
    let mut graph = Graph::builder("merged");
    let (outlet, used) = graph.single_source("in");
    let (_, unused) = graph.single_source("unused");
    let flow = graph.merge("merge", [used, unused]);
    let inlet = graph.hosted("out").input(flow.edge(edge));
    [spsc(edge), (outlet, inlet, start(graph))]
}

pub(crate) fn drain<T>(inlet: &mut Inlet<T>) -> Vec<T> {
    let mut items = Vec::new();
    while inlet.blocking_recv_many(&mut items, 100) > 0 {}
    items
}

/// A waker that counts its wake-ups.
pub(crate) struct Alarm {
    count: Arc<Count>,
    waker: Waker,
}

struct Count(AtomicUsize);

impl Wake for Count {
    fn wake(self: Arc<Self>) {
        self.0.fetch_add(1, SeqCst);
    }
}

impl Alarm {
    pub(crate) fn new() -> Self {
        let count = Arc::new(Count(AtomicUsize::new(0)));
        let waker = Arc::clone(&count).into();
        Self { count, waker }
    }

    pub(crate) fn context(&self) -> Context<'_> {
        Context::from_waker(&self.waker)
    }

    /// The wake-ups since the last call.
    pub(crate) fn take(&self) -> usize {
        self.count.0.swap(0, SeqCst)
    }
}

pub(crate) fn count(running: &Running, node: &str, counter: Counter) -> u64 {
    running.metrics().node(node).unwrap().count(counter)
}

/// Stops a graph that has failed.
#[track_caller]
pub(crate) fn failure(running: &Running) -> Failure {
    match running.stop() {
        Err(StopError::Failed(failure)) => failure,
        other => panic!("the graph did not fail: {other:?}"),
    }
}
