//! Pipelines with state and timers, whose key groups the processes share.

use std::path::Path;
use std::time::Duration;

use braidway::graph::window::Windows;
use braidway::pipeline::{Complete, Join, Within};
use braidway::{Pipeline, Table};
use serde::Serialize;

use super::streams::files;
use super::topic::{Topic, Update};
use crate::checker::events::{AFTER, BEFORE, Digest, Event, LATENESS, LEFT, RIGHT, SIZE, SLIDE};
use crate::checker::streams::KEYS;

/// A window, with the number of the process that closed it.
#[derive(Serialize)]
pub(super) struct Closed {
    start: u64,
    key: u64,
    events: u64,
    hash: u64,
    process: i64,
}

/// An output of the join, with the number of the process that made it.
#[derive(Serialize)]
pub(super) struct Pair {
    left_id: u64,
    right_id: Option<u64>,
    process: i64,
}

fn event(update: Update) -> Event {
    Event::at(update.key as u64 / KEYS, update.value as u64)
}

fn time(event: &Event) -> Duration {
    Duration::from_mins(event.minute)
}

/// Each event is in two of its windows.
pub(super) fn windows(inputs: &Path, process: i64) -> Pipeline<Closed, Complete> {
    let windows = Windows::sliding(Duration::from_mins(SIZE), Duration::from_mins(SLIDE))
        .event_time(time)
        .lateness(Duration::from_mins(LATENESS));
    Pipeline::read("windows", files(inputs))
        .map("to event", event)
        .window("digest", windows, |event| event.key, Digest::add)
        .map("sign", move |window| Closed {
            start: window.start.as_secs() / 60,
            key: window.key,
            events: window.value.events,
            hash: window.value.hash,
            process,
        })
        .write("store", Table::named("chaos_window"))
}

/// Its right side crosses an edge, where the watermark must not overtake it.
pub(super) fn join(inputs: &Path, process: i64) -> Pipeline<Pair, Complete> {
    let topic = |partitions| Topic::Steady(inputs.join("topic"), partitions);
    let right = Pipeline::read("right", topic(RIGHT))
        .map("to right event", event)
        .durable_with_capacity("waiting", 4);
    let join = Join::on(|left: &Event| left.key, |right: &Event| right.key)
        .event_time(time, time)
        .lateness(Duration::from_mins(LATENESS));
    let within = Within {
        before: Duration::from_mins(BEFORE),
        after: Duration::from_mins(AFTER),
    };
    Pipeline::read("join", topic(LEFT))
        .map("to left event", event)
        .left_interval_join("pair", right, join, within)
        .map("sign", move |(left, right)| Pair {
            left_id: left.id,
            right_id: right.map(|right| right.id),
            process,
        })
        .write("store", Table::named("chaos_pair"))
}
