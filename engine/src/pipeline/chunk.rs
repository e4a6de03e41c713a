//! Items in transit, and the one way in which any of them is set aside.
//!
//! A chunk keeps the input that it was made from. So a stage can consume an item, and its reject
//! still has a line and content, at no cost to the items that pass.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};

use braidway_actors::panic_message;
use braidway_graph::{Output as _, Stage};
use braidway_store::explain;

use super::origin::Origin;
use super::replay::{Lineage, Pick};
use super::segment::{Output, Ticket};
use super::{Account, Reject};
use crate::source::Records;

/// The most bytes that a chunk's rejects may take. Each has its own copy of its record.
pub(super) const REJECT_BYTES: usize = 256 << 20;

/// A segment's input, for what a reject needs of it.
pub(super) trait Origins: Send {
    fn file(&self) -> Option<&str>;
    fn line(&self, origin: usize) -> u64;
    fn content(&self, origin: usize) -> String;
    /// An input's ordinal, and the bytes from which a retry makes it again.
    fn stored(&self, origin: usize) -> (u64, Vec<u8>);
}

impl<R: Records> Origins for R {
    fn file(&self) -> Option<&str> {
        Records::file(self)
    }

    fn line(&self, origin: usize) -> u64 {
        Records::line(self, origin)
    }

    fn content(&self, origin: usize) -> String {
        Records::content(self, origin)
    }

    fn stored(&self, origin: usize) -> (u64, Vec<u8>) {
        (0, Records::content(self, origin).into_bytes())
    }
}

pub(super) struct Chunk<T> {
    pub(super) items: Vec<T>,
    /// One for each item.
    pub(super) origins: Vec<Origin>,
    pub(super) ledger: Ledger,
}

/// What has become of a chunk's input so far.
pub(super) struct Ledger {
    pub(super) input: Box<dyn Origins>,
    pub(super) lineage: Lineage,
    pub(super) account: Account,
    /// The items that the input took off a durable edge.
    pub(super) consumed: u64,
    pub(super) rejects: Vec<Reject>,
    reject_bytes: usize,
    /// What the sinks so far, those of branches included, have prepared.
    pub(super) output: Output,
    /// The items and origins that wait for each open branch to end, the innermost last.
    pub(super) trunks: Vec<Box<dyn Any + Send>>,
    pub(super) ticket: Ticket,
}

impl Ledger {
    pub(super) fn new(input: impl Origins + 'static, ticket: Ticket) -> Self {
        Self {
            input: Box::new(input),
            lineage: Lineage::new(ticket.shape.clone()),
            account: Account::default(),
            consumed: 0,
            rejects: Vec::new(),
            reject_bytes: 0,
            output: Output::default(),
            trunks: Vec::new(),
            ticket,
        }
    }

    pub(super) fn reject(&mut self, stage: &str, origin: Origin, reason: &str) {
        if self.reject_bytes <= REJECT_BYTES {
            let reject = self.lineage.reject(&*self.input, stage, origin, reason);
            self.reject_bytes += reject.size();
            self.rejects.push(reject);
        }
        self.account.rejected += 1;
    }

    /// Why the chunk must not commit, if its rejects were too large to keep them all.
    pub(super) fn overflow(&self) -> Option<String> {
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
            (None, 0) => self.account.filtered += 1,
            (None, 1) => origins.push(origin),
            (None, _) => {
                self.account.added += made as u64 - 1;
                let picks = (0..made).map(|nth| Pick { nth, of: made });
                origins.extend(picks.map(|pick| self.lineage.fork(origin, stage, pick)));
            }
        }
    }
}

impl<T> Chunk<T> {
    /// Parses a source's records, and rejects those that do not parse.
    pub(super) fn parse(source: &str, records: impl Records<Item = T>, ticket: Ticket) -> Self {
        let count = records.count();
        let (mut items, mut origins) = (Vec::with_capacity(count), Vec::with_capacity(count));
        let mut unfit = Vec::new();
        for index in 0..count {
            let origin = Origin::new(index, 0);
            match guarded(|| records.parse(index)) {
                Ok(item) => {
                    items.push(item);
                    origins.push(origin);
                }
                Err(reason) => unfit.push((origin, reason)),
            }
        }
        let mut ledger = Ledger::new(records, ticket);
        ledger.account.read = count as u64;
        ledger.output.enter(source, count);
        ledger.output.pass(source, items.len());
        for (origin, reason) in unfit {
            ledger.reject(source, origin, &reason);
        }
        Self {
            items,
            origins,
            ledger,
        }
    }

    /// Passes each item through `stage`. An error or a panic rejects that item alone, and
    /// withdraws whatever the stage had made of it. Too many outputs stop the run.
    pub(super) fn through<S: Stage<T>>(self, name: &str, stage: &mut S) -> Option<Chunk<S::Out>> {
        let Self {
            items: inputs,
            origins: input_origins,
            mut ledger,
        } = self;
        ledger.ticket.marker.enter(name, inputs.len());
        ledger.output.enter(name, inputs.len());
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
                ledger.ticket.refuse(format!(
                    "`{name}` made over {} items of one chunk, at line {}; make fewer of each \
                     item, or lower `chunk_size`",
                    Made::<S::Out>::LIMIT,
                    ledger.input.line(origin.index),
                ));
                return None;
            }
            let items = &mut made.0;
            if let Err(reason) = processed {
                items.truncate(origins.len());
                ledger.reject(name, origin, &reason);
                continue;
            }
            if items.len() == origins.len() + 1 && !ledger.lineage.is_retry() {
                origins.push(origin);
            } else {
                ledger.spread(name, origin, items, &mut origins);
            }
        }
        ledger.output.pass(name, made.0.len());
        Some(Chunk {
            items: made.0,
            origins,
            ledger,
        })
    }

    /// Rejects the items at these indexes, which ascend.
    pub(super) fn set_aside(&mut self, stage: &str, unfit: Vec<(usize, String)>) {
        let mut keep = vec![true; self.items.len()];
        for (index, reason) in unfit {
            self.ledger.reject(stage, self.origins[index], &reason);
            keep[index] = false;
        }
        let (mut item_kept, mut origin_kept) = (keep.iter(), keep.iter());
        self.items.retain(|_| item_kept.next() == Some(&true));
        self.origins.retain(|_| origin_kept.next() == Some(&true));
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

/// Runs a user's code on one item, and turns a panic into a reason.
#[inline]
pub(super) fn guarded<T>(code: impl FnOnce() -> Result<T, String>) -> Result<T, String> {
    let caught = catch_unwind(AssertUnwindSafe(code));
    caught.unwrap_or_else(|panic| Err(panicked(&*panic)))
}

/// The reason for rejecting an item that caused a panic.
pub(super) fn panicked(panic: &(dyn Any + Send)) -> String {
    format!("panicked: {}", panic_message(panic))
}
