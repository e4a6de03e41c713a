//! A chunk as a durable edge stores it.
//!
//! A payload is the byte 3, the size of the rest when inflated (4 bytes), LZ4, and a checksum. Numbers
//! are little-endian, and a *field* is bytes after their length (4 bytes).
//!
//! Inflated, it begins with a field that has each span's split, header and number of items, as
//! MessagePack. Then each item is its line and its ordinal (8 bytes each) and three fields: the item as
//! MessagePack, with names so that a type can gain fields between deploys; its path; and its record,
//! for which a length of [`SAME`] or [`NONE`] may stand. A record is next to its item, so that LZ4
//! stores once what they share.
//!
//! Format 1 has the byte 1, a file's name in the first field, and neither paths nor records.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use braidway_store::RunId;
use serde_bytes::ByteBuf;

use super::{Entries, Span, SplitName};
use crate::checksum;

const FORMAT: u8 = 3;

/// The record is that of the item before.
pub(super) const SAME: u32 = u32::MAX;
/// The record is not known.
pub(super) const NONE: u32 = u32::MAX - 1;

/// The most bytes of one chunk, when inflated.
pub(super) const MAX_BYTES: usize = 512 * 1024 * 1024;

/// Appends a field of what `fill` appends.
#[inline]
pub(super) fn put_field<T>(bytes: &mut Vec<u8>, fill: impl FnOnce(&mut Vec<u8>) -> T) -> T {
    bytes.extend([0; 4]);
    let start = bytes.len();
    let filled = fill(bytes);
    let length = (bytes.len() - start) as u32;
    bytes[start - 4..start].copy_from_slice(&length.to_le_bytes());
    filled
}

/// Makes a payload of the `items` of these spans, each of which has that many.
pub(super) fn pack_spans<'a>(
    spans: impl Iterator<Item = (&'a Span, usize)>,
    mut items: Vec<u8>,
) -> Vec<u8> {
    let head = |(span, count): (&Span, usize)| {
        let header = ByteBuf::from(span.entries.header());
        (SplitName::clone(&span.split), header, count)
    };
    let mut heads = Vec::new();
    put_field(&mut heads, |bytes| {
        rmp_serde::encode::write(bytes, &Vec::from_iter(spans.map(head)))
            .expect("it is plain data");
    });
    items.splice(..0, heads);
    let compressed = lz4_flex::block::compress_prepend_size(&items);
    drop(items);
    checksum::append([&[FORMAT], &*compressed].concat())
}

/// Why a run stops at a chunk whose payload cannot be read. `start` names the part before it.
pub(in crate::pipeline) fn damaged_chunk(run: RunId, chunk: i64, start: &str) -> String {
    format!(
        "chunk {chunk}, after `{start}`, is damaged; restore its payload in `braidway_chunk` from a \
         backup and run again, or cancel run {run}"
    )
}

/// A payload, inflated.
struct Inflated {
    bytes: Vec<u8>,
    items: Vec<Item>,
}

/// One item's numbers, and the ranges of its fields.
struct Item {
    line: u64,
    ordinal: u64,
    item: Range<usize>,
    path: Range<usize>,
    record: Option<Range<usize>>,
}

/// The items of one span.
struct InflatedSpan {
    inflated: Arc<Inflated>,
    header: ByteBuf,
    items: Range<usize>,
}

/// Reads numbers and fields off some bytes.
struct Cursor<'a> {
    bytes: &'a [u8],
    at: usize,
}

impl Cursor<'_> {
    fn number<const N: usize>(&mut self) -> Option<[u8; N]> {
        let number = *self.bytes.get(self.at..)?.first_chunk()?;
        self.at += N;
        Some(number)
    }

    fn take(&mut self, length: u32) -> Option<Range<usize>> {
        let range = self.at..self.at.checked_add(length as usize)?;
        self.at = range.end;
        (range.end <= self.bytes.len()).then_some(range)
    }

    fn field(&mut self) -> Option<Range<usize>> {
        let length = u32::from_le_bytes(self.number()?);
        self.take(length)
    }

    fn has_more(&self) -> bool {
        self.at < self.bytes.len()
    }
}

/// Refuses a size that could not be true. LZ4 makes at most 255 bytes of one.
fn inflate(block: &[u8]) -> Option<Vec<u8>> {
    let (size, rest) = block.split_first_chunk()?;
    let size = u32::from_le_bytes(*size) as usize;
    let is_possible = size <= MAX_BYTES.min(block.len().saturating_mul(255));
    lz4_flex::block::decompress(rest, is_possible.then_some(size)?).ok()
}

/// Reads a payload that has been verified, unless it is corrupt or of a newer format.
pub(super) fn unpack_spans(payload: &[u8]) -> Option<Vec<Span>> {
    unpack_some(payload, &mut (0..usize::MAX))
}

