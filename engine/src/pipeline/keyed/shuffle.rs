//! Sharing out a chunk's items among the key groups of a stage.
//!
//! A row of `braidway_shuffle` has the payloads that one commit's chunks have for one group, each after
//! its length (4 bytes, little-endian).

use std::ops::Range;
use std::time::Duration;

use braidway_store::{Backlog, KEY_GROUPS};

use super::envelope::Envelope;
use super::{Arrivals, Operator};
use crate::checksum;
use crate::pipeline::process::{Chunk, Packer, Payload, Span, panic_to_reason, unpack_some};
use crate::pipeline::state::{Time, group_of};

/// The latest time of an event. Adding a few lengths of time to it cannot overflow.
const MAX_TIME: Duration = Duration::from_hours(250 * 365 * 24);

/// A row takes no further payload once it has this many items or bytes.
const ROW_ITEMS: u64 = 4096;
const ROW_BYTES: usize = 4 << 20;

/// How much of its room the items before a keyed stage take. At 1, the segments that feed it wait.
pub(in crate::pipeline) fn fullness(backlog: Backlog) -> f64 {
    let shares = [
        (backlog.items, 1 << 20),
        (backlog.bytes, 64 << 20),
        (backlog.chunks, 2048),
    ];
    (shares.into_iter()).fold(0.0, |most, (used, room)| {
        most.max(used as f64 / f64::from(room))
    })
}

/// What one chunk has for a keyed stage.
pub(in crate::pipeline) struct Shuffled {
    pub(in crate::pipeline) stage: String,
    /// By group.
    payloads: Vec<Option<Payload>>,
    /// None unless the stage has event time.
    pub(in crate::pipeline) arrivals: Vec<Arrivals>,
}

/// Takes a chunk's items, which `wrap` makes those of the stage. An error is a reason to stop the run.
pub(in crate::pipeline) fn shuffle<T: 'static, O: Operator>(
    stage: &str,
    operator: &O,
    chunk: &mut Chunk,
    wrap: impl Fn(T) -> O::Item,
) -> Result<Shuffled, String> {
    let (items, origins) = chunk.finish::<T>();
    let accounting = &mut chunk.accounting;
    accounting
        .entered
        .push((stage.to_owned(), items.len() as u64));
    let share = items.len().div_ceil(KEY_GROUPS.into());
    let packer = |_| Packer::new(accounting, ("keyed stage", stage), share);
    let mut packers = Vec::from_iter((0..KEY_GROUPS).map(packer));
    let (mut address, mut arrivals) = (Vec::new(), Vec::new());
    let has_time = operator.timing().is_some();
    for (item, origin) in items.into_iter().map(wrap).zip(origins) {
        let addressed = panic_to_reason(|| {
            let (input, time) = operator.arrival(&item);
            if time > MAX_TIME {
                return Err(format!(
                    "its time, {time:?}, is over 250 years after the epoch; check its unit"
                ));
            }
            let arrival = (input, time.as_nanos() as Time);
            let group = |key: &_| Envelope::address(&mut address, arrival, key).map(group_of);
            Ok((operator.key(&item, group)?, arrival))
        });
        match addressed {
            Ok((group, (input, time))) => {
                let packer = &mut packers[usize::from(group)];
                if packer.push(accounting, origin, &address, &item)? && has_time {
                    let (span, _) = accounting.input.entry(origin.index);
                    Arrivals::note(&mut arrivals, input, &span.split, time);
                }
            }
            Err(reason) => accounting.reject(stage, origin, &reason),
        }
    }
    Ok(Shuffled {
        stage: stage.to_owned(),
        payloads: packers.into_iter().map(Packer::finish).collect(),
        arrivals,
    })
}

/// The group, the number of items and the payload of each row that these chunks make, in order.
pub(in crate::pipeline) fn rows(chunks: &[&Shuffled]) -> Vec<(u8, u64, Vec<u8>)> {
    let mut rows: Vec<(u8, u64, Vec<u8>)> = Vec::new();
    for group in 0..KEY_GROUPS {
        let payloads = chunks.iter();
        let payloads = payloads.filter_map(|chunk| chunk.payloads[usize::from(group)].as_ref());
        let size: usize = payloads
            .clone()
            .map(|payload| 4 + payload.bytes.len())
            .sum();
        for payload in payloads {
            let has_room = |(of, items, row): &(u8, u64, Vec<u8>)| {
                *of == group && *items < ROW_ITEMS && row.len() < ROW_BYTES
            };
            if !rows.last().is_some_and(has_room) {
                rows.push((group, 0, Vec::with_capacity(size.min(ROW_BYTES))));
            }
            let (_, items, row) = rows.last_mut().expect("there is one with room");
            *items += payload.items;
            row.extend((payload.bytes.len() as u32).to_le_bytes());
            row.extend_from_slice(&payload.bytes);
        }
    }
    rows
}

/// Appends the spans of these items of a row, unless it is damaged.
pub(super) fn unpack(mut row: &[u8], mut items: Range<usize>, spans: &mut Vec<Span>) -> Option<()> {
    while !items.is_empty() {
        let length = u32::from_le_bytes(*row.split_off(..4)?.first_chunk()?);
        let payload = checksum::verify(row.split_off(..length as usize)?)?;
        spans.extend(unpack_some(payload, &mut items)?);
    }
    Some(())
}
