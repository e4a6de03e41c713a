//! One round of a keyed stage: the due timers of some key groups, and then their items.
//!
//! It is planned, which says what to load, and then applied. Both go key by key, and neither waits.

use std::ops::Range;
use std::sync::Arc;

use braidway_store::{CellBytes, CellRow, CellWrites, ShuffleRow};
use foldhash::HashMap;

use super::emitted::Emitted;
use super::envelope::Envelope;
use super::erased::{Item, Reach};
use super::shuffle::unpack;
use super::{AnyKeyed, Cause, Fate};
use crate::pipeline::context::Context;
use crate::pipeline::process::{Accounting, Input, Origin};
use crate::pipeline::state::{Cache, Slot, Time, Turn, key_json};
use crate::source::ChunkLimits;

/// About what a round needs to keep track of one item or timer.
const OVERHEAD: usize = 192;

/// What one key group does in a round.
#[derive(Default)]
pub(in crate::pipeline) struct GroupWork {
    pub(in crate::pipeline) cache: Cache,
    /// Its first timers, as they are stored.
    pub(in crate::pipeline) timers: Vec<CellRow>,
    /// No other stored timer is up to this time.
    pub(in crate::pipeline) timers_until: Time,
    /// Its first items.
    pub(in crate::pipeline) rows: Vec<ShuffleRow>,
    /// The cells that are to be loaded into the cache, in order.
    pub(in crate::pipeline) missing: Vec<CellBytes>,
    /// Those of them that exist.
    pub(in crate::pipeline) loaded: Vec<CellRow>,
    pub(in crate::pipeline) writes: CellWrites,
    /// The names of those timers, by key and then by time.
    due: Vec<CellBytes>,
    /// Its entries in the round's input, by key, and where each key's end.
    entries: Vec<usize>,
    ends: Vec<usize>,
}

pub(in crate::pipeline) struct Round {
    pub(in crate::pipeline) context: Arc<Context>,
    pub(in crate::pipeline) name: String,
    pub(in crate::pipeline) stage: Arc<dyn AnyKeyed>,
    /// In processing time, it is the time of every item.
    pub(in crate::pipeline) watermark: Time,
    pub(in crate::pipeline) closing: Option<Time>,
    /// See [`Scope::may_revise`](crate::pipeline::state::Scope::may_revise).
    pub(in crate::pipeline) may_revise: bool,
    /// The memory past which it is given up, unless it cannot be made smaller.
    pub(in crate::pipeline) room: Option<usize>,
    pub(in crate::pipeline) groups: Vec<GroupWork>,
    pub(in crate::pipeline) input: Input,
}

/// What a round has done, besides the writes of its groups.
pub(in crate::pipeline) struct Applied {
    pub(in crate::pipeline) items: usize,
    /// What has become of those.
    pub(in crate::pipeline) accounting: Accounting,
    /// What it has emitted, in chunks.
    pub(in crate::pipeline) outputs: Vec<Input>,
    /// About how much memory it took.
    pub(in crate::pipeline) bytes: usize,
}

fn timer(name: &[u8]) -> (&[u8], Time) {
    let (slot, key) = Slot::parse(name).unwrap_or((Slot::State, name));
    (key, slot.time().unwrap_or(Time::MIN))
}

impl Round {
    /// Unpacks the items, and finds the cells that are missing. An error is a reason to stop the run.
    pub(in crate::pipeline) fn plan(&mut self) -> Result<(), String> {
        let (mut spans, mut ranges, mut count) = (Vec::new(), Vec::new(), 0);
        for group in &mut self.groups {
            let first = spans.len();
            for ShuffleRow {
                id, items, payload, ..
            } in &mut group.rows
            {
                unpack(&std::mem::take(payload), items.clone(), &mut spans).ok_or_else(|| {
                    format!(
                        "row {id} of the items before `{}` is damaged; restore its payload in \
                         `braidway_shuffle` from a backup and run again, or cancel run {}",
                        self.name, self.context.run
                    )
                })?;
            }
            let start = count;
            count += (spans[first..].iter().map(|span| span.entries.count())).sum::<usize>();
            ranges.push(start..count);
        }
        self.input = Input::new(spans);
        let envelopes = envelopes(&self.input, self.processing_time());
        for (group, range) in self.groups.iter_mut().zip(ranges) {
            let timers = std::mem::take(&mut group.timers).into_iter();
            group.due = timers.map(|timer| group.cache.load(timer)).collect();
            group.due.sort_unstable_by(|a, b| timer(a).cmp(&timer(b)));
            group.sort_by_key(&envelopes, range);
            if !group.cache.is_complete() {
                group.find_missing(&*self.stage, &envelopes, self.watermark);
            }
        }
        Ok(())
    }

