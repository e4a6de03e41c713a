//! What a reject stores, so that its item can be made again, and no other.
//!
//! That is the input of its segment that it was made from, its [path](super::lineage), and which
//! parts that input had passed, so that a deploy cannot make it skip or repeat one. It also keeps the
//! source's record, which the user can mend. The whole is MessagePack, and then a checksum.

use std::borrow::Cow;
use std::sync::Arc;

use braidway_store::{Part, PartKind, Reject, Terms};
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use xxhash_rust::xxh3::xxh3_64;

use super::lineage::{Sides, Turn, Wanted, decode_path};
use super::{Entries, Input, Ledger, Origin, Span, SplitName, cause_of};
use crate::checksum::{seal, unseal};
use crate::pipeline::context::Context;
use crate::source::escape_invalid;

/// The first byte of a chunk in which format 1 held retried rejects. Each replay follows its length
/// (8 bytes, little-endian).
pub(in crate::pipeline) const HELD_RETRIES: u8 = 2;

#[derive(Clone, Serialize, Deserialize)]
pub(in crate::pipeline) struct Replay {
    pub(in crate::pipeline) file: Option<String>,
    pub(in crate::pipeline) line: u64,
    /// That of the segment's input.
    ordinal: u64,
    path: Vec<Turn>,
    sides: Sides,
    /// The parts that have counted it as passed, since its input.
    passed: Vec<String>,
    /// A source's record, or an item as a durable edge stores it.
    input: ByteBuf,
    // Format 1 ends here.
    #[serde(default)]
    split: Option<SplitName>,
    #[serde(default)]
    pub(in crate::pipeline) header: ByteBuf,
    /// The source's record, if `input` is an item.
    #[serde(default)]
    record: Option<ByteBuf>,
    #[serde(default)]
    earlier_path: ByteBuf,
    #[serde(default)]
    is_exact: bool,
    /// Whether `input` is an item. The reject's row says so.
    #[serde(skip)]
    is_item: bool,
}

fn sides(shape: &[Part], start: usize) -> Sides {
    let parts = shape.iter().enumerate();
    parts
        .filter(|(_, part)| part.kind != PartKind::Edge)
        .map(|(at, part)| (part.name.clone(), at < start))
        .collect()
}

impl Ledger {
    /// A reject from which this item can be made again.
    pub(in crate::pipeline) fn rejection(
        &self,
        part: &str,
        origin: Origin,
        reason: &str,
    ) -> Reject {
        let (Span { split, entries }, index) = self.input.entry(origin.index);
        let (terms, item, record) = (
            &self.context.terms,
            entries.item(index),
            entries.record(index),
        );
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
        let replay = Replay {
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
            is_item: item.is_some(),
        };
        let edge = item.map_or("", |_| &terms.shape[self.start].name);
        replay.reject(part, edge, &content, reason)
    }

    /// The ledger of a retry, whose replays all come from `start`: the source or an edge.
    pub(in crate::pipeline) fn retrying(
        context: &Arc<Context>,
        start: &str,
        replays: Vec<Replay>,
    ) -> Self {
        let spans = replays.iter().map(|replay| Span {
            split: Arc::new(replay.split()),
            entries: Box::new(replay.clone()),
        });
        let mut ledger = Self::new(context, start, Input::new(spans.collect()));
        let shape = &context.terms.shape;
        let now = sides(shape, ledger.start);
        for replay in replays {
            // The parts that it had passed count it again, if it passes again.
            replay
                .passed
                .iter()
                .for_each(|part| ledger.passed.add(part, -1));
            ledger.lineage.wanted.push(Wanted {
                obstacle: replay.check(&shape[ledger.start..], &now).err(),
                path: replay.path,
                // A part keeps the side on which the item first saw it.
                sides: now.clone().into_iter().chain(replay.sides).collect(),
            });
        }
        ledger
    }
}

impl Replay {
    /// Reads that of a reject whose segment begins at `edge`, unless it is damaged.
    pub(in crate::pipeline) fn decode(sealed: &[u8], edge: &str) -> Option<Self> {
        let replay: Self = rmp_serde::from_slice(unseal(sealed)?).ok()?;
        let is_item = !edge.is_empty();
        Some(Self { is_item, ..replay })
    }

    pub(in crate::pipeline) fn encode(&self) -> Vec<u8> {
        seal(rmp_serde::to_vec(self).expect("numbers, text and bytes serialise"))
    }

    /// The rejects that a chunk of [`HELD_RETRIES`] before the part `start` stands for.
    pub(in crate::pipeline) fn held(sealed: &[u8], start: &str, edge: &str) -> Option<Vec<Reject>> {
        let (mut rest, mut rejects) = (unseal(sealed)?.strip_prefix(&[HELD_RETRIES])?, Vec::new());
        while !rest.is_empty() {
            let length = u64::from_le_bytes(*rest.split_off(..8)?.first_chunk()?);
            let replay = Self::decode(rest.split_off(..usize::try_from(length).ok()?)?, edge)?;
            let content = escape_invalid(&replay.input);
            rejects.push(replay.reject(start, edge, &content, "it is waiting for its retry"));
        }
        Some(rejects)
    }

