//! Giving threads their CPUs.

#![cfg(target_os = "linux")]

use std::sync::mpsc::channel;

use braidway_graph::{Affinity, Graph, Placement, PlacementStatus, StartError, State};
use rustix::thread::{CpuSet, sched_getaffinity};

use crate::fixtures::start;

fn own_cpus() -> Vec<usize> {
    let set = sched_getaffinity(None).unwrap();
    Vec::from_iter((0..CpuSet::MAX_CPU).filter(|&cpu| set.is_set(cpu)))
}

fn barred_cpu() -> usize {
    let allowed = own_cpus();
    (0..).find(|cpu| !allowed.contains(cpu)).unwrap()
}

#[test]
fn a_pin_holds_from_the_first_item_and_an_unmet_one_is_only_reported() {
    use PlacementStatus::{Applied, Degraded, NotRequested, Unavailable};
    let (all, barred) = (own_cpus(), barred_cpu());
    let last = *all.last().unwrap();
    for (pin, status, cpus) in [
        (None, NotRequested, &all),
        (Some(Affinity::Cpu(last)), Applied, &vec![last]),
        (Some(Affinity::AnyOf(all.clone())), Applied, &all),
        (
            Some(Affinity::AnyOf(vec![last, barred])),
            Degraded,
            &vec![last],
        ),
        (Some(Affinity::Inherited), Applied, &all),
        (Some(Affinity::Cpu(barred)), Unavailable, &all),
    ] {
        let mut graph = Graph::builder("pinned");
        let (emitter, mut flow) = graph.source("in");
        if let Some(pin) = pin.clone() {
            flow = flow.pin(pin);
        }
        let (results, seen) = channel();
        flow.map("look", |()| own_cpus())
            .try_sink("out", move |cpus| results.send(cpus));
        let running = start(graph);

        assert_eq!(running.placement().len(), 2);
        for placed in running.placement() {
            assert_eq!((&placed.requested, placed.status), (&pin, status));
            assert!(cpus.contains(&placed.observed.unwrap()));
        }
        emitter.try_send(()).unwrap();
        assert_eq!(&seen.recv().unwrap(), cpus);
    }
}

#[test]
fn a_strict_placement_that_is_unmet_fails_the_start_and_runs_nothing() {
    let mut graph = Graph::builder("strict").placement(Placement::default().strict());
    let (mut outlet, flow) = graph.hosted("early").output("out");
    let (results, seen) = channel();
    flow.pin(Affinity::Cpu(barred_cpu()))
        .try_sink("out", move |()| results.send(()));
    let graph = graph.build().unwrap();
    let monitor = graph.monitor();
    outlet.try_send(()).unwrap();

    let error = graph.start().unwrap_err();
    assert!(matches!(error, StartError::Placement { node, .. } if node == "out"));
    assert_eq!(seen.iter().count(), 0);
    assert_eq!(monitor.state(), State::Stopped);
    assert_eq!(monitor.metrics().started, None);
}

#[test]
fn spreading_gives_unpinned_threads_the_allowed_cpus_in_turn() {
    let all = own_cpus();
    let graph = Graph::builder("spread").fusion(false);
    let mut graph = graph.placement(Placement::default().spread());
    let (_emitter, flow) = graph.source::<u8>("in");
    flow.map("a", |n| n)
        .pin(Affinity::Cpu(all[0]))
        .map("pinned", |n| n)
        .map("b", |n| n)
        .sink("c", drop);
    let running = start(graph);
    let observed = running.placement().iter().map(|placed| placed.observed);
    assert!(observed.eq([0, 0, 1, 2].map(|turn| Some(all[turn % all.len()]))));
}
