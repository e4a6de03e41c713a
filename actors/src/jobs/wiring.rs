//! The graph of the job engine, and the actors on it.

use std::sync::Arc;
use std::time::Duration;

use braidway_graph::{Edge, Emitter, Graph, Inlet, Outlet, Overflow, Running};
use braidway_store::{Notification, Process};
use futures_util::FutureExt;
use futures_util::future::try_join_all;
use tokio::runtime::Handle;
use tokio::sync::{broadcast, watch};
use tokio::time::{Instant, Interval, MissedTickBehavior};
use tokio_util::sync::CancellationToken;

use super::completer::{Completer, Finished, Writer};
use super::database::DEADLINE;
use super::error::contain;
use super::executor::{Claimed, Executor, Runner};
use super::fetcher::Fetcher;
use super::gate::Gate;
use super::health::Vitals;
use super::holds::Holds;
use super::node::{Node, supervise};
use super::notifier::Notifier;
use super::offer::Offer;
use super::poller::Poller;
use super::publisher::Publisher;
use super::roster::Roster;
use super::routine::Routine;
use super::scheduler::{Scheduler, Stop};
use super::telemetry::watch_queues;
use super::transactor::Transactor;
use super::watcher::Watcher;
use crate::telemetry::Watch;
use crate::{Error, Event, Handler, QueueEvent, Subscribers, Wakes};

/// Results that may wait for the completer. When it is full, attempts keep their slots.
const RESULTS: usize = 8192;

/// The actors' own connections: enough for two writes of results, two claims, and a look beside them.
const CONNECTIONS: u32 = 5;

/// The started graph, and the ends of its edges.
pub(crate) struct Wiring {
    pub(crate) wakes: Wakes,
    graph: Running,
    scheduled: Outlet<()>,
    notified: Emitter<()>,
    polled: Emitter<()>,
    inputs: (Inlet<()>, Inlet<Offer>),
    attempts: (Outlet<Claimed>, Inlet<Claimed>),
    results: (Emitter<Finished>, Inlet<Finished>),
    events: (Outlet<Event>, Inlet<Event>),
    queue_events: (Emitter<QueueEvent>, Inlet<QueueEvent>),
}

/// What the actors work with.
pub(crate) struct Surroundings {
    pub(crate) gate: Gate,
    pub(crate) holds: Holds,
    pub(crate) vitals: Vitals,
    pub(crate) process: Arc<Process>,
    pub(crate) handler: Arc<dyn Handler>,
    pub(crate) transactor: Transactor,
    pub(crate) runtime: Handle,
    pub(crate) subscribers: Subscribers,
    pub(crate) roster: Roster,
    pub(crate) poll_only: bool,
    pub(crate) schedule_interval: Duration,
    /// Whether notifications are being received.
    pub(crate) listening: watch::Sender<bool>,
    /// Passes on the notifications about leadership. They are hints: some are lost, and in poll-only
    /// mode only those of this execution arrive.
    pub(crate) leadership: broadcast::Sender<Notification>,
    /// Ends the claims; the rest drains.
    pub(crate) stop: CancellationToken,
    /// Asks the attempts to end.
    pub(crate) cancel: CancellationToken,
}

impl Wiring {
    pub(crate) fn new() -> Self {
        let mut graph = Graph::builder("jobs");
        let (woken, from_outside) = graph.source("wakes");
        let (scheduled, from_scheduler) = graph.hosted(Scheduler::NAME).output("wake");
        let (notified, from_notifier) = graph.hosted(Notifier::NAME).shared_output("wake");
        let (polled, from_poller) = graph.hosted(Poller::NAME).shared_output("wake");
        let wakers = [from_outside, from_notifier, from_poller, from_scheduler];
        let tokens = graph.merge("wake", wakers);

        let (offered, offers) = graph.source("inserts");

        let mut fetcher = graph.hosted(Fetcher::NAME);
        let tokens = fetcher.input(tokens.edge(Edge::new(2).overflow(Overflow::DropLatest)));
        let inputs = (tokens, fetcher.input(offers));
        let (claimed, attempts) = fetcher.output("jobs");

        let mut executor = graph.hosted(Executor::NAME);
        let attempts = (claimed, executor.input(attempts));
        let (finished, results) = executor.shared_output("results");

        let mut completer = graph.hosted(Completer::NAME);
        let results = (finished, completer.input(results.edge(Edge::new(RESULTS))));
        let (stored, events) = completer.output("events");
        let (noticed, queue_events) = graph.hosted(Watcher::NAME).shared_output("events");

        let mut publisher = graph.hosted(Publisher::NAME);
        let events = (stored, publisher.input(events));
        let queue_events = (noticed, publisher.input(queue_events));

        let graph = graph.build().expect("the job graph is well formed");
        Self {
            wakes: Wakes::new(woken, offered),
            graph: graph
                .start()
                .expect("a graph of hosted nodes starts no thread"),
            scheduled,
            notified,
            polled,
            inputs,
            attempts,
            results,
            events,
            queue_events,
        }
    }

