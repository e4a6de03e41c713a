//! The processor time of four threads in a row that have nothing to do. 10,000 µs a second would be
//! 1% of a core. The measuring thread's own sleep is included.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use braidway_benches::numbers::DURATION;
use braidway_benches::{Row, Unit};
use braidway_graph::Graph;
use rustix::time::{ClockId, clock_gettime};

const THREADS: usize = 4;

pub(crate) fn row() -> Row {
    Row::new("idle_cpu", Unit::Cost("µs/s"), ours).peer("crossbeam", channels)
}

fn ours() -> Result<f64> {
    let mut graph = Graph::builder("idle").fusion(false);
    let (emitter, mut flow) = graph.source("in");
    for stage in 0..THREADS {
        flow = flow.map(format!("stage {stage}"), |n| n + 1).boxed();
    }
    let mut out = graph.hosted("out").input(flow);
    let _running = graph.build()?.start()?;
    measure(|| {
        emitter
            .blocking_send(0)
            .ok()
            .and_then(|_| out.blocking_recv())
    })
}

fn channels() -> Result<f64> {
    thread::scope(|scope| {
        let (sender, mut out) = crossbeam_channel::bounded::<usize>(1024);
        for _ in 0..THREADS {
            let (next, receiver) = crossbeam_channel::bounded(1024);
            let input = std::mem::replace(&mut out, receiver);
            scope.spawn(move || input.iter().try_for_each(|n| next.send(n + 1)));
        }
        measure(|| sender.send(0).ok().and_then(|()| out.recv().ok()))
    })
}

/// Counts from the moment that an item has come through, so that going to sleep counts too.
fn measure(mut pass_one: impl FnMut() -> Option<usize>) -> Result<f64> {
    let used = || Duration::try_from(clock_gettime(ClockId::ProcessCPUTime));
    ensure!(pass_one() == Some(THREADS), "the first item went astray");
    let (start, before) = (Instant::now(), used()?);
    thread::sleep(DURATION);
    let share = (used()? - before).div_duration_f64(start.elapsed());
    ensure!(pass_one() == Some(THREADS), "the second item went astray");
    Ok(share * 1e6)
}
