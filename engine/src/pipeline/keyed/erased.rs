//! An operator without its types, called once for each key.

use std::collections::BTreeSet;

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::emitted::{Emitted, Maker};
use super::envelope::Envelope;
use super::{Cause, Fate, Operator, Shuffled, Timing, shuffle};
use crate::pipeline::process::{Accounting, Chunk, Codec, panic_to_reason, show};
use crate::pipeline::state::{Fault, Scope, Slot, Steps, Time, Turn, decode_key, fit};

/// An item of a round.
pub(in crate::pipeline) struct Item<'a> {
    /// Its place in the round's input.
    pub(super) entry: usize,
    pub(super) envelope: Envelope<'a>,
    /// What has become of it, and how many outputs it has made.
    pub(super) fate: (Fate, usize),
}

/// How far a key's timers may fire, besides those that were loaded.
pub(in crate::pipeline) struct Reach {
    /// Every stored timer up to this time has been loaded.
    pub(super) until: Time,
    /// How many more may fire in this round.
    pub(super) spare: usize,
}

/// An error of `fire` or `take` is a [`Fault::State`].
pub(in crate::pipeline) trait AnyKeyed: Send + Sync {
    fn timing(&self) -> Option<Timing>;
    fn closed_by(&self, latest: Time) -> Option<Time>;
    fn earliest_output(&self, watermark: Time) -> Time;
    fn needs(&self, cause: Cause, watermark: Time, need: &mut dyn FnMut(Slot));

    /// That of its outputs.
    fn codec(&self) -> Codec;

    /// Shows an envelope's item.
    fn show(&self) -> fn(&[u8]) -> String;

    /// Fires a key's timers at these times, which are in order.
    fn fire(
        &self,
        turn: Turn<'_>,
        times: &[Time],
        reach: &mut Reach,
        emitted: &mut Emitted,
    ) -> Result<(), String>;

    /// Applies a key's items, which are in order.
    fn take(
        &self,
        turn: Turn<'_>,
        items: &mut [Item<'_>],
        emitted: &mut Emitted,
    ) -> Result<(), String>;

    /// Sends items that it has rejected to their groups again, by the keys and times that they now have.
    fn retry(&self, name: &str, accounting: Accounting) -> Result<(Chunk, Shuffled), String>;
}

/// The [`Fit`](crate::pipeline::state::Fit) of an operator.
pub(in crate::pipeline) fn fits<O: Operator>(
    slot: Slot,
    key: &[u8],
    value: &[u8],
) -> Result<(), String> {
    key_of::<O>(key).map_err(|error| format!("a key: {error}"))?;
    match slot {
        Slot::State => fit::<O::State>(value).map(drop),
        Slot::Timer(_) => fit::<O::Timer>(value).map(drop),
        Slot::Kept(_) => fit::<O::Kept>(value).map(drop),
    }
}

fn key_of<O: Operator>(key: &[u8]) -> Result<O::Key, String> {
    panic_to_reason(|| decode_key(key))
}

fn item_of(envelope: &[u8]) -> &[u8] {
    Envelope::open(envelope).unwrap_or_default().item
}

impl<O: Operator> AnyKeyed for O {
    fn timing(&self) -> Option<Timing> {
        Operator::timing(self)
    }

    fn closed_by(&self, latest: Time) -> Option<Time> {
        Operator::closed_by(self, latest)
    }

    fn earliest_output(&self, watermark: Time) -> Time {
        Operator::earliest_output(self, watermark)
    }

    fn needs(&self, cause: Cause, watermark: Time, need: &mut dyn FnMut(Slot)) {
        Operator::needs(self, cause, watermark, need);
    }

    fn codec(&self) -> Codec {
        Codec::of::<O::Out>()
    }

    fn show(&self) -> fn(&[u8]) -> String {
        |envelope| show::<O::Item>(item_of(envelope))
    }

    fn fire(
        &self,
        mut turn: Turn<'_>,
        times: &[Time],
        reach: &mut Reach,
        emitted: &mut Emitted,
    ) -> Result<(), String> {
        let key = key_of::<O>(turn.key).map_err(|error| {
            format!("has a key that no longer fits its type ({error}); restore the type")
        })?;
        let mut firing = Firing {
            operator: self,
            key: turn.key,
            times,
            reach,
            emitted,
            failure: None,
        };
        turn.run(&key, 1, &mut firing)?;
        firing.failure.map_or(Ok(()), |reason| {
            Err(format!(
                "has a timer that failed ({reason}); put that right, and run again to fire it"
            ))
        })
    }

