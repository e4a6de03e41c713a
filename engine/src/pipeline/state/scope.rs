//! The cells of one key, as values, while its items or timers have their turn.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use braidway_store::CellBytes;

use super::cache::Cached;
use super::cell::seal;
use super::{Cache, Slot, Stored, Time, fit, unseal};

/// The types of a stage's keys, cells and outputs.
pub(in crate::pipeline) trait Layout {
    type Key;
    type State: Stored;
    type Timer: Stored;
    type Kept: Stored;
    type Out;
}

/// Why an item or a timer has come to nothing. What it did to its key's cells is undone.
pub(in crate::pipeline) enum Fault {
    /// The item is rejected for this reason. A timer cannot be, and stops the run.
    Item(String),
    /// The run stops, and the state is kept. This follows the words "the state of key K of `stage`".
    State(String),
}

/// What an item or a timer sees. A cell must have been asked for before it is read, or it may seem empty.
pub(in crate::pipeline) struct Scope<'a, L: Layout + ?Sized> {
    pub(in crate::pipeline) key: &'a L::Key,
    /// That of the item or the timer.
    pub(in crate::pipeline) time: Time,
    /// `Time::MIN` until the stage has one. Stored timers up to here fire before any item.
    pub(in crate::pipeline) watermark: Time,
    /// While the input has ended and all timers fire, the time of its latest event.
    pub(in crate::pipeline) closing: Option<Time>,
    /// Whether its outputs go unfiltered into upserts, so that an output can be put right by another.
    pub(in crate::pipeline) may_revise: bool,
    pub(in crate::pipeline) state: StateCell<'a, L::State>,
    pub(in crate::pipeline) timers: Cells<'a, L::Timer>,
    pub(in crate::pipeline) kept: Cells<'a, L::Kept>,
    /// What this item or timer emits.
    pub(in crate::pipeline) outputs: Vec<L::Out>,
}

/// One key's part of a cache.
#[derive(Clone, Copy)]
pub(super) struct KeyCells<'a> {
    pub(super) cache: &'a Cache,
    pub(super) key: &'a [u8],
}

/// Each changed cell's name, and what it then has.
pub(super) type Changes = Vec<(CellBytes, Option<Cached>)>;

struct Open<V> {
    value: Option<V>,
    expires: Option<Time>,
    may_have_changed: bool,
    /// Whether it was overwritten without being read.
    is_blind: bool,
}

impl KeyCells<'_> {
    #[inline]
    fn open<V: Stored>(self, slot: Slot) -> Result<Open<V>, Fault> {
        let name = slot.name(self.key);
        let cached = self.cache.get(&name);
        let read = |cell: &Cached| {
            let damaged = "is damaged; restore its row in `braidway_state` from a backup, or begin \
                           the stage afresh with `Engine::drop_state` or `braidway runs drop-state`";
            fit(unseal(&name, &cell.value).ok_or(damaged)?).map_err(|error| {
                format!(
                    "no longer fits its type ({error}); restore the type, give new fields a default, or \
                     begin the stage afresh with `Engine::drop_state` or `braidway runs drop-state`"
                )
            })
        };
        Ok(Open {
            value: cached.map(read).transpose().map_err(Fault::State)?,
            expires: cached.and_then(|cell| cell.expires),
            may_have_changed: false,
            is_blind: false,
        })
    }

    fn close<V: Stored>(self, slot: Slot, open: &Open<V>, to: &mut Changes) -> Result<(), Fault> {
        if !open.may_have_changed {
            return Ok(());
        }
        let (name, mut cell) = (slot.name(self.key), None);
        if let Some(value) = &open.value {
            let unfit = |problem| Fault::State(format!("cannot be kept: {problem}"));
            let value = seal(&name, value).map_err(unfit)?.map_err(Fault::Item)?;
            cell = Some(Cached {
                expires: open.expires,
                value,
            });
        }
        if self.cache.get(&name) != cell.as_ref() || open.is_blind && self.cache.lacks(slot, &name)
        {
            to.push((name, cell));
        }
        Ok(())
    }
}

/// The cell that has no time.
pub(in crate::pipeline) struct StateCell<'a, V> {
    cells: KeyCells<'a>,
    open: Option<Open<V>>,
    /// It is empty if it expires by this time.
    pub(super) now: Time,
}

