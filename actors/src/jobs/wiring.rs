//! The graph of the job engine. This is the only module that knows its actors.

use std::cell::RefCell;
use std::sync::Arc;

use braidway_graph::{Edge, Emitter, Graph, Inlet, Outlet, Overflow, Running};
use braidway_store::Notification;
use futures_util::FutureExt;
use futures_util::future::try_join_all;
use tokio::runtime::Handle;
use tokio::sync::{broadcast, watch};
use tokio_util::sync::CancellationToken;

use super::attempts::Attempts;
use super::completer::{Completer, Writer};
use super::database::{DEADLINE, Database};
use super::executor::Executor;
use super::fetcher::Fetcher;
use super::health::Listening;
use super::messages::{Claimed, Finished, Insert};
use super::node::{Life, Node, Routine};
use super::notifier::Notifier;
use super::poller::Poller;
use super::presence::Resources;
use super::publisher::Publisher;
use super::queue::PerQueue;
use super::scheduler::Scheduler;
use super::telemetry::watch_queues;
use super::threads::contain;
use super::transactor::Transactor;
use super::watcher::Watcher;
use crate::telemetry::Watch;
use crate::{BatchHandler, Error, Event, Handler, QueueEvent, Settings, Wakes};

/// Results that may wait for the completer. When it is full, attempts keep their slots.
const RESULTS: usize = 8192;

/// Notifications about leadership that may wait to be read. Past that, the oldest are lost.
const LEADERSHIP_NEWS: usize = 16;

/// The actors' own connections: enough for two writes of results, two claims, and a look beside them.
const CONNECTIONS: u32 = 5;

/// The started graph, before its actors run.
pub(super) struct Wiring {
    graph: Running,
    edges: Edges,
    pub(super) controls: Controls,
}

/// The ends of the edges, by the actor that gets them.
struct Edges {
    notifier: Emitter<()>,
    poller: Emitter<()>,
    scheduler: Emitter<()>,
    fetcher: (Inlet<()>, Inlet<Insert>, Outlet<Claimed>),
    executor: (Inlet<Claimed>, Emitter<Finished>),
    completer: (Inlet<Finished>, Outlet<Event>),
    watcher: Emitter<QueueEvent>,
    publisher: (Inlet<Event>, Inlet<QueueEvent>),
}

/// How the actors are steered and observed from outside. Clones share it.
#[derive(Clone, Debug)]
pub(super) struct Controls {
    pub(super) wakes: Wakes,
    pub(super) attempts: Attempts,
    pub(super) listening: watch::Sender<Listening>,
    /// Passes on the notifications about leadership. They are hints: some are lost, and in poll-only
    /// mode only those of this execution arrive.
    pub(super) leadership: broadcast::Sender<Notification>,
    /// Ends the claims; the rest drains.
    pub(super) stop: CancellationToken,
    /// Fires `stop`, and asks the attempts to end.
    pub(super) cancel: CancellationToken,
}

/// What the actors work with.
pub(super) struct Parts {
    pub(super) resources: Resources,
    pub(super) settings: Settings,
    pub(super) handler: Arc<dyn Handler>,
    pub(super) batch_handlers: Vec<Arc<dyn BatchHandler>>,
    /// The application's.
    pub(super) runtime: Handle,
}

impl Wiring {
    pub(super) fn new() -> Self {
        let mut graph = Graph::builder("jobs");
        let (wakes, from_outside) = graph.source("wakes");
        let (notifier, from_notifier) = graph.hosted(Notifier::NAME).shared_output("wake");
        let (poller, from_poller) = graph.hosted(Poller::NAME).shared_output("wake");
        let (scheduler, from_scheduler) = graph.hosted(Scheduler::NAME).shared_output("wake");
        let wakers = [from_outside, from_notifier, from_poller, from_scheduler];
        let tokens = graph.merge("wake", wakers);
        let tokens = tokens.edge(Edge::new(2).overflow(Overflow::DropLatest));
        let (inserter, inserts) = graph.source("inserts");

        let mut node = graph.hosted(Fetcher::NAME);
        let (output, jobs) = node.output("jobs");
        let fetcher = (node.input(tokens), node.input(inserts), output);

        let mut node = graph.hosted(Executor::NAME);
        let (output, results) = node.shared_output("results");
        let executor = (node.input(jobs), output);

        let mut node = graph.hosted(Completer::NAME);
        let (output, events) = node.output("events");
        let completer = (node.input(results.edge(Edge::new(RESULTS))), output);

        let (watcher, queue_events) = graph.hosted(Watcher::NAME).shared_output("events");

        let mut node = graph.hosted(Publisher::NAME);
        let publisher = (node.input(events), node.input(queue_events));

        let graph = graph.build().expect("the job graph is well formed").start();
        let cancel = CancellationToken::new();
        Self {
            graph: graph.expect("a graph of hosted nodes starts no thread"),
            edges: Edges {
                notifier,
                poller,
                scheduler,
                fetcher,
                executor,
                completer,
                watcher,
                publisher,
            },
            controls: Controls {
                wakes: Wakes::new(wakes, inserter),
                attempts: Attempts::new(cancel.clone()),
                listening: watch::Sender::new(Listening::Untried),
                leadership: broadcast::Sender::new(LEADERSHIP_NEWS),
                stop: cancel.child_token(),
                cancel,
            },
        }
    }