    /// Runs the actors until they have drained after `stop`, or one of them has failed.
    pub(crate) async fn run(self, around: Surroundings) -> Result<(), Error> {
        let Self {
            wakes,
            graph,
            scheduled,
            notified,
            polled,
            inputs,
            attempts,
            results,
            events,
            queue_events,
        } = self;
        let Surroundings {
            gate,
            holds,
            vitals,
            process,
            handler,
            transactor,
            runtime,
            subscribers,
            roster,
            poll_only,
            schedule_interval,
            listening,
            leadership,
            stop,
            cancel,
        } = around;
        let (database, closer) = gate.open("jobs", CONNECTIONS, DEADLINE)?;
        let (listener, listener_closer) = gate.open("listener", 1, DEADLINE)?;

        let _watches = [Watch::graph("braidway.jobs", &graph), watch_queues(&wakes)];

        let hints = wakes.hints.clone();
        // Fires when no attempt is left to hear of a cancel.
        let drained = CancellationToken::new();

        let watcher = Watcher {
            events: queue_events.0,
            database: database.clone(),
            process: process.clone(),
            wakes: wakes.clone(),
            holds: holds.clone(),
            roster,
            hints: hints.clone(),
            listening: listening.subscribe(),
            drained: drained.clone(),
        };
        let notifier = Notifier {
            tokens: Some(notified).into(),
            database: (!poll_only).then_some(listener),
            wakes: wakes.clone(),
            hints,
            leadership,
            listening,
            stop: stop.clone(),
            drained: drained.clone(),
        };
        let poller = Poller {
            tokens: polled,
            database: database.clone(),
            wakes: wakes.clone(),
            stop: stop.clone(),
        };
        let scheduler = Scheduler::new(
            scheduled,
            database.clone(),
            wakes.clone(),
            schedule_interval,
        );
        let fetcher = Fetcher::new(
            inputs,
            attempts.0,
            database.clone(),
            process,
            wakes.clone(),
            holds,
            vitals.clone(),
        );
        let transacting = transactor.run_on(runtime.clone()).boxed_local();
        let runner = Arc::new(Runner {
            handler,
            results: results.0,
            vitals,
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
            queue_events: queue_events.1,
            subscribers,
        };

        let (scheduler, scheduling) = supervise(scheduler);
        let completing = supervise(completer).1;
        let on_exit = drained.clone().drop_guard();
        let lives = [
            notifier.supervised(),
            watcher.supervised(),
            poller.supervised(),
            scheduling,
            supervise(fetcher).1,
            supervise(executor).1,
            completing.inspect(|_| drop(on_exit)).boxed_local(),
            supervise(publisher).1,
            transacting,
        ];
        let lives = lives
            .map(|life| actix::spawn(contain("supervisor", life)))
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
        stop.cancel();
        cancel.cancel();
        drained.cancel();
        tokio::join!(closer.close(), listener_closer.close());
        ended
    }
}

/// Stretches a period by up to a tenth, so that processes fall out of step.
pub(crate) fn jittered(period: Duration) -> Duration {
    period.mul_f64(1.0 + fastrand::f64() / 10.0)
}

/// A [`jittered`] timer that first fires after one period, and does not make up for ticks that it missed.
pub(crate) fn every(period: Duration) -> Interval {
    let period = jittered(period);
    let mut timer = tokio::time::interval_at(Instant::now() + period, period);
    timer.set_missed_tick_behavior(MissedTickBehavior::Delay);
    timer
}