impl<V: Stored> StateCell<'_, V> {
    #[inline]
    fn open(&mut self) -> Result<&mut Open<V>, Fault> {
        let open = match &mut self.open {
            Some(open) => open,
            none => none.insert(self.cells.open(Slot::State)?),
        };
        if open.expires.take_if(|time| *time <= self.now).is_some() {
            (open.value, open.may_have_changed) = (None, true);
        }
        Ok(open)
    }

    #[inline]
    pub(in crate::pipeline) fn get(&mut self) -> Result<Option<&V>, Fault> {
        Ok(self.open()?.value.as_ref())
    }

    #[inline]
    pub(in crate::pipeline) fn get_mut(&mut self) -> Result<&mut Option<V>, Fault> {
        let open = self.open()?;
        open.may_have_changed = true;
        Ok(&mut open.value)
    }

    /// Has it expire at this time, or at the one that it has if that is later. With `None` it never does.
    pub(in crate::pipeline) fn keep_until(&mut self, time: Option<Time>) -> Result<(), Fault> {
        let open = self.open()?;
        let expires = time.and(open.expires.max(time));
        open.may_have_changed |= std::mem::replace(&mut open.expires, expires) != expires;
        Ok(())
    }
}

/// The cells of one kind, by their times.
pub(in crate::pipeline) struct Cells<'a, V> {
    cells: KeyCells<'a>,
    slot: fn(Time) -> Slot,
    /// The first that was opened. Most keys need no other.
    first: Option<(Time, Open<V>)>,
    others: BTreeMap<Time, Open<V>>,
    /// The times that [`Self::get_mut`] and [`Self::set`] have been called for, if they are wanted.
    pub(in crate::pipeline) touched: Option<Vec<Time>>,
}

impl<'a, V: Stored> Cells<'a, V> {
    fn new(cells: KeyCells<'a>, slot: fn(Time) -> Slot) -> Self {
        Self {
            cells,
            slot,
            first: None,
            others: BTreeMap::new(),
            touched: None,
        }
    }

    #[inline]
    fn open(&mut self, time: Time) -> Result<&mut Open<V>, Fault> {
        let read = || self.cells.open((self.slot)(time));
        Ok(match &mut self.first {
            Some((first, open)) => match *first == time {
                true => open,
                false => match self.others.entry(time) {
                    Entry::Occupied(open) => open.into_mut(),
                    Entry::Vacant(none) => none.insert(read()?),
                },
            },
            none => &mut none.insert((time, read()?)).1,
        })
    }

    #[inline]
    fn touch(&mut self, time: Time) {
        if let Some(touched) = &mut self.touched {
            touched.push(time);
        }
    }

    #[inline]
    pub(in crate::pipeline) fn get(&mut self, time: Time) -> Result<Option<&V>, Fault> {
        Ok(self.open(time)?.value.as_ref())
    }

    #[inline]
    pub(in crate::pipeline) fn get_mut(&mut self, time: Time) -> Result<&mut Option<V>, Fault> {
        self.touch(time);
        let open = self.open(time)?;
        open.may_have_changed = true;
        Ok(&mut open.value)
    }

    /// Fills or empties a cell, which need not have been asked for.
    pub(in crate::pipeline) fn set(&mut self, time: Time, value: Option<V>) {
        self.touch(time);
        let open = Open {
            value,
            expires: None,
            may_have_changed: true,
            is_blind: true,
        };
        match &self.first {
            Some((first, _)) if *first != time => drop(self.others.insert(time, open)),
            _ => self.first = Some((time, open)),
        }
    }

    fn close(&self, changes: &mut Changes) -> Result<(), Fault> {
        let mut open = self
            .first
            .iter()
            .map(|(time, open)| (time, open))
            .chain(&self.others);
        open.try_for_each(|(&time, open)| self.cells.close((self.slot)(time), open, changes))
    }
}

impl<'a, L: Layout + ?Sized> Scope<'a, L> {
    pub(super) fn new(
        cells: KeyCells<'a>,
        key: &'a L::Key,
        watermark: Time,
        closing: Option<Time>,
        may_revise: bool,
    ) -> Self {
        Self {
            key,
            time: watermark,
            watermark,
            closing,
            may_revise,
            state: StateCell {
                cells,
                open: None,
                now: watermark,
            },
            timers: Cells::new(cells, Slot::Timer),
            kept: Cells::new(cells, Slot::Kept),
            outputs: Vec::new(),
        }
    }

    /// Goes on to an item or a timer of this `time`, for which state that expires by `now` is gone.
    #[inline]
    pub(in crate::pipeline) fn at(&mut self, time: Time, now: Time) {
        (self.time, self.state.now) = (time, now);
    }

    pub(super) fn close(self) -> Result<Changes, Fault> {
        let mut changes = Changes::new();
        if let Some(open) = &self.state.open {
            self.state.cells.close(Slot::State, open, &mut changes)?;
        }
        self.timers.close(&mut changes)?;
        self.kept.close(&mut changes)?;
        Ok(changes)
    }
}
