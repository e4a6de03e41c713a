//! Offers to a small edge under each policy, kept full by a slow consumer. The peer is the
//! same edge when it blocks, so a ratio says how much sooner the producer gets on.

use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};
use braidway_benches::numbers::Run;
use braidway_benches::pause::{Pause, Spin};
use braidway_benches::{Row, Unit};
use braidway_graph::{Edge, Flow, Graph, Overflow, SendError};

use crate::transfer::join;

const EDGE: Edge = Edge::new(64);

/// Gives the edge its policy.
type Policy = fn(Flow<u64>) -> Flow<u64>;

pub(crate) fn rows() -> [Row; 6] {
    fn with(flow: Flow<u64>, overflow: Overflow) -> Flow<u64> {
        flow.edge(EDGE.overflow(overflow))
    }
    let policies: [(_, Policy); 6] = [
        ("block_for", |flow| {
            with(flow, Overflow::BlockFor(Duration::from_secs(1)))
        }),
        ("fail_fast", |flow| with(flow, Overflow::FailFast)),
        ("drop_latest", |flow| with(flow, Overflow::DropLatest)),
        ("drop_oldest", |flow| with(flow, Overflow::DropOldest)),
        ("coalesce", |flow| flow.edge(EDGE).coalesce(|n| n % 16)),
        ("redirect", |flow| {
            let (flow, overflow) = flow.edge(EDGE).redirect();
            with(overflow, Overflow::DropLatest).sink("spare", drop);
            flow
        }),
    ];
    policies.map(|(name, policy)| {
        Row::new(name, Unit::Rate("M offers/s"), move || offers(policy))
            .peer("ours, blocking", || offers(|flow| flow.edge(EDGE)))
    })
}

fn offers(policy: Policy) -> Result<f64> {
    let mut graph = Graph::builder("overflow");
    let (mut outlet, flow) = graph.single_source("producer");
    let mut inlet = graph.hosted("consumer").input(policy(flow));
    let running = graph.build()?.start()?;

    let run = Run::start();
    let (received, (sent, refused)) = thread::scope(|scope| {
        let producer = scope.spawn(move || {
            let mut refused = 0;
            let sent = run.items(|n| {
                let outcome = outlet.blocking_send(n);
                refused += u64::from(outcome.is_err());
                !matches!(outcome, Err(SendError::Closed(_)))
            });
            (sent, refused)
        });
        let received = std::iter::from_fn(|| inlet.blocking_recv())
            .inspect(|_| Spin::<8>.pause())
            .count() as u64;
        (received, join(producer))
    });
    let offered = sent.end - sent.start;
    let rate = run.rate()(offered);

    let account = running.stop()?;
    let shed: u64 = account.edges.iter().map(|edge| edge.shed).sum();
    let spared = account.node("spare").map_or(0, |node| node.delivered);
    let known = received + refused + shed + spared;
    ensure!(
        known == offered,
        "of {offered} offers, {known} are accounted for"
    );
    Ok(rate)
}
