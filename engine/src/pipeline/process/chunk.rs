//! Items in transit, and the one way in which any of them is set aside.
//!
//! A chunk hides the type of its items, so a pipeline is a plain list of steps. Each step names the
//! type once for the whole chunk.

use std::any::Any;
use std::sync::Arc;

use braidway_graph::{Output as _, Stage};
use braidway_store::{Account, Counts, Reject, explain};

use super::lineage::{Lineage, Pick};
use super::{Input, Origin, Span, guarded};
use crate::pipeline::context::Context;
use crate::pipeline::stop::Marker;

/// The most bytes that a chunk's rejects may take. Each has its own copy of its record.
pub(in crate::pipeline) const REJECT_BYTES: usize = 256 << 20;

/// A `Vec` of items, and the origin of each.
type Load = (Box<dyn Any + Send>, Vec<Origin>);

pub(in crate::pipeline) struct Chunk {
    load: Load,
    /// What waits for each open branch to end, the innermost last.
    trunks: Vec<Load>,
    pub(in crate::pipeline) ledger: Ledger,
}

/// What has become of a chunk's input so far.
pub(in crate::pipeline) struct Ledger {
    pub(in crate::pipeline) context: Arc<Context>,
    pub(in crate::pipeline) input: Arc<Input>,
    /// The index in the shape of the source or edge that the input comes from.
    pub(super) start: usize,
    pub(super) lineage: Lineage,
    /// Shows a stored item as its reject's content.
    pub(super) show_item: fn(&[u8]) -> String,
    pub(in crate::pipeline) account: Account,
    pub(in crate::pipeline) rejects: Vec<Reject>,
    reject_bytes: usize,
    /// How many items entered each part that could reject them.
    pub(in crate::pipeline) entered: Vec<(String, u64)>,
    /// How many items came out of each part, apart from the sinks.
    pub(in crate::pipeline) passed: Counts,
    /// The unproven splits of which an item was filtered.
    pub(in crate::pipeline) filtered_from: Vec<i64>,
    /// Says where the chunk is, in case a stop cuts it off.
    pub(in crate::pipeline) marker: Marker,
}

impl Ledger {
    /// `start` names the source or an edge.
    pub(in crate::pipeline) fn new(context: &Arc<Context>, start: &str, input: Input) -> Self {
        let marker = context.whereabouts.mark();
        marker.enter(start, input.count());
        let mut parts = context.terms.shape.iter();
        Self {
            context: context.clone(),
            input: Arc::new(input),
            start: parts.position(|part| part.name == start).unwrap_or(0),
            lineage: Lineage::default(),
            show_item: |bytes| bytes.escape_ascii().to_string(),
            account: Account::default(),
            rejects: Vec::new(),
            reject_bytes: 0,
            entered: Vec::new(),
            passed: Counts::default(),
            filtered_from: Vec::new(),
            marker,
        }
    }

    /// Whether its input is retried rejects.
    pub(in crate::pipeline) fn is_retry(&self) -> bool {
        self.lineage.is_retry()
    }

    pub(in crate::pipeline) fn enter(&mut self, part: &str, items: usize) {
        self.marker.enter(part, items);
        self.entered.push((part.to_owned(), items as u64));
    }

    pub(in crate::pipeline) fn reject(&mut self, part: &str, origin: Origin, reason: &str) {
        if self.reject_bytes <= REJECT_BYTES {
            let reject = self.rejection(part, origin, reason);
            self.reject_bytes += reject.size();
            self.rejects.push(reject);
        }
        self.account.rejected += 1;
    }

    /// The row of an item's split, if that is unproven.
    #[inline]
    pub(in crate::pipeline) fn unproven_split(&self, origin: Origin) -> Option<i64> {
        self.input.unproven_split(origin.index)
    }

    /// Why the chunk must not commit, if its rejects were too large to keep them all.
    pub(in crate::pipeline) fn overflow(&self) -> Option<String> {
        let Reject {
            stage,
            line,
            reason,
            ..
        } = self.rejects.last()?;
        (self.reject_bytes > REJECT_BYTES).then(|| {
            format!(
                "the rejects of one chunk take over {} MiB, since each keeps its whole record; put \
             `durable` after the stage that multiplies items, or put right what `{stage}` \
             says of line {line}: {reason}",
                REJECT_BYTES >> 20,
            )
        })
    }

