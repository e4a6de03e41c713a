//! A steady graph allocates nothing per item. The allocator counts for the whole process, so this
//! binary has one test.

#![cfg(not(loom))]
#![allow(unsafe_code)]

use std::{
    alloc::{GlobalAlloc, Layout, System},
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Duration,
};

use braidway_graph::{
    Batch, Edge, Graph, GraphBuilder, Inlet, Parallel,
    join::{self, Join},
    slab::{Handle, Pool, Unique},
    window::Windows,
};

static ALLOCATIONS: AtomicU64 = AtomicU64::new(0);

struct Counting;

// SAFETY: Every call goes to the system's allocator unchanged. The provided `realloc` and
// `alloc_zeroed` call `alloc`, and so are counted too.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.fetch_add(1, Relaxed);
        // SAFETY: The caller keeps the same contract.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: The caller keeps the same contract.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

const ITEMS: u64 = 20_000;

/// Each thread and each queue of waiters allocates when it first sleeps, which may be at any time.
/// That is at most 4 threads and 9 queues here.
const FIRST_SLEEPS: u64 = 16;

/// Small, so that every side often waits.
const CAPACITY: usize = 8;

/// The allocations of all threads while the numbers below [`ITEMS`] go in and come out.
fn allocations(graph: GraphBuilder, send: impl FnMut(u64) + Send, mut out: Inlet<u64>) -> u64 {
    let running = graph.build().unwrap().start().unwrap();
    let allocations = std::thread::scope(|scope| {
        scope.spawn(move || (0..ITEMS + 1_000).for_each(send));
        assert_eq!(out.blocking_recv(), Some(0));
        let before = ALLOCATIONS.load(Relaxed);
        (1..ITEMS).for_each(|n| assert_eq!(out.blocking_recv(), Some(n)));
        let after = ALLOCATIONS.load(Relaxed);
        while out.blocking_recv().is_some() {}
        after - before
    });
    running.stop().unwrap();
    allocations
}

/// Both kinds of ring, and a fused edge.
fn through_stages<T: Send + 'static>(
    mut make: impl FnMut(u64) -> T + Send,
    read: fn(T) -> u64,
) -> u64 {
    let mut graph = Graph::builder("steady");
    let (emitter, flow) = graph.source("in");
    let flow = flow
        .edge(Edge::new(CAPACITY))
        .map("pass", |item| item)
        .edge(Edge::new(CAPACITY).unfused())
        .filter("all", |_| true)
        .map("read", read)
        .edge(Edge::new(CAPACITY));
    let out = graph.hosted("out").input(flow);
    let send = move |n| assert!(emitter.blocking_send(make(n)).is_ok());
    allocations(graph, send, out)
}

/// A broadcast, parallel copies, batches and a join.
fn through_branches() -> u64 {
    let edge = Edge::new(CAPACITY);
    let mut graph = Graph::builder("branches");
    let (emitter, flow) = graph.source::<u64>("in");
    let [left, right] = flow.edge(edge).broadcast("copy");
    let copies = Parallel::new(2).capacity(CAPACITY);
    let left = left.edge(edge).map_parallel("pass", copies, |n| n);
    let right = right.edge(edge).batches(Batch::max_items(1));
    let branches = [left, right.map("only", |batch| batch[0])];
    let branches = branches.map(|flow| join::on(flow.edge(edge), |n| *n));
    let flow = graph.join("join", Join::all_of(), branches, |group| group.key);
    let out = graph.hosted("out").input(flow.edge(edge));
    let send = move |n| assert!(emitter.blocking_send(n).is_ok());
    allocations(graph, send, out)
}

/// Tumbling windows, in which each item has a key of its own.
fn through_windows() -> u64 {
    let edge = Edge::new(CAPACITY);
    let mut graph = Graph::builder("windows");
    let (emitter, flow) = graph.source::<u64>("in");
    let windows = Windows::tumbling(Duration::from_secs(4));
    let windows = windows.event_time(|n: &u64| Duration::from_secs(*n));
    let flow = flow.edge(edge).window("seen", windows, |n| *n, |(), _| ());
    let flow = flow.map("key", |window| window.key);
    let out = graph.hosted("out").input(flow.edge(edge));
    let send = move |n| assert!(emitter.blocking_send(n).is_ok());
    allocations(graph, send, out)
}

#[test]
fn a_steady_graph_allocates_nothing_per_item() {
    let boxed = through_stages(Box::new, |n| *n);
    assert!(boxed > ITEMS / 2, "boxes must be noticed, but gave {boxed}");

    let plain = through_stages(|n| n, |n| n);
    assert!(plain <= FIRST_SLEEPS, "{plain} without a pool");

    let pool = Pool::new("numbers", 4).unwrap();
    let make = |n| pool.blocking_acquire().fill(n);
    let moved = through_stages(make, |n: Handle<u64>| *n.retain());
    assert!(moved <= FIRST_SLEEPS, "{moved} with a pool");

    let pool = Pool::filled("buffers", 4, || Vec::with_capacity(32)).unwrap();
    let make = |n| {
        let mut buffer = pool.blocking_acquire();
        buffer.clear();
        buffer.extend([n; 32]);
        buffer
    };
    let reused = through_stages(make, |buffer: Unique<Vec<u64>>| buffer[31]);
    assert!(reused <= FIRST_SLEEPS, "{reused} with a filled pool");

    let windowed = through_windows();
    assert!(windowed <= FIRST_SLEEPS, "{windowed} through windows");

    // There are more threads to sleep, and the join grows to the longest lead that the edges allow.
    let branched = through_branches();
    assert!(branched <= 8 * FIRST_SLEEPS, "{branched} through branches");
}
