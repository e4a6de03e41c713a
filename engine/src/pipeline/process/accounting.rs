//! Keeping account of a chunk's items, and the one way in which any of them is rejected.

use std::sync::Arc;

use braidway_store::{Account, Counts, Reject};
use serde_bytes::ByteBuf;

use super::lineage::{Lineage, Pick, Wanted};
use super::retry_input::sides;
use super::{Input, Origin, RetryInput, Span, SplitName};
use crate::pipeline::context::Context;
use crate::pipeline::stop::Tracker;
use crate::source::escape_invalid;

/// The most bytes that a chunk's rejects may take. Each has its own copy of its record.
pub(in crate::pipeline) const REJECT_BYTES: usize = 256 << 20;

/// A chunk's input, and what has become of it so far.
pub(in crate::pipeline) struct Accounting {
    pub(in crate::pipeline) context: Arc<Context>,
    pub(in crate::pipeline) input: Arc<Input>,
    /// The index in the shape of the source or edge that the input comes from.
    pub(super) start: usize,
    pub(super) lineage: Lineage,
    /// Shows a stored item as its reject's content.
    pub(in crate::pipeline) show_item: fn(&[u8]) -> String,
    /// Whether the input waits for the keyed stage at the start, and is not what that has emitted.
    pub(in crate::pipeline) is_shuffled: bool,
    pub(in crate::pipeline) account: Account,
    pub(in crate::pipeline) rejects: Vec<Reject>,
    reject_bytes: usize,
    /// How many items entered each part that could reject them.
    pub(in crate::pipeline) entered: Vec<(String, u64)>,
    /// How many items came out of each part, apart from the sinks.
    pub(in crate::pipeline) passed: Counts,
    /// The unproven splits of which an item was filtered, or taken by a keyed stage.
    pub(in crate::pipeline) filtered_from: Vec<i64>,
    /// Says where the chunk is, in case a stop cuts it off.
    pub(in crate::pipeline) tracker: Tracker,
}

impl Accounting {
    /// `start` names the source or an edge.
    pub(in crate::pipeline) fn new(context: &Arc<Context>, start: &str, input: Input) -> Self {
        let tracker = context.in_flight.track();
        tracker.enter(start, input.count());
        let mut parts = context.terms.shape.iter();
        Self {
            context: context.clone(),
            input: Arc::new(input),
            start: parts.position(|part| part.name == start).unwrap_or(0),
            lineage: Lineage::default(),
            show_item: |bytes| bytes.escape_ascii().to_string(),
            is_shuffled: false,
            account: Account::default(),
            rejects: Vec::new(),
            reject_bytes: 0,
            entered: Vec::new(),
            passed: Counts::default(),
            filtered_from: Vec::new(),
            tracker,
        }
    }

    /// That of a retry, whose inputs all come from `start`: the source or an edge.
    pub(in crate::pipeline) fn retrying(
        context: &Arc<Context>,
        start: &str,
        retries: Vec<RetryInput>,
    ) -> Self {
        let spans = retries.iter().map(|retry| Span {
            split: Arc::new(retry.split()),
            entries: Box::new(retry.clone()),
        });
        let mut accounting = Self::new(context, start, Input::new(spans.collect()));
        accounting.is_shuffled = retries.iter().any(|retry| retry.is_shuffled);
        let shape = &context.terms.shape;
        let now = sides(shape, accounting.start);
        for retry in retries {
            // The parts that it had passed count it again, if it passes again.
            for part in &retry.passed {
                accounting.passed.add(part, -1);
            }
            accounting.lineage.wanted.push(Wanted {
                obstacle: retry.check(&shape[accounting.start..], &now).err(),
                path: retry.path,
                // A part keeps the side on which the item first saw it.
                sides: now.clone().into_iter().chain(retry.sides).collect(),
            });
        }
        accounting
    }

    /// Whether its input is retried rejects.
    pub(in crate::pipeline) fn is_retry(&self) -> bool {
        self.lineage.is_retry()
    }

    pub(in crate::pipeline) fn enter(&mut self, part: &str, items: usize) {
        self.tracker.enter(part, items);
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

    /// A reject from which this item can be made again.
    pub(in crate::pipeline) fn rejection(
        &self,
        part: &str,
        origin: Origin,
        reason: &str,
    ) -> Reject {
        let (Span { split, entries }, index) = self.input.entry(origin.index);
        let terms = &self.context.terms;
        let item = entries.item(index);
        let record = entries.record(index);
        let content = match (item, &record) {
            (Some(item), _) => (self.show_item)(item),
            (None, record) => escape_invalid(record.as_deref().unwrap_or_default()),
        };
        let record = record.map(|record| ByteBuf::from(record.into_owned()));
        let (input, record) = match item {
            Some(item) => (ByteBuf::from(item), record),
            None => (record.unwrap_or_default(), None),
        };
        let is_since_input = |name: &&String| {
            let mut since = terms.shape[self.start..].iter();
            since.any(|part| part.name == **name)
        };
        let feeders = terms.feeders(part).map(|part| &part.name);
        let wanted = self.lineage.wanted.get(origin.index);
        let retry = RetryInput {
            file: split.file.clone(),
            line: entries.line(index),
            ordinal: entries.ordinal(index),
            path: self.lineage.path(origin),
            sides: wanted.map_or_else(|| sides(&terms.shape, self.start), |it| it.sides.clone()),
            passed: feeders.take_while(is_since_input).cloned().collect(),
            input,
            split: Some(SplitName::clone(split)),
            header: ByteBuf::from(entries.header()),
            record,
            earlier_path: ByteBuf::from(entries.earlier_path(index)),
            is_exact: entries.is_exact(),
            is_shuffled: self.is_shuffled,
            is_item: item.is_some(),
        };
        let edge = item.map_or("", |_| &terms.shape[self.start].name);
        retry.reject(part, edge, &content, reason)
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
    pub(super) fn spread<T>(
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