    fn processing_time(&self) -> Option<Time> {
        self.stage.timing().is_none().then_some(self.watermark)
    }

    /// Fires the timers, applies the items, and leaves each group its writes. An error is a reason to
    /// stop the run. `None` means that it has run out of room, and has left the caches of no use.
    pub(in crate::pipeline) fn apply(
        &mut self,
        limits: ChunkLimits,
    ) -> Result<Option<Applied>, String> {
        let envelopes = envelopes(&self.input, self.processing_time());
        let mut fates = Vec::from_iter(envelopes.iter().map(|_| (Fate::Taken, 0)));
        let timers: usize = self.groups.iter().map(|group| group.due.len()).sum();
        let mut bytes = OVERHEAD * (envelopes.len() + timers);
        bytes += envelopes.iter().map(|it| 3 * it.item.len()).sum::<usize>();
        let (mut emitted, mut of_timers) = (Emitted::new(self.room), 0);
        let (watermark, closing, may_revise) = (self.watermark, self.closing, self.may_revise);
        let (mut gathered, mut traffic) = (Vec::new(), 0);
        let room = self.room.unwrap_or(usize::MAX);
        let stopped = |key: &[u8], problem: String| {
            let key = key_json(key).unwrap_or_else(|| key.escape_ascii().to_string());
            format!("the state of key {key} of `{}` {problem}", self.name)
        };
        for group in &mut self.groups {
            for cell in std::mem::take(&mut group.loaded) {
                group.cache.load(cell);
            }
            let (before, mut times) = (emitted.count(), Vec::new());
            let mut reach = Reach {
                until: group.timers_until,
                spare: 8 * limits.records,
            };
            for names in group.due.chunk_by(|a, b| timer(a).0 == timer(b).0) {
                let (cache, key) = (&mut group.cache, timer(&names[0]).0);
                times.clear();
                times.extend(names.iter().map(|name| timer(name).1));
                let turn = Turn {
                    cache,
                    key,
                    watermark,
                    closing,
                    may_revise,
                };
                let fired = self.stage.fire(turn, &times, &mut reach, &mut emitted);
                if bytes + emitted.size() + group.cache.traffic() > room {
                    return Ok(None);
                }
                fired.map_err(|problem| stopped(key, problem))?;
            }
            of_timers += emitted.count() - before;

            let mut items = gather(&envelopes, &group.entries, &mut gathered);
            let mut start = 0;
            for &end in &group.ends {
                let items = &mut items[std::mem::replace(&mut start, end)..end];
                let (cache, key) = (&mut group.cache, items[0].envelope.key);
                let turn = Turn {
                    cache,
                    key,
                    watermark,
                    closing,
                    may_revise,
                };
                let taken = self.stage.take(turn, items, &mut emitted);
                if bytes + emitted.size() + group.cache.traffic() > room {
                    return Ok(None);
                }
                taken.map_err(|problem| stopped(key, problem))?;
            }
            for item in items {
                if !matches!(item.fate, (Fate::Taken, 0)) {
                    fates[item.entry] = item.fate;
                }
            }
            let own = group.cache.drain(&mut group.writes);
            (bytes, traffic) = (bytes + own, traffic + own);
        }
        bytes += emitted.size();
        // Cells and outputs are in memory in several forms until they have committed.
        bytes += 2 * (emitted.size() + traffic);
        let outputs = emitted.into_inputs(&self.name, &self.input, limits);
        let items = fates.len();
        let mut accounting = self.account(fates);
        accounting.account.added += of_timers as u64;
        match accounting.overflow() {
            Some(reason) => Err(reason),
            None => Ok(Some(Applied {
                items,
                accounting,
                outputs,
                bytes,
            })),
        }
    }

    fn account(&mut self, fates: Vec<(Fate, usize)>) -> Accounting {
        let input = std::mem::take(&mut self.input);
        let mut accounting = Accounting::new(&self.context, &self.name, input);
        (accounting.show_item, accounting.is_shuffled) = (self.stage.show(), true);
        // Nothing could be put right if late events stopped the run, so they do not count towards that.
        let has_late = fates.iter().any(|(fate, _)| matches!(fate, Fate::Late(_)));
        accounting.enter(&self.name, fates.len());
        accounting.entered.retain(|_| !has_late);
        let (input, mut fates) = (accounting.input.clone(), fates.into_iter().enumerate());
        for span in input.spans() {
            let mut is_proven = false;
            for (index, (entry, (fate, outputs))) in (0..span.entries.count()).zip(&mut fates) {
                let account = &mut accounting.account;
                match (fate, outputs) {
                    (Fate::Late(reason) | Fate::Failed(reason), _) => {
                        let origin = Origin::new(entry, span.entries.ordinal(index));
                        accounting.reject(&self.name, origin, &reason);
                        continue;
                    }
                    (Fate::Filtered, 0) => account.filtered += 1,
                    (Fate::Taken, 0) => account.absorbed += 1,
                    (_, outputs) => account.added += outputs as u64 - 1,
                }
                is_proven = true;
            }
            if is_proven && span.split.unproven {
                accounting.filtered_from.push(span.split.row);
            }
        }
        accounting.input = Arc::default();
        accounting
    }
}

