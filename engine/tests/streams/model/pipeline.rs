//! The pipeline of a case.

use std::collections::BTreeMap;
use std::time::Duration;

use braidway::Pipeline;
use braidway::graph::window::{Window, Windows};
use braidway::pipeline::{Complete, Join, KeyContext, Within};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::case::{Case, Event, Interval, Shape, Sliding};
use crate::rig::{Line, store};
use crate::topic::Topic;

/// A key, a time, and the ids that it stands for.
type Point = (u8, i64, Vec<u32>);

type Spans = Pipeline<Window<u8, Vec<u32>>>;

/// The length of a tick.
#[derive(Clone, Copy)]
struct Tick(Duration);

impl Tick {
    fn times(self, ticks: i64) -> Duration {
        self.0 * u32::try_from(ticks).unwrap()
    }

    fn count(self, time: Duration) -> i64 {
        (time.as_nanos() / self.0.as_nanos()) as i64
    }
}

struct Builder<'a> {
    case: &'a Case,
    tick: Tick,
}

/// `pace` decides how fast each split is read.
pub(super) fn declare(case: &Case, chunk: usize, pace: u64) -> Pipeline<Line, Complete> {
    let (tick, lateness) = (Tick(case.tick), case.lateness);
    let builder = Builder { case, tick };
    let (left, right) = (builder.read(0, pace).chunk_size(chunk), || {
        builder.read(1, !pace)
    });
    let points = |events: Pipeline<Event>| events.map("point", |it| (it.key, it.at, vec![it.id]));
    match case.shape {
        Shape::Windows(shape) => {
            builder.store(builder.windows(points(left), "windows", shape, lateness))
        }
        Shape::Sessions { gap } => {
            let merge = |ids: &mut Vec<u32>, later: Vec<u32>| ids.extend(later);
            let sessions = Windows::sessions(tick.times(gap), merge)
                .event_time(move |event: &Event| tick.times(event.at))
                .lateness(tick.times(lateness));
            builder.store(left.window("sessions", sessions, |it| it.key, |ids, it| ids.push(it.id)))
        }
        Shape::Distinct => {
            let firsts = left.distinct("firsts", |event: &Event| event.key);
            store(firsts.map("rank", |it| (it.key, it.rank)))
        }
        Shape::Ranks => {
            let rank = |seen: &mut BTreeMap<usize, u32>, event: Event| {
                let seen = seen.entry(event.lane).or_default();
                *seen += 1;
                [(event.id, *seen - 1)]
            };
            store(left.scan("ranks", |event: &Event| event.key, rank))
        }
        Shape::Join(within) => {
            let pairs = builder.join(left, right(), within);
            store(pairs.map("ids", |(left, right)| (left.id, right.map(|it| it.id))))
        }
        Shape::Latest => {
            let pairs = left.latest_join("latest", right(), builder.on());
            store(pairs.map("ids", |(left, right)| {
                (left.id, right.map(|it| (it.key, it.at)))
            }))
        }
        Shape::WindowsOfWindows(first, second) => {
            let firsts = builder.windows(points(left), "first", first, lateness);
            let points = (builder.link(firsts)).map("again", move |it| {
                (it.key % 3, tick.count(it.start), it.value)
            });
            builder.store(builder.windows(points, "second", second, 0))
        }
        Shape::WindowsOfJoin(within, shape) => {
            let pairs = builder.link(builder.join(left, right(), within));
            let points = pairs.map("point", |(left, right)| {
                let ids = vec![left.id, right.map_or(0, |it| it.id)];
                (left.key % 3, left.at, ids)
            });
            builder.store(builder.windows(points, "windows", shape, 0))
        }
    }
}

impl Builder<'_> {
    fn read(&self, side: usize, pace: u64) -> Pipeline<Event> {
        let input = &self.case.inputs[side];
        let name = format!("side {side} of seed {}", self.case.seed);
        let mut events = Pipeline::read(&name, Topic::new(&input.splits, input.layout, pace));
        if input.is_mixed {
            let pass = |key: &mut KeyContext<u32, (), Event>, event| {
                key.emit(event);
                Ok(())
            };
            events = events.keyed(&format!("mix {side}"), |it: &Event| it.id, pass, |_| Ok(()));
        }
        match input.has_edge {
            true => events.durable(&format!("edge {side}")),
            false => events,
        }
    }

    fn link<T: Serialize + DeserializeOwned + Send + 'static>(
        &self,
        items: Pipeline<T>,
    ) -> Pipeline<T> {
        match self.case.has_edge_in_chain {
            true => items.durable("link"),
            false => items,
        }
    }

    fn windows(&self, points: Pipeline<Point>, name: &str, shape: Sliding, lateness: i64) -> Spans {
        let tick = self.tick;
        let windows = match shape.size == shape.slide {
            true => Windows::tumbling(tick.times(shape.size)),
            false => Windows::sliding(tick.times(shape.size), tick.times(shape.slide)),
        };
        let windows = windows.event_time(move |point: &Point| tick.times(point.1));
        let add = |ids: &mut Vec<u32>, point: &Point| ids.extend(&point.2);
        points.window(name, windows.lateness(tick.times(lateness)), |it| it.0, add)
    }

    fn on(&self) -> Join<Event, Event, u8> {
        let tick = self.tick;
        let (key, time) = (|it: &Event| it.key, move |it: &Event| tick.times(it.at));
        (Join::on(key, key).event_time(time, time)).lateness(tick.times(self.case.lateness))
    }

    fn join(
        &self,
        left: Pipeline<Event>,
        right: Pipeline<Event>,
        interval: Interval,
    ) -> Pipeline<(Event, Option<Event>)> {
        let within = Within {
            before: self.tick.times(interval.before),
            after: self.tick.times(interval.after),
        };
        match interval.is_left {
            true => left.left_interval_join("join", right, self.on(), within),
            false => (left.interval_join("join", right, self.on(), within))
                .map("some", |(left, right)| (left, Some(right))),
        }
    }

    fn store(&self, spans: Spans) -> Pipeline<Line, Complete> {
        let tick = self.tick;
        store(spans.map("flatten", move |mut it| {
            it.value.sort();
            (it.key, tick.count(it.start), tick.count(it.end), it.value)
        }))
    }
}