    fn reject(&self, part: &str, edge: &str, content: &str, reason: &str) -> Reject {
        let split = self.split.as_ref().map_or(0, |split| split.row);
        let reject = Reject::new(part, self.file.as_deref(), self.line, content, reason);
        let cause = cause_of(&reject.reason, content);
        reject.with_origin(split, edge, &cause, self.encode())
    }

    /// In format 1, a file's name stood for its split.
    fn split(&self) -> SplitName {
        self.split.clone().unwrap_or_else(|| SplitName {
            id: self.file.clone().unwrap_or_default(),
            file: self.file.clone(),
            ..SplitName::default()
        })
    }

    /// One that takes another record from the source to the part that rejected this, by the same path.
    pub(in crate::pipeline) fn mended(
        &self,
        terms: &Terms,
        part: &str,
        header: &[u8],
        record: &[u8],
    ) -> Option<Self> {
        let is_same = self.record(0).as_deref() == Some(record);
        Some(Self {
            // Another record must not have the idempotency keys of this one.
            ordinal: match (is_same, self.is_item) {
                (true, true) => 0,
                (true, false) => self.ordinal,
                (false, _) => xxh3_64(record),
            },
            path: [decode_path(&self.earlier_path)?, self.path.clone()].concat(),
            sides: Sides::new(),
            passed: terms.feeders(part).map(|part| part.name.clone()).collect(),
            input: ByteBuf::from(record),
            header: ByteBuf::from(header),
            record: None,
            earlier_path: ByteBuf::new(),
            is_exact: self.is_exact || !is_same,
            is_item: false,
            ..self.clone()
        })
    }

    /// Fails if this item cannot be made again, and alone, by these `parts`, among others on these `sides`.
    fn check(&self, parts: &[Part], sides: &Sides) -> Result<(), String> {
        let mut parts = parts.iter();
        let is_gone = |(name, _): &&Turn| !parts.any(|part| part.name == *name);
        if let Some((name, _)) = self.path.iter().find(is_gone) {
            return Err(format!(
                "it is one of several items that `{name}` made of its record, and the \
                 pipeline no longer has that part in its place; restore it to retry this item alone"
            ));
        }
        let has_moved =
            |(name, was): &(&String, &bool)| sides.get(*name).is_some_and(|is| is != *was);
        self.sides
            .iter()
            .find(has_moved)
            .map_or(Ok(()), |(name, _)| {
                Err(format!(
                    "`{name}` has moved across the durable edge that this item came from, so the \
                 item would skip it or pass it twice; move it back to retry this item"
                ))
            })
    }
}

impl Entries for Replay {
    fn count(&self) -> usize {
        1
    }

    fn line(&self, _: usize) -> u64 {
        self.line
    }

    fn record(&self, _: usize) -> Option<Cow<'_, [u8]>> {
        let record = if self.is_item {
            self.record.as_ref()?
        } else {
            &self.input
        };
        Some(Cow::Borrowed(record))
    }

    fn header(&self) -> &[u8] {
        &self.header
    }

    fn is_exact(&self) -> bool {
        self.is_exact
    }

    fn item(&self, _: usize) -> Option<&[u8]> {
        self.is_item.then_some(&self.input)
    }

    fn ordinal(&self, _: usize) -> u64 {
        self.ordinal
    }

    fn earlier_path(&self, _: usize) -> &[u8] {
        &self.earlier_path
    }
}

#[cfg(test)]
mod tests {
    use braidway_testbed::fuzz;

    use super::*;

    #[test]
    fn fuzzed_replays_never_yield_another_item() {
        let (path, sides) = (
            [("split", (1, 2))],
            Sides::from([("split".to_owned(), false)]),
        );
        let format_1 = (
            Some("a.csv"),
            3,
            0,
            path,
            sides,
            ["split"],
            ByteBuf::from(*b"1,2"),
        );
        let plain = rmp_serde::to_vec(&format_1).unwrap();
        let valid = seal(plain.clone());
        let read = |sealed: &[u8]| Some(Replay::decode(sealed, "")?.input.into_vec());
        fuzz::bytes(&[&valid], |stored| {
            assert_eq!(read(stored), (stored == valid).then(|| b"1,2".to_vec()));
        });
        // Behind a checksum that holds, lengths may still lie.
        fuzz::bytes(&[plain], |plain| drop(read(&seal(plain.to_vec()))));
        let framed = [&(valid.len() as u64).to_le_bytes(), &*valid].concat();
        let chunk = [&[HELD_RETRIES], &*framed, &*framed].concat();
        let held = |chunk: &[u8]| Replay::held(&seal(chunk.to_vec()), "read", "");
        assert_eq!(held(&chunk).unwrap().len(), 2);
        fuzz::bytes(&[chunk], |chunk| drop(held(chunk)));
    }
}