/// The envelope of each entry, with this time in place of its own, if there is one.
fn envelopes(input: &Input, time: Option<Time>) -> Vec<Envelope<'_>> {
    let mut envelopes = Vec::with_capacity(input.count());
    for entries in input.spans().iter().map(|span| &span.entries) {
        envelopes.extend((0..entries.count()).map(|index| {
            let envelope = entries.item(index).and_then(Envelope::open);
            let envelope = envelope.unwrap_or_default();
            let time = time.unwrap_or(envelope.time);
            Envelope { time, ..envelope }
        }));
    }
    envelopes
}

/// The items with these entries, copied into `bytes` in that order. A key's items lie far apart, and this
/// waits for the memory of many at once.
fn gather<'a>(
    envelopes: &[Envelope<'a>],
    entries: &[usize],
    bytes: &'a mut Vec<u8>,
) -> Vec<Item<'a>> {
    let item = |&entry: &usize| Item {
        entry,
        envelope: envelopes[entry],
        fate: (Fate::Taken, 0),
    };
    let mut items = Vec::from_iter(entries.iter().map(item));
    bytes.clear();
    for item in &items {
        bytes.extend_from_slice(item.envelope.item);
    }
    let mut rest = &**bytes;
    for Item { envelope, .. } in &mut items {
        (envelope.item, rest) = rest.split_at(envelope.item.len());
    }
    items
}

fn by_key<'a>(entries: &'a [usize], ends: &'a [usize]) -> impl Iterator<Item = &'a [usize]> {
    let starts = [0].into_iter().chain(ends.iter().copied());
    starts.zip(ends).map(|(start, &end)| &entries[start..end])
}

impl GroupWork {
    pub(in crate::pipeline) fn new(cache: Cache) -> Self {
        Self {
            cache,
            ..Self::default()
        }
    }

    /// Lists the entries by key, and each key's in order.
    fn sort_by_key(&mut self, envelopes: &[Envelope<'_>], entries: Range<usize>) {
        let (mut numbers, mut places) = (HashMap::default(), Vec::new());
        let keys = Vec::from_iter(envelopes[entries.clone()].iter().map(|envelope| {
            let number = *numbers.entry(envelope.key).or_insert_with(|| {
                places.push(0);
                places.len() - 1
            });
            places[number] += 1;
            number
        }));
        let mut start = 0;
        for place in &mut places {
            start += std::mem::replace(place, start);
        }
        self.entries = vec![0; entries.len()];
        for (entry, key) in entries.zip(keys) {
            self.entries[places[key]] = entry;
            places[key] += 1;
        }
        self.ends = places;
    }

    fn find_missing(&mut self, stage: &dyn AnyKeyed, envelopes: &[Envelope<'_>], watermark: Time) {
        let mut slots = Vec::new();
        let mut find = |key: &[u8], causes: &mut dyn Iterator<Item = Cause>| {
            let mut distinct = 0;
            for cause in causes {
                stage.needs(cause, watermark, &mut |slot| slots.push(slot));
                // The items of one key mostly need the same cells.
                if slots.len() > 2 * distinct + 1024 {
                    slots.sort_unstable();
                    slots.dedup();
                    distinct = slots.len();
                }
            }
            slots.sort_unstable();
            slots.dedup();
            for slot in slots.drain(..) {
                let name = slot.name(key);
                if self.cache.lacks(slot, &name) {
                    self.missing.push(name);
                }
            }
        };
        for names in self.due.chunk_by(|a, b| timer(a).0 == timer(b).0) {
            let mut causes = names.iter().map(|name| Cause::Timer(timer(name).1));
            find(timer(&names[0]).0, &mut causes);
        }
        for entries in by_key(&self.entries, &self.ends) {
            let items = entries.iter().map(|&entry| &envelopes[entry]);
            let mut causes = items.map(|item| Cause::Item(item.input, item.time));
            find(envelopes[entries[0]].key, &mut causes);
        }
        self.missing.sort_unstable();
        self.missing.dedup();
    }
}