    /// Runs the actors until they have drained after a stop, or one of them has failed.
    pub(super) async fn run(self, parts: Parts) -> Result<(), Error> {
        let (graph, controls) = (self.graph, self.controls);
        let database = parts
            .resources
            .database
            .sibling("jobs", CONNECTIONS, DEADLINE)?;
        let listener = database.sibling("listener", 1, DEADLINE)?;
        let _watches = [
            Watch::graph("braidway.jobs", &graph),
            watch_queues(&controls.wakes.queues),
        ];

        // Fires when no attempt is left to hear of a cancel.
        let drained = CancellationToken::new();
        let lives = actors(self.edges, &controls, parts, &database, &listener, &drained)
            .map(|life| actix::spawn(contain("supervisor", life)))
            .map(|life| async { life.await.map_err(std::io::Error::from)? });
        let stopping = async {
            controls.stop.cancelled().await;
            graph.close();
            std::future::pending().await
        };
        let working = async {
            let ended = tokio::select! {
                ended = try_join_all(lives) => ended.map(drop),
                never = stopping => never,
            };
            controls.cancel.cancel();
            drained.cancel();
            ended
        };
        tokio::join!(database.serve(working), listener.serve(drained.cancelled())).0
    }
}

/// Gives each actor its edges, and whatever else it needs.
fn actors(
    edges: Edges,
    controls: &Controls,
    parts: Parts,
    database: &Database,
    listener: &Database,
    drained: &CancellationToken,
) -> [Life; 9] {
    let (resources, settings, queues) = (parts.resources, parts.settings, &controls.wakes.queues);
    let notifier = Notifier {
        tokens: RefCell::new(Some(edges.notifier)),
        database: (!settings.poll_only).then(|| listener.clone()),
        wakes: controls.wakes.clone(),
        leadership: controls.leadership.clone(),
        listening: controls.listening.clone(),
        stop: controls.stop.clone(),
        drained: drained.clone(),
    };
    let poller = Poller {
        tokens: edges.poller,
        database: database.clone(),
        queues: queues.clone(),
        stop: controls.stop.clone(),
    };
    let scheduler = Scheduler {
        tokens: edges.scheduler,
        database: database.clone(),
        queues: queues.clone(),
        interval: settings.schedule_interval,
        stop: controls.stop.clone(),
    };
    let (fetcher, fetching) = Fetcher::new(
        edges.fetcher,
        database.clone(),
        resources.process.clone(),
        queues.clone(),
        controls.attempts.clone(),
        resources.vitals.clone(),
    )
    .supervised();
    let runtime = parts.runtime.clone();
    let executor = Executor::new(edges.executor, parts.handler, runtime, resources.vitals);
    let writer = Writer {
        database: database.clone(),
        subscribers: settings.subscribers.clone(),
        queues: queues.clone(),
        cancel: controls.cancel.clone(),
    };
    let (_, completing) = Completer::new(edges.completer, writer).supervised();
    let watcher = Watcher {
        events: edges.watcher,
        recalls: fetcher.recipient(),
        hints: controls.wakes.hints.clone(),
        listening: controls.listening.subscribe(),
        database: database.clone(),
        process: resources.process.clone(),
        queues: queues.clone(),
        attempts: controls.attempts.clone(),
        grace: resources.lease,
        drained: drained.clone(),
        seen: RefCell::new(PerQueue::new()),
    };
    let publisher = Publisher {
        events: edges.publisher.0,
        queue_events: edges.publisher.1,
        subscribers: settings.subscribers.clone(),
    };
    let transactor = Transactor {
        handlers: parts.batch_handlers,
        store: resources.store,
        process: resources.process,
        queues: queues.clone(),
        subscribers: settings.subscribers,
        stop: controls.stop.clone(),
        cancel: controls.cancel.clone(),
    };

    let on_exit = drained.clone().drop_guard();
    [
        notifier.supervised(),
        watcher.supervised(),
        poller.supervised(),
        scheduler.supervised(),
        fetching,
        executor.supervised().1,
        completing.inspect(|_| drop(on_exit)).boxed_local(),
        publisher.supervised().1,
        transactor.run_on(parts.runtime).boxed_local(),
    ]
}
