//! What a reject keeps for its retry, so that its item can be made again, and no other.
//!
//! That is the input of its segment that it was made from, its [path](super::lineage), and which
//! parts that input had passed, so that a deploy cannot make it skip or repeat one. It also keeps the
//! source's record, which the user can mend. The whole is MessagePack, and then a checksum.

use std::borrow::Cow;

use braidway_store::{Part, PartKind, Reject, Terms};
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use xxhash_rust::xxh3::xxh3_64;

use super::lineage::{Choice, Sides, decode_path};
use super::{Entries, SplitName, cause_of};
use crate::checksum;
use crate::source::escape_invalid;

/// The first byte of a chunk in which format 1 kept retried rejects. Each input follows its length
/// (8 bytes, little-endian).
pub(in crate::pipeline) const RETRY_CHUNK: u8 = 2;

#[derive(Clone, Serialize, Deserialize)]
pub(in crate::pipeline) struct RetryInput {
    pub(in crate::pipeline) file: Option<String>,
    pub(in crate::pipeline) line: u64,
    /// That of the segment's input.
    pub(super) ordinal: u64,
    pub(super) path: Vec<Choice>,
    pub(super) sides: Sides,
    /// The parts that have counted it as passed, since its input.
    pub(super) passed: Vec<String>,
    /// A source's record, or an item as a durable edge stores it.
    pub(super) input: ByteBuf,
    // Format 1 ends here.
    #[serde(default)]
    pub(super) split: Option<SplitName>,
    #[serde(default)]
    pub(in crate::pipeline) header: ByteBuf,
    /// The source's record, if `input` is an item.
    #[serde(default)]
    pub(super) record: Option<ByteBuf>,
    #[serde(default)]
    pub(super) earlier_path: ByteBuf,
    #[serde(default)]
    pub(super) is_exact: bool,
    /// Whether `input` waited for a keyed stage, and has its key and its time before it.
    #[serde(default)]
    pub(in crate::pipeline) is_shuffled: bool,
    /// Whether `input` is an item. The reject's row says so.
    #[serde(skip)]
    pub(super) is_item: bool,
}

/// Which of these parts come before the one at `start`.
pub(super) fn sides(shape: &[Part], start: usize) -> Sides {
    let parts = shape.iter().enumerate();
    parts
        .filter(|(_, part)| part.kind != PartKind::Edge)
        .map(|(at, part)| (part.name.clone(), at < start))
        .collect()
}

impl RetryInput {
    /// Reads that of a reject whose segment begins at `edge`, unless it is damaged.
    pub(in crate::pipeline) fn decode(checksummed: &[u8], edge: &str) -> Option<Self> {
        let retry: Self = rmp_serde::from_slice(checksum::verify(checksummed)?).ok()?;
        let is_item = !edge.is_empty();
        Some(Self { is_item, ..retry })
    }

    pub(in crate::pipeline) fn encode(&self) -> Vec<u8> {
        checksum::append(rmp_serde::to_vec(self).expect("numbers, text and bytes serialise"))
    }

    /// The rejects that a chunk of [`RETRY_CHUNK`] before the part `start` stands for.
    pub(in crate::pipeline) fn rejects_in_chunk(
        checksummed: &[u8],
        start: &str,
        edge: &str,
    ) -> Option<Vec<Reject>> {
        let (mut rest, mut rejects) = (
            checksum::verify(checksummed)?.strip_prefix(&[RETRY_CHUNK])?,
            Vec::new(),
        );
        while !rest.is_empty() {
            let length = u64::from_le_bytes(*rest.split_off(..8)?.first_chunk()?);
            let retry = Self::decode(rest.split_off(..usize::try_from(length).ok()?)?, edge)?;
            let content = escape_invalid(&retry.input);
            rejects.push(retry.reject(start, edge, &content, "it is waiting for its retry"));
        }
        Some(rejects)
    }

    pub(super) fn reject(&self, part: &str, edge: &str, content: &str, reason: &str) -> Reject {
        let split = self.split.as_ref().map_or(0, |split| split.row);
        let reject = Reject::new(part, self.file.as_deref(), self.line, content, reason);
        let cause = cause_of(&reject.reason, content);
        reject.with_origin(split, edge, &cause, self.encode())
    }

    pub(in crate::pipeline) fn split(&self) -> SplitName {
        self.split
            .clone()
            .unwrap_or_else(|| SplitName::of_format1(self.file.clone()))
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
            is_shuffled: false,
            is_item: false,
            ..self.clone()
        })
    }

    /// Fails if this item cannot be made again, and alone, by these `parts`, among others on these `sides`.
    pub(super) fn check(&self, parts: &[Part], sides: &Sides) -> Result<(), String> {
        let mut parts = parts.iter();
        let is_gone = |(name, _): &&Choice| !parts.any(|part| part.name == *name);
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

impl Entries for RetryInput {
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
    fn fuzzed_retry_inputs_never_yield_another_item() {
        let path = [("split", (1, 2))];
        let sides = Sides::from([("split".to_owned(), false)]);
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
        let valid = checksum::append(plain.clone());
        let read = |checksummed: &[u8]| Some(RetryInput::decode(checksummed, "")?.input.into_vec());
        fuzz::bytes(&[&valid], |stored| {
            assert_eq!(read(stored), (stored == valid).then(|| b"1,2".to_vec()));
        });
        // Behind a checksum that holds, lengths may still lie.
        fuzz::bytes(&[plain], |plain| {
            drop(read(&checksum::append(plain.to_vec())))
        });
        let framed = [&(valid.len() as u64).to_le_bytes(), &*valid].concat();
        let chunk = [&[RETRY_CHUNK], &*framed, &*framed].concat();
        let rejects = |chunk: &[u8]| {
            RetryInput::rejects_in_chunk(&checksum::append(chunk.to_vec()), "read", "")
        };
        assert_eq!(rejects(&chunk).unwrap().len(), 2);
        fuzz::bytes(&[chunk], |chunk| drop(rejects(chunk)));
    }
}
