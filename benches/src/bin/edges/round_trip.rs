//! A number goes to another thread and back. Each figure includes one reading of the clock.

use std::thread;
use std::time::Instant;

use anyhow::{Result, ensure};
use braidway_benches::numbers::DURATION;
use braidway_benches::pause::{Pause, Spin};
use braidway_benches::{Row, Unit};
use braidway_graph::{Edge, GraphBuilder};

use crate::ends::{edge, rtrb};

/// As much as a default edge holds, though only one item is ever in it.
const CAPACITY: usize = 1024;

pub(crate) fn median() -> Row {
    row("round_trip", 50).target(0.9)
}

pub(crate) fn p99() -> Row {
    row("round_trip_p99", 99)
}

fn row(name: &'static str, percentile: usize) -> Row {
    Row::new(name, Unit::Cost("ns"), move || ours(percentile))
        .peer("rtrb, no pause", move || rings(percentile, Spin::<0>))
        .peer("rtrb, 1 pause", move || rings(percentile, Spin::<1>))
}

fn ours(percentile: usize) -> Result<f64> {
    let open = || -> Result<_> {
        let (mut outlet, mut inlet, running) =
            edge(Edge::new(CAPACITY), GraphBuilder::single_source)?;
        let send = move |n| outlet.blocking_send(n).is_ok();
        Ok(((send, move || inlet.blocking_recv()), running))
    };
    let (there, back) = (open()?, open()?);
    measure(percentile, [there.0, back.0])
}

fn rings(percentile: usize, pause: impl Pause) -> Result<f64> {
    measure(percentile, [(); 2].map(|()| rtrb(CAPACITY, pause)))
}

fn measure<S, R>(percentile: usize, [there, back]: [(S, R); 2]) -> Result<f64>
where
    S: FnMut(u64) -> bool + Send,
    R: FnMut() -> Option<u64> + Send,
{
    let ((mut ask, asked), (answer, mut answered)) = (there, back);
    let mut trips = thread::scope(move |scope| {
        scope.spawn(move || std::iter::from_fn(asked).all(answer));
        let mut trips = Vec::with_capacity(1 << 22);
        let end = Instant::now() + DURATION;
        loop {
            let (n, start) = (trips.len() as u64, Instant::now());
            ensure!(ask(n) && answered() == Some(n), "{n} did not come back");
            trips.push(start.elapsed());
            if start >= end {
                return Ok(trips);
            }
        }
    })?;
    let rank = trips.len() * percentile / 100;
    Ok(trips.select_nth_unstable(rank).1.as_nanos() as f64)
}