    /// Accounts for what `stage` made of one item: the `items` that have no origin yet.
    fn spread<T>(
        &mut self,
        stage: &str,
        origin: Origin,
        items: &mut Vec<T>,
        origins: &mut Vec<Origin>,
    ) {
        let (start, made) = (origins.len(), items.len() - origins.len());
        match (self.lineage.wanted(origin, stage), made) {
            (Some(pick), _) if pick.of == made => {
                items.swap(start, start + pick.nth);
                items.truncate(start + 1);
                origins.push(self.lineage.fork(origin, stage, pick));
            }
            (Some(Pick { of, .. }), _) => {
                items.truncate(start);
                let reason = format!(
                    "it was one of {of} items that `{stage}` made of its input, but that now \
                     makes {made}, so it cannot be told from the others; make the same items \
                     as before, and change or filter them in a later stage"
                );
                self.reject(stage, origin, &reason);
            }
            (None, 0) => {
                self.account.filtered += 1;
                self.filtered_from.extend(self.unproven_split(origin));
                self.filtered_from.dedup();
            }
            (None, 1) => origins.push(origin),
            (None, _) => {
                self.account.added += made as u64 - 1;
                let picks = (0..made).map(|nth| Pick { nth, of: made });
                origins.extend(picks.map(|pick| self.lineage.fork(origin, stage, pick)));
            }
        }
    }
}

impl Chunk {
    /// Makes an item of each entry of the input, and rejects those of which `make` makes none.
    pub(in crate::pipeline) fn begin<T: Send + 'static>(
        mut ledger: Ledger,
        mut make: impl FnMut(&Span, usize) -> Result<T, String>,
    ) -> Self {
        let (input, context) = (ledger.input.clone(), ledger.context.clone());
        let (start, count) = (&context.terms.shape[ledger.start].name, input.count());
        let (mut items, mut origins) = (Vec::with_capacity(count), Vec::with_capacity(count));
        let entries = input.spans().iter();
        let entries = entries.flat_map(|span| (0..span.entries.count()).map(move |at| (span, at)));
        for (index, (span, at)) in entries.enumerate() {
            let origin = Origin::new(index, span.entries.ordinal(at));
            let checked = ledger.lineage.check(index);
            match checked.and_then(|()| guarded(|| make(span, at))) {
                Ok(item) => {
                    items.push(item);
                    origins.push(origin);
                }
                Err(reason) => ledger.reject(start, origin, &reason),
            }
        }
        ledger.enter(start, count);
        ledger.passed.add(start, items.len() as i64);
        Self {
            load: (Box::new(items), origins),
            trunks: Vec::new(),
            ledger,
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
        self.ledger.passed.add(part, items.len() as i64);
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
        let ledger = &mut self.ledger;
        ledger.enter(name, inputs.len());
        let mut made = Made(Vec::with_capacity(inputs.len()));
        let mut origins = Vec::with_capacity(inputs.len());
        for (input, origin) in inputs.into_iter().zip(input_origins) {
            let process = || {
                stage
                    .process(input, &mut made)
                    .map_err(|error| explain(&*error))
            };
            let processed = guarded(process);
            if made.is_closed() {
                let (span, index) = ledger.input.entry(origin.index);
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
                ledger.reject(name, origin, &reason);
            } else if items.len() == origins.len() + 1 && !ledger.is_retry() {
                origins.push(origin);
            } else {
                ledger.spread(name, origin, items, &mut origins);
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
        let ledger = &mut self.ledger;
        let way = || {
            (
                Vec::with_capacity(items.len()),
                Vec::with_capacity(items.len()),
            )
        };
        let mut ways: [(Vec<T>, Vec<Origin>); 2] = [way(), way()];
        for (item, origin) in items.into_iter().zip(origins) {
            let mut send = |ledger: &mut Ledger, way: usize, item| {
                ways[way].0.push(item);
                let pick = Pick { nth: way, of: 2 };
                ways[way].1.push(ledger.lineage.fork(origin, name, pick));
            };
            match ledger.lineage.wanted(origin, name) {
                Some(way) => send(ledger, way.nth.min(COPY), item),
                None => match guarded(|| Ok(item.clone())) {
                    Ok(copy) => {
                        send(ledger, COPY, copy);
                        send(ledger, TRUNK, item);
                        ledger.account.added += 1;
                    }
                    Err(reason) => ledger.reject(name, origin, &reason),
                },
            }
        }
        let [(kept, kept_origins), (copies, origins)] = ways;
        self.trunks.push((Box::new(kept), kept_origins));
        self.put(name, copies, origins);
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
