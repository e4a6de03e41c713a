//! The graph of the job engine, and the actors on it.

use std::sync::Arc;
use std::time::Duration;

use braidway_graph::{Edge, Emitter, Graph, Inlet, Outlet, Overflow, Running};
use braidway_store::{Notification, Process, Store};
use futures_util::future::try_join_all;
use tokio::runtime::Handle;
use tokio::sync::broadcast;
use tokio::time::{Instant, Interval, MissedTickBehavior};
use tokio_util::sync::CancellationToken;

use super::completer::{Completer, Finished, Writer};
use super::database::{DEADLINE, Database};
use super::executor::{Attempt, Executor, Runner};
use super::fetcher::Fetcher;
use super::holds::Holds;
use super::node::{Node, supervise};
use super::publisher::Publisher;
use super::scheduler::{Scheduler, Stop};
use crate::{Error, Event, Handler, QueueSettings, Subscribers, Wakes};

/// Results that may wait for the completer. When it is full, attempts keep their slots.
const RESULTS: usize = 8192;

/// The actors' own connections: enough for two writes of results, and claims beside them.
const CONNECTIONS: u32 = 4;

/// The started graph, and the ends of its edges.
pub(crate) struct Wiring {
    pub(crate) wakes: Wakes,
    graph: Running,
    scheduled: Outlet<()>,
    tokens: Inlet<()>,
    attempts: (Outlet<Attempt>, Inlet<Attempt>),
    results: (Emitter<Finished>, Inlet<Finished>),
    events: (Outlet<Event>, Inlet<Event>),
}

/// What the actors work with.
pub(crate) struct Surroundings {
    pub(crate) store: Store,
    pub(crate) process: Arc<Process>,
    pub(crate) handler: Arc<dyn Handler>,
    pub(crate) runtime: Handle,
    pub(crate) subscribers: Subscribers,
    pub(crate) poll_interval: Duration,
    /// Passes on the notifications about leadership. They are hints: some are lost, and in poll-only
    /// mode only those of this execution arrive.
    pub(crate) leadership: broadcast::Sender<Notification>,
    /// Ends the claims; the rest drains.
    pub(crate) stop: CancellationToken,
    /// Asks the attempts to end.
    pub(crate) cancel: CancellationToken,
}

impl Wiring {
    pub(crate) fn new(queues: Vec<QueueSettings>) -> Self {
        let mut graph = Graph::builder("jobs");
        let (woken, from_outside) = graph.source("wakes");
        let (scheduled, from_scheduler) = graph.hosted(Scheduler::NAME).output("wake");
        let tokens = graph.merge("wake", [from_outside, from_scheduler]);

        let mut fetcher = graph.hosted(Fetcher::NAME);
        let tokens = fetcher.input(tokens.edge(Edge::new(2).overflow(Overflow::DropLatest)));
        let (claimed, attempts) = fetcher.output("jobs");

        let mut executor = graph.hosted(Executor::NAME);
        let attempts = (claimed, executor.input(attempts));
        let (finished, results) = executor.shared_output("results");

        let mut completer = graph.hosted(Completer::NAME);
        let results = (finished, completer.input(results.edge(Edge::new(RESULTS))));
        let (stored, events) = completer.output("events");
        let events = (stored, graph.hosted(Publisher::NAME).input(events));

        let graph = graph.build().expect("the job graph is well formed");
        Self {
            wakes: Wakes::new(queues, &woken),
            graph: graph
                .start()
                .expect("a graph of hosted nodes starts no thread"),
            scheduled,
            tokens,
            attempts,
            results,
            events,
        }
    }

    /// Runs the actors until they have drained after `stop`, or one of them has failed.
    pub(crate) async fn run(self, around: Surroundings) -> Result<(), Error> {
        let Self {
            wakes,
            graph,
            scheduled,
            tokens,
            attempts,
            results,
            events,
        } = self;
        let Surroundings {
            store,
            process,
            handler,
            runtime,
            subscribers,
            poll_interval,
            stop,
            cancel,
            ..
        } = around;
        let (database, closer) = Database::open("jobs", &store, CONNECTIONS, DEADLINE)?;

        let scheduler = Scheduler::new(scheduled, database.clone(), wakes.clone());
        let fetcher = Fetcher::new(
            tokens,
            attempts.0,
            database.clone(),
            process,
            wakes.clone(),
            Holds::new(cancel.clone()),
            poll_interval,
        );
        let runner = Arc::new(Runner {
            handler,
            results: results.0,
        });
        let executor = Executor {
            attempts: attempts.1,
            runner,
            runtime,
        };
        let writer = Writer {
            database,
            subscribers: subscribers.clone(),
            wakes,
            cancel: cancel.clone(),
        };
        let completer = Completer::new(results.1, events.0, writer);
        let publisher = Publisher {
            events: events.1,
            subscribers,
        };

        let (scheduler, scheduling) = supervise(scheduler);
        let lives = [
            scheduling,
            supervise(fetcher).1,
            supervise(executor).1,
            supervise(completer).1,
            supervise(publisher).1,
        ];
        let lives = lives
            .map(actix::spawn)
            .map(|life| async { life.await.map_err(std::io::Error::from)? });
        let stopping = async {
            stop.cancelled().await;
            graph.close();
            let _ = scheduler.send(Stop).await;
            std::future::pending().await
        };
        let ended = tokio::select! {
            ended = try_join_all(lives) => ended.map(drop),
            never = stopping => never,
        };
        cancel.cancel();
        closer.close().await;
        ended
    }
}

/// A timer that first fires after one period, and does not make up for ticks that it missed.
/// Its period is stretched by up to a tenth, so that processes fall out of step.
pub(crate) fn every(period: Duration) -> Interval {
    let period = period.mul_f64(1.0 + fastrand::f64() / 10.0);
    let mut timer = tokio::time::interval_at(Instant::now() + period, period);
    timer.set_missed_tick_behavior(MissedTickBehavior::Delay);
    timer
}
