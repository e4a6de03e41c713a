//! Tumbling and sliding windows. All keys share their spans, so each span is one table.

use std::{collections::BTreeMap, hash::Hash, time::Duration};

use foldhash::HashMap;

use super::{
    Shape, Window,
    store::{Invalid, Nanos, Store, duration, length, nanos},
};

/// The most windows that one event may belong to. An hour that slides by the second fits.
const MAX_OVERLAP: u32 = 4096;
/// A table up to this size is reused however little of it was needed.
const SMALL_TABLE: usize = 1024;

/// The shape of [tumbling](super::Windows::tumbling) and [sliding](super::Windows::sliding) windows.
#[derive(Clone, Copy, Debug)]
pub struct Fixed {
    pub(super) size: Duration,
    pub(super) slide: Duration,
}

impl Fixed {
    pub(super) fn validate(self) -> Result<(), Invalid> {
        let Self { size, slide } = self;
        length("size", size)?;
        length("slide", slide)?;
        if slide > size || size > slide * MAX_OVERLAP {
            let least = (size + Duration::from_nanos(u64::from(MAX_OVERLAP) - 1)) / MAX_OVERLAP;
            let problem = format!("is {slide:?}; use from {least:?} to the size, {size:?}");
            return Err(("slide", problem));
        }
        Ok(())
    }
}

impl<K: Hash + Eq + Clone + Send + 'static, A: Default + Send + 'static> Shape<K, A> for Fixed {
    type Store = Spans<K, A>;

    fn check(&self) -> Result<(), Invalid> {
        self.validate()
    }

    fn store(self) -> Spans<K, A> {
        Spans {
            size: nanos(self.size),
            slide: nanos(self.slide),
            tables: BTreeMap::new(),
            newest: None,
            spare: None,
            closing: Vec::new(),
            due: Nanos::MAX,
            open: 0,
            events: 0,
        }
    }
}

/// Each value comes with a number that rises in the order in which the windows opened.
type Table<K, A> = HashMap<K, (usize, A)>;

/// A span's table, with the number of its events that are in no later one.
type Span<K, A> = (Table<K, A>, u64);

#[derive(Debug)]
pub struct Spans<K, A> {
    size: Nanos,
    slide: Nanos,
    /// By their ends.
    tables: BTreeMap<Nanos, Span<K, A>>,
    /// The last of `tables` if the windows tumble. Most events belong to it, so it is kept at hand.
    newest: Option<(Nanos, Span<K, A>)>,
    /// Where a table that closes is put in order.
    closing: Vec<(K, (usize, A))>,
    /// The table last closed, so that a steady stream allocates nothing.
    spare: Option<Table<K, A>>,
    due: Nanos,
    open: usize,
    events: u64,
}

impl<K: Hash + Eq + Clone, A: Default> Spans<K, A> {
    fn shelve_newest(&mut self) {
        self.tables.extend(self.newest.take());
    }

    #[inline(never)]
    fn add_to_each(
        &mut self,
        key: K,
        time: Nanos,
        watermark: Nanos,
        mut fold: impl FnMut(&mut A),
    ) -> bool {
        let mut end = time + self.slide - (time - self.size).rem_euclid(self.slide);
        if end <= watermark {
            return false;
        }
        self.due = self.due.min(end);
        self.shelve_newest();
        loop {
            let span = self.tables.entry(end);
            let (table, events) =
                span.or_insert_with(|| (self.spare.take().unwrap_or_default(), 0));
            end += self.slide;
            if end - self.size > time {
                fold(value(table, key, &mut self.open));
                *events += 1;
                self.events += 1;
                if self.size == self.slide {
                    self.newest = self.tables.pop_last();
                }
                return true;
            }
            match table.get_mut(&key) {
                Some((_, value)) => fold(value),
                None => fold(value(table, key.clone(), &mut self.open)),
            }
        }
    }
}

#[inline]
fn value<'a, K: Hash + Eq, A: Default>(
    table: &'a mut Table<K, A>,
    key: K,
    open: &mut usize,
) -> &'a mut A {
    let order = table.len();
    let new = || {
        *open += 1;
        (order, A::default())
    };
    &mut table.entry(key).or_insert_with(new).1
}

impl<K, A> Store<K, A> for Spans<K, A>
where
    K: Hash + Eq + Clone + Send + 'static,
    A: Default + Send + 'static,
{
    #[inline]
    fn add(&mut self, key: K, time: Nanos, watermark: Nanos, mut fold: impl FnMut(&mut A)) -> bool {
        if let Some((end, (table, events))) = &mut self.newest
            && (*end - self.size..*end).contains(&time)
            && let Some((_, value)) = table.get_mut(&key)
        {
            fold(value);
            *events += 1;
            self.events += 1;
            return true;
        }
        self.add_to_each(key, time, watermark, fold)
    }

    fn close_next(&mut self, limit: Nanos, mut emit: impl FnMut(Window<K, A>)) -> bool {
        self.shelve_newest();
        let Some(oldest) = self.tables.first_entry().filter(|at| *at.key() <= limit) else {
            return false;
        };
        let (end, (mut table, events)) = oldest.remove_entry();
        let keys = table.len();
        self.open -= keys;
        self.events -= events;
        self.due = self.tables.keys().next().copied().unwrap_or(Nanos::MAX);
        self.closing.extend(table.drain());
        self.closing.sort_unstable_by_key(|(_, (order, _))| *order);
        for (key, (_, value)) in self.closing.drain(..) {
            emit(Window {
                key,
                start: duration(end - self.size),
                end: duration(end),
                value,
                evicted: false,
            });
        }
        // Clearing a table takes time in its capacity, which one burst must not set for good.
        if table.capacity() <= SMALL_TABLE.max(keys * 8) {
            self.spare = Some(table);
        } else {
            self.closing = Vec::new();
        }
        true
    }

    #[inline]
    fn due(&self) -> Nanos {
        self.due
    }

    #[inline]
    fn open(&self) -> usize {
        self.open
    }

    #[inline]
    fn events(&self) -> u64 {
        self.events
    }
}