    fn take(
        &self,
        mut turn: Turn<'_>,
        items: &mut [Item<'_>],
        emitted: &mut Emitted,
    ) -> Result<(), String> {
        let (key, count) = (key_of::<O>(turn.key), items.len());
        let mut taking = Taking {
            operator: self,
            items,
            earlier: emitted.count(),
            emitted,
        };
        match key {
            Ok(key) => return turn.run(&key, count, &mut taking),
            Err(error) => {
                for step in 0..count {
                    taking.reject(step, format!("its key cannot be read back: {error}"));
                }
            }
        }
        Ok(())
    }

    fn retry(&self, name: &str, mut accounting: Accounting) -> Result<(Chunk, Shuffled), String> {
        accounting.show_item = self.show();
        let mut chunk = Chunk::begin(accounting, |span, index| {
            fit::<O::Item>(item_of(span.entries.item(index).unwrap_or_default()))
                .map_err(|error| format!("it no longer fits its type ({error})"))
        });
        // They have yet to pass the stage.
        let passed = &mut chunk.accounting.passed;
        passed.add(name, -(passed.of(name) as i64));
        let shuffled = shuffle(name, self, &mut chunk, |item: O::Item| item)?;
        Ok((chunk, shuffled))
    }
}

/// All of a key's timers, as one step.
struct Firing<'a, O> {
    operator: &'a O,
    key: &'a [u8],
    times: &'a [Time],
    reach: &'a mut Reach,
    emitted: &'a mut Emitted,
    failure: Option<String>,
}

impl<O: Operator> Steps<O> for Firing<'_, O> {
    fn take(&mut self, _: usize, scope: &mut Scope<'_, O>) -> Result<(), Fault> {
        let (mut loaded, mut set) = (self.times, BTreeSet::new());
        loop {
            let time = match (loaded.first(), set.first()) {
                (Some(next), Some(new)) if new < next => set.pop_first(),
                (Some(_), _) => loaded.split_off_first().copied(),
                (None, Some(&new)) if new <= self.reach.until => {
                    let spare = self.reach.spare.checked_sub(1);
                    self.reach.spare = spare.unwrap_or(0);
                    spare.and_then(|_| set.pop_first())
                }
                (None, _) => None,
            };
            let Some(time) = time else { return Ok(()) };
            // An earlier one may have cancelled it.
            let Some(timer) = scope.timers.get_mut(time)?.take() else {
                continue;
            };
            scope.at(time, time);
            scope.timers.touched = Some(Vec::new());
            self.operator.on_timer(timer, scope)?;
            set.extend(scope.timers.touched.take().into_iter().flatten());
            let by = Maker::Timer(time, xxh3_64_with_seed(self.key, time as u64));
            self.emitted.take(by, &mut scope.outputs)?;
        }
    }

    fn undo(&mut self, _: usize) {}

    fn reject(&mut self, _: usize, reason: String) {
        self.failure = Some(reason);
    }
}

/// A key's items.
struct Taking<'a, 'i, O> {
    operator: &'a O,
    items: &'a mut [Item<'i>],
    /// How many outputs the round had before this key's.
    earlier: usize,
    emitted: &'a mut Emitted,
}

impl<O: Operator> Steps<O> for Taking<'_, '_, O> {
    #[inline]
    fn take(&mut self, step: usize, scope: &mut Scope<'_, O>) -> Result<(), Fault> {
        let Item {
            entry,
            envelope: Envelope { time, item, .. },
            ..
        } = self.items[step];
        let item = fit(item).map_err(|error| {
            Fault::State(format!(
                "has an item waiting that no longer fits its type ({error}); restore the type, or \
                 give new fields a default"
            ))
        })?;
        scope.at(time, time.max(scope.watermark));
        let fate = self.operator.on_item(item, scope)?;
        self.items[step].fate = (fate, scope.outputs.len());
        self.emitted.take(Maker::Item(entry), &mut scope.outputs)
    }

    fn undo(&mut self, from: usize) {
        let first = Maker::Item(self.items[from].entry);
        self.emitted.undo(|by| by >= first, self.earlier);
    }

    fn reject(&mut self, step: usize, reason: String) {
        self.items[step].fate = (Fate::Failed(reason), 0);
    }
}