/// The same with only the `wanted` items. That range is then counted from the payload's end.
pub(in crate::pipeline) fn unpack_some(
    payload: &[u8],
    wanted: &mut Range<usize>,
) -> Option<Vec<Span>> {
    let (&format, block) = payload
        .split_first()
        .filter(|(format, _)| [1, FORMAT].contains(format))?;
    let bytes = inflate(block)?;
    let mut cursor = Cursor {
        bytes: &bytes,
        at: 0,
    };
    let (mut items, mut record) = (Vec::new(), None);
    let head = &bytes[cursor.field()?];
    while cursor.has_more() {
        let [line, ordinal] = [cursor.number()?, cursor.number()?].map(u64::from_le_bytes);
        let (item, mut path) = (cursor.field()?, 0..0);
        if format == FORMAT {
            path = cursor.field()?;
            match u32::from_le_bytes(cursor.number()?) {
                SAME => {}
                NONE => record = None,
                length => record = Some(cursor.take(length)?),
            }
        }
        let record = record.clone();
        items.push(Item {
            line,
            ordinal,
            item,
            path,
            record,
        });
    }
    let heads: Vec<(SplitName, ByteBuf, usize)> = match format {
        FORMAT => rmp_serde::from_slice(head).ok()?,
        _ => {
            let file = str::from_utf8(head).ok()?;
            let split = SplitName::of_format1((!file.is_empty()).then(|| file.to_owned()));
            vec![(split, ByteBuf::new(), items.len())]
        }
    };
    let inflated = Arc::new(Inflated { bytes, items });
    let (mut spans, mut end) = (Vec::new(), 0_usize);
    for (split, header, count) in heads {
        let items = end..end.checked_add(count)?;
        end = items.end;
        let items = items.start.max(wanted.start)..items.end.min(wanted.end);
        if items.is_empty() {
            continue;
        }
        let inflated = inflated.clone();
        spans.push(Span {
            split: Arc::new(split),
            entries: Box::new(InflatedSpan {
                inflated,
                header,
                items,
            }),
        });
    }
    *wanted = wanted.start.saturating_sub(end)..wanted.end.saturating_sub(end);
    (end == inflated.items.len()).then_some(spans)
}

impl InflatedSpan {
    fn at(&self, index: usize) -> &Item {
        &self.inflated.items[self.items.start + index]
    }
}

impl Entries for InflatedSpan {
    fn count(&self) -> usize {
        self.items.len()
    }

    fn line(&self, index: usize) -> u64 {
        self.at(index).line
    }

    fn record(&self, index: usize) -> Option<Cow<'_, [u8]>> {
        Some(Cow::Borrowed(
            &self.inflated.bytes[self.at(index).record.clone()?],
        ))
    }

    fn header(&self) -> &[u8] {
        &self.header
    }

    fn item(&self, index: usize) -> Option<&[u8]> {
        Some(&self.inflated.bytes[self.at(index).item.clone()])
    }

    fn ordinal(&self, index: usize) -> u64 {
        self.at(index).ordinal
    }

    fn earlier_path(&self, index: usize) -> &[u8] {
        &self.inflated.bytes[self.at(index).path.clone()]
    }
}

#[cfg(test)]
mod tests {
    use braidway_testbed::fuzz;
    use lz4_flex::block::compress_prepend_size as compress;

    use super::*;
    use crate::pipeline::process::Input;

    fn field(bytes: &[u8]) -> Vec<u8> {
        [&(bytes.len() as u32).to_le_bytes(), bytes].concat()
    }

    fn payload(inflated: &[u8]) -> Vec<u8> {
        [vec![FORMAT], compress(inflated)].concat()
    }

    /// Each item, with its path and its record.
    fn read(payload: &[u8]) -> Option<Vec<Vec<u8>>> {
        let input = Input::new(unpack_spans(payload)?);
        let entry = |entry| {
            let (Span { entries, .. }, index) = input.entry(entry);
            let record = entries.record(index).unwrap_or_default();
            [
                entries.item(index).unwrap(),
                entries.earlier_path(index),
                &record,
            ]
            .concat()
        };
        Some((0..input.count()).map(entry).collect())
    }

    #[test]
    fn fuzzed_payloads_are_refused_or_readable() {
        let head = rmp_serde::to_vec(&[(SplitName::default(), ByteBuf::new(), 2)]).unwrap();
        let item = [vec![7; 16], field(b"item ")].concat();
        let first = [item.clone(), field(b"a "), field(b"record")].concat();
        let second = [item.clone(), field(b"b "), SAME.to_le_bytes().into()].concat();
        let items = [field(&head), first, second].concat();
        let valid = payload(&items);
        assert_eq!(read(&valid).unwrap(), [b"item a record", b"item b record"]);
        let format_1 = [vec![1], compress(&[field(b"f"), item].concat())].concat();
        assert_eq!(read(&format_1).unwrap(), [b"item "]);

        fuzz::bytes(&[valid, format_1], |payload| drop(read(payload)));
        fuzz::bytes(&[items], |items| drop(read(&payload(items))));
    }

    #[test]
    fn lengths_that_lie_are_refused() {
        assert_eq!(inflate(b"\xff\xff\xff\x1f\0"), None);
        // The item and the block agree on one byte that is not there.
        let mut block = compress(&[field(b"f"), vec![7; 16], b"\x02\0\0\0x".to_vec()].concat());
        block[0] += 1;
        assert!(read(&[vec![1], block].concat()).is_none());
    }
}
