//! The events of the pipelines `windows` and `join`, and what plain loops make of them.
//!
//! `windows` reads the watched folder, and `join` reads the topic on both sides. Neither input ends, so only
//! watermarks fire timers. Events come out of order by just as much as the lateness allows. The topic's
//! splits are never idle here, and the folder's follow each other, so whatever the faults, none may be late.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};

// In minutes, so that a split that gets sixty records ahead has to wait for the others.
pub(crate) const LATENESS: u64 = 2;
pub(crate) const SIZE: u64 = 12;
pub(crate) const SLIDE: u64 = 6;
pub(crate) const BEFORE: u64 = 1;
pub(crate) const AFTER: u64 = 2;

/// The topic's partitions on each side of the join.
pub(crate) const LEFT: Range<u64> = 0..2;
pub(crate) const RIGHT: Range<u64> = 2..4;

/// Few, since each key group in a round costs statements, and the other work must get its turn.
const KEYS: u64 = 5;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Event {
    pub(crate) id: u64,
    pub(crate) key: u64,
    pub(crate) minute: u64,
}

impl Event {
    /// The event at this place. The folder is as partition 0.
    pub(crate) fn at(partition: u64, place: u64) -> Self {
        let id = 10 * place + partition;
        let mut rng = fastrand::Rng::with_seed(id);
        Self {
            id,
            key: rng.u64(..KEYS),
            minute: SIZE + place + rng.u64(..=LATENESS + 1),
        }
    }
}

/// A window's value, which changes if an event is lost, doubled or out of its turn.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Digest {
    pub(crate) events: u64,
    pub(crate) hash: u64,
}

impl Digest {
    pub(crate) fn add(&mut self, event: &Event) {
        self.events += 1;
        self.hash = (self.hash * 31 + event.id + 1) % 1_000_000_007;
    }
}

/// The rows of the windows that this many events close, and the number of those that they leave open.
pub(super) fn windows(length: u64) -> (Vec<String>, usize) {
    let (mut windows, mut watermark) = (BTreeMap::<_, Digest>::new(), 0);
    for event in (0..length).map(|place| Event::at(0, place)) {
        watermark = watermark.max(event.minute - LATENESS);
        for start in (event.minute + 1 - SIZE..=event.minute).filter(|it| it % SLIDE == 0) {
            windows.entry((start, event.key)).or_default().add(&event);
        }
    }
    let (closed, open): (Vec<_>, Vec<_>) =
        (windows.into_iter()).partition(|((start, _), _)| start + SIZE <= watermark);
    let row = |((start, key), Digest { events, hash })| format!("{start} {key} {events} {hash}");
    (closed.into_iter().map(row).collect(), open.len())
}

/// The rows of the left join of partitions that are this long, and the most cells that it may have left.
pub(super) fn pairs(length: u64) -> (Vec<String>, u64) {
    let events = |partition| (0..length).map(move |place| Event::at(partition, place));
    let newest = |partition| events(partition).map(|event| event.minute).max();
    let slowest = LEFT.chain(RIGHT).filter_map(newest).min();
    let watermark = slowest.map_or(0, |minute| minute - LATENESS);
    let mut rights = BTreeMap::<_, Vec<u64>>::new();
    for right in RIGHT.flat_map(events) {
        let ids = rights.entry((right.key, right.minute)).or_default();
        ids.push(right.id);
    }
    // The events that can still be matched take up to three cells for each key.
    let (mut rows, mut cells) = (Vec::new(), 3 * KEYS);
    for Event { id, key, minute } in LEFT.flat_map(events) {
        let matches = rights.range((key, minute - BEFORE)..=(key, minute + AFTER));
        let matches = Vec::from_iter(matches.flat_map(|(_, ids)| ids));
        match (matches.is_empty(), minute + AFTER < watermark) {
            (true, true) => rows.push(format!("{id} alone")),
            // Its timer has yet to fire.
            (true, false) => cells += 1,
            (false, _) => rows.extend(matches.iter().map(|right| format!("{id} {right}"))),
        }
    }
    (rows, cells)
}
