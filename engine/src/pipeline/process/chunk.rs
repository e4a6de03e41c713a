//! Items in transit.
//!
//! A chunk hides the type of its items, so a pipeline is a plain list of steps. Each step names the
//! type once for the whole chunk.

use std::any::Any;

use braidway_graph::{Output as _, Stage};
use braidway_store::explain;

use super::lineage::Pick;
use super::{Accounting, Origin, Span, panic_to_reason};

/// A `Vec` of items, and the origin of each.
type Load = (Box<dyn Any + Send>, Vec<Origin>);

pub(in crate::pipeline) struct Chunk {
    load: Load,
    /// What waits for each open branch to end, the innermost last.
    trunks: Vec<Load>,
    pub(in crate::pipeline) accounting: Accounting,
}

impl Chunk {
    /// Makes an item of each entry of the input, and rejects those of which `make` makes none.
    pub(in crate::pipeline) fn begin<T: Send + 'static>(
        mut accounting: Accounting,
        mut make: impl FnMut(&Span, usize) -> Result<T, String>,
    ) -> Self {
        let (input, context) = (accounting.input.clone(), accounting.context.clone());
        let (start, count) = (&context.terms.shape[accounting.start].name, input.count());
        let (mut items, mut origins) = (Vec::with_capacity(count), Vec::with_capacity(count));
        let entries = input.spans().iter();
        let entries = entries.flat_map(|span| (0..span.entries.count()).map(move |at| (span, at)));
        for (index, (span, at)) in entries.enumerate() {
            let origin = Origin::new(index, span.entries.ordinal(at));
            let checked = accounting.lineage.check(index);
            match checked.and_then(|()| panic_to_reason(|| make(span, at))) {
                Ok(item) => {
                    items.push(item);
                    origins.push(origin);
                }
                Err(reason) => accounting.reject(start, origin, &reason),
            }
        }
        accounting.enter(start, count);
        accounting.passed.add(start, items.len() as i64);
        Self {
            load: (Box::new(items), origins),
            trunks: Vec::new(),
            accounting,
        }
    }

    /// Takes the items out. If they had taken a branch, those that waited for it are left.
    pub(in crate::pipeline) fn finish<T: 'static>(&mut self) -> (Vec<T>, Vec<Origin>) {
        let taken = self.take();
        if let Some(trunk) = self.trunks.pop() {
            self.load = trunk;
        }
        taken
    }

    pub(super) fn take<T: 'static>(&mut self) -> (Vec<T>, Vec<Origin>) {
        let (items, origins) = &mut self.load;
        let items = items
            .downcast_mut()
            .expect("a step takes what the one before it made");
        (std::mem::take(items), std::mem::take(origins))
    }

    /// Puts in what `part` has passed on.
    pub(super) fn put<T: Send + 'static>(
        &mut self,
        part: &str,
        items: Vec<T>,
        origins: Vec<Origin>,
    ) {
        self.accounting.passed.add(part, items.len() as i64);
        self.load = (Box::new(items), origins);
    }

    /// Passes each item through `stage`. An error or a panic rejects that item alone, and withdraws
    /// whatever the stage had made of it. Too many outputs are a reason to stop the run.
    pub(in crate::pipeline) fn through<T: 'static, U: Send + 'static>(
        &mut self,
        name: &str,
        stage: &mut impl Stage<T, Out = U>,
    ) -> Result<(), String> {
        let (inputs, input_origins) = self.take::<T>();
        let accounting = &mut self.accounting;
        accounting.enter(name, inputs.len());
        let mut made = Made(Vec::with_capacity(inputs.len()));
        let mut origins = Vec::with_capacity(inputs.len());
        for (input, origin) in inputs.into_iter().zip(input_origins) {
            let process = || {
                stage
                    .process(input, &mut made)
                    .map_err(|error| explain(&*error))
            };
            let processed = panic_to_reason(process);
            if made.is_closed() {
                let (span, index) = accounting.input.entry(origin.index);
                return Err(format!(
                    "`{name}` made over {} items of one chunk, at line {}; make fewer of each \
                     item, or lower `chunk_size`",
                    Made::<U>::LIMIT,
                    span.entries.line(index),
                ));
            }
            let items = &mut made.0;
            if let Err(reason) = processed {
                items.truncate(origins.len());
                accounting.reject(name, origin, &reason);
            } else if items.len() == origins.len() + 1 && !accounting.is_retry() {
                origins.push(origin);
            } else {
                accounting.spread(name, origin, items, &mut origins);
            }
        }
        self.put(name, made.0, origins);
        Ok(())
    }

    /// Keeps the items until the branch `name` has [finished](Self::finish), and goes on with their
    /// copies. A retried reject goes only the way that it went before.
    pub(in crate::pipeline) fn branch<T: Clone + Send + 'static>(&mut self, name: &str) {
        const TRUNK: usize = 0;
        const COPY: usize = 1;
        let (items, origins) = self.take::<T>();
        let accounting = &mut self.accounting;
        let way = || {
            (
                Vec::with_capacity(items.len()),
                Vec::with_capacity(items.len()),
            )
        };
        let mut ways: [(Vec<T>, Vec<Origin>); 2] = [way(), way()];
        for (item, origin) in items.into_iter().zip(origins) {
            let mut send = |accounting: &mut Accounting, way: usize, item| {
                ways[way].0.push(item);
                let pick = Pick { nth: way, of: 2 };
                ways[way]
                    .1
                    .push(accounting.lineage.fork(origin, name, pick));
            };
            match accounting.lineage.wanted(origin, name) {
                Some(way) => send(accounting, way.nth.min(COPY), item),
                None => match panic_to_reason(|| Ok(item.clone())) {
                    Ok(copy) => {
                        send(accounting, COPY, copy);
                        send(accounting, TRUNK, item);
                        accounting.account.added += 1;
                    }
                    Err(reason) => accounting.reject(name, origin, &reason),
                },
            }
        }
        let [(kept, kept_origins), (copies, origins)] = ways;
        self.trunks.push((Box::new(kept), kept_origins));
        self.put(name, copies, origins);
    }

    /// The same for items that say which way they go: an `Err` takes the branch.
    pub(in crate::pipeline) fn divert<T: Send + 'static, E: Send + 'static>(&mut self, name: &str) {
        let (items, origins) = self.take::<Result<T, E>>();
        let (mut kept, mut diverted) = <((Vec<T>, Vec<_>), (Vec<E>, Vec<_>))>::default();
        for (item, origin) in items.into_iter().zip(origins) {
            match item {
                Ok(item) => kept.extend([(item, origin)]),
                Err(item) => diverted.extend([(item, origin)]),
            }
        }
        self.trunks.push((Box::new(kept.0), kept.1));
        self.put(name, diverted.0, diverted.1);
    }
}

/// What a stage has made of a chunk. It closes on the first item past its limit.
struct Made<T>(Vec<T>);

impl<T> Made<T> {
    const LIMIT: usize = match size_of::<T>() {
        ..=128 => 1 << 22,
        size => (512 << 20) / size,
    };
}

impl<T> braidway_graph::Output<T> for Made<T> {
    #[inline]
    fn push(&mut self, item: T) {
        if !self.is_closed() {
            self.0.push(item);
        }
    }

    #[inline]
    fn is_closed(&self) -> bool {
        self.0.len() > Self::LIMIT
    }
}
