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

use braidway_graph::stage::TryMap;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_bytes::ByteBuf;

use super::{Chunk, Entries, Ledger, Span, SplitName, guarded};
use crate::checksum::seal;
use crate::round_trip::{self, Encoding};

const FORMAT: u8 = 3;

/// The record is that of the item before.
const SAME: u32 = u32::MAX;
/// The record is not known.
const NONE: u32 = u32::MAX - 1;

/// The most bytes of one chunk, when inflated.
const MAX_BYTES: usize = 512 * 1024 * 1024;

/// Appends `value` as MessagePack with field names.
pub(in crate::pipeline) fn encode(
    value: &impl Serialize,
    bytes: &mut Vec<u8>,
) -> Result<(), String> {
    // serde's buffer for `flatten` and `untagged` always claims to be human-readable.
    let serializer = rmp_serde::Serializer::new(bytes).with_struct_map();
    let encoded = value.serialize(&mut serializer.with_human_readable());
    encoded.map_err(|error| error.to_string())
}

pub(in crate::pipeline) fn decode<T: DeserializeOwned>(
    bytes: &[u8],
) -> Result<T, rmp_serde::decode::Error> {
    T::deserialize(&mut rmp_serde::Deserializer::from_read_ref(bytes).with_human_readable())
}

pub(in crate::pipeline) struct MessagePack;

impl Encoding for MessagePack {
    fn append(value: &impl Serialize, bytes: &mut Vec<u8>) -> Result<(), String> {
        encode(value, bytes)
    }

    fn read<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, String> {
        decode(bytes).map_err(|error| error.to_string())
    }
}

/// Its error is a reason to stop the run.
type Coded<T> = Result<T, String>;

/// How one durable edge stores its items.
#[derive(Clone, Copy)]
pub(in crate::pipeline) struct Codec {
    /// Takes a chunk's items, and gives their payload if there are any.
    pub(in crate::pipeline) pack: fn(&str, &mut Chunk) -> Coded<Option<Vec<u8>>>,
    /// Makes items of an input that has crossed the edge.
    pub(in crate::pipeline) unpack: fn(&str, Ledger) -> Coded<Chunk>,
    /// Does to a chunk what storing it would, for a retry, which is not stored.
    pub(in crate::pipeline) cross: fn(&str, &mut Chunk) -> Coded<()>,
}

impl Codec {
    pub(in crate::pipeline) fn of<T: Serialize + DeserializeOwned + Send + 'static>() -> Self {
        let cross = |edge: &str, chunk: &mut Chunk| {
            let copy = |item: T| {
                let mut bytes = Vec::new();
                encode(&item, &mut bytes)?;
                round_trip::check::<T, MessagePack>(&item, &bytes, &mut Vec::new())?;
                MessagePack::read::<T>(&bytes)
            };
            chunk.through(edge, &mut TryMap::new(copy))
        };
        Self {
            pack: pack::<T>,
            unpack: unpack::<T>,
            cross,
        }
    }
}

/// Appends a field of what `fill` appends.
#[inline]
fn put_field<T>(bytes: &mut Vec<u8>, fill: impl FnOnce(&mut Vec<u8>) -> T) -> T {
    bytes.extend([0; 4]);
    let start = bytes.len();
    let filled = fill(bytes);
    let length = (bytes.len() - start) as u32;
    bytes[start - 4..start].copy_from_slice(&length.to_le_bytes());
    filled
}

/// An item that cannot be serialised is rejected. One that would come off the edge as another is a fault
/// of its type, and stops the run.
fn pack<T>(edge: &str, chunk: &mut Chunk) -> Result<Option<Vec<u8>>, String>
where
    T: Serialize + DeserializeOwned + 'static,
{
    let (items, origins) = chunk.take::<T>();
    let (ledger, mut last) = (&mut chunk.ledger, None);
    // It is not on the edge until it commits, so its marker stays.
    ledger.entered.push((edge.to_owned(), items.len() as u64));
    let input = ledger.input.clone();
    let (mut bytes, mut counts) = (Vec::new(), vec![0; input.spans().len()]);
    let mut again = Vec::new();
    for (item, origin) in items.iter().zip(origins) {
        let (start, (span, index)) = (bytes.len(), input.locate(origin.index));
        let entries = &input.spans()[span].entries;
        bytes.extend(entries.line(index).to_le_bytes());
        bytes.extend(origin.ordinal.to_le_bytes());
        let put = |bytes: &mut Vec<u8>| {
            let start = bytes.len();
            encode(item, bytes)?;
            Ok(round_trip::check::<T, MessagePack>(
                item,
                &bytes[start..],
                &mut again,
            ))
        };
        match guarded(|| put_field(&mut bytes, put)) {
            Ok(Ok(())) => {}
            Ok(Err(unfit)) => return Err(format!("before the durable edge `{edge}`, {unfit}")),
            Err(reason) => {
                bytes.truncate(start);
                ledger.reject(edge, origin, &reason);
                continue;
            }
        }
        put_field(&mut bytes, |path| {
            path.extend_from_slice(entries.earlier_path(index));
            ledger.lineage.encode_path(origin.fork, path);
        });
        if last.replace(origin.index) == Some(origin.index) {
            bytes.extend(SAME.to_le_bytes());
        } else if let Some(record) = entries.record(index) {
            put_field(&mut bytes, |bytes| bytes.extend_from_slice(&record));
        } else {
            bytes.extend(NONE.to_le_bytes());
        }
        if bytes.len() > MAX_BYTES - (MAX_BYTES >> 4) {
            return Err(format!(
                "one chunk grew to {} MiB before the durable edge `{edge}`; pass smaller items over it",
                MAX_BYTES >> 20
            ));
        }
        if start == 0 {
            // Growing by steps would leave the allocator with several buffers of a chunk's size.
            bytes.reserve((bytes.len() * items.len() * 9 / 8).min(MAX_BYTES >> 6));
        }
        counts[span] += 1;
        ledger.account.held += 1;
    }
    if ledger.account.held == 0 {
        return Ok(None);
    }
    let spans = input
        .spans()
        .iter()
        .zip(counts)
        .filter(|&(_, count)| count > 0);
    let head = |(span, count): (&Span, usize)| {
        let header = ByteBuf::from(span.entries.header());
        (SplitName::clone(&span.split), header, count)
    };
    let mut heads = Vec::new();
    put_field(&mut heads, |bytes| {
        rmp_serde::encode::write(bytes, &Vec::from_iter(spans.map(head)))
            .expect("it is plain data");
    });
    drop(items);
    bytes.splice(..0, heads);
    let compressed = lz4_flex::block::compress_prepend_size(&bytes);
    drop(bytes);
    Ok(Some(seal([&[FORMAT], &*compressed].concat())))
}

/// A stored item that no longer fits its type is a fault of the program, not of the data. So it
/// stops the run, unless it was a reject already.
fn unpack<T>(edge: &str, mut ledger: Ledger) -> Result<Chunk, String>
where
    T: Serialize + DeserializeOwned + Send + 'static,
{
    ledger.show_item = |bytes| {
        let json = guarded(|| {
            Ok(decode::<T>(bytes)
                .ok()
                .and_then(|item| serde_json::to_string(&item).ok()))
        });
        json.ok()
            .flatten()
            .unwrap_or_else(|| bytes.escape_ascii().to_string())
    };
    let mut unfit = None;
    let chunk = Chunk::begin(ledger, |span, index| {
        decode::<T>(span.entries.item(index).unwrap_or_default()).map_err(|error| {
            let problem = format!("no longer fits its type ({error})");
            format!("it {}", unfit.insert(problem))
        })
    });
    match unfit {
        Some(problem) if !chunk.ledger.is_retry() => Err(format!(
            "a chunk on the durable edge `{edge}` {problem}; restore the type, or give new fields a default"
        )),
        _ => Ok(chunk),
    }
}

/// A payload, inflated.
struct Stored {
    bytes: Vec<u8>,
    items: Vec<Item>,
}

/// One item's numbers, and the places of its fields.
struct Item {
    line: u64,
    ordinal: u64,
    item: Range<usize>,
    path: Range<usize>,
    record: Option<Range<usize>>,
}

/// The items of one span.
struct StoredSpan {
    stored: Arc<Stored>,
    header: ByteBuf,
    items: Range<usize>,
}

/// Reads numbers and fields off some bytes.
struct Cursor<'a>(&'a [u8], usize);

impl Cursor<'_> {
    fn number<const N: usize>(&mut self) -> Option<[u8; N]> {
        let number = *self.0.get(self.1..)?.first_chunk()?;
        self.1 += N;
        Some(number)
    }

    fn take(&mut self, length: u32) -> Option<Range<usize>> {
        let place = self.1..self.1.checked_add(length as usize)?;
        self.1 = place.end;
        (place.end <= self.0.len()).then_some(place)
    }

    fn field(&mut self) -> Option<Range<usize>> {
        let length = u32::from_le_bytes(self.number()?);
        self.take(length)
    }

    fn has_more(&self) -> bool {
        self.1 < self.0.len()
    }
}

/// Refuses a size that could not be true. LZ4 makes at most 255 bytes of one.
fn inflate(block: &[u8]) -> Option<Vec<u8>> {
    let (size, rest) = block.split_first_chunk()?;
    let size = u32::from_le_bytes(*size) as usize;
    let is_possible = size <= MAX_BYTES.min(block.len().saturating_mul(255));
    lz4_flex::block::decompress(rest, is_possible.then_some(size)?).ok()
}

/// Reads a payload that has been unsealed, unless it is corrupt or of a newer format.
pub(super) fn unpack_spans(payload: &[u8]) -> Option<Vec<Span>> {
    let (&format, block) = payload
        .split_first()
        .filter(|(format, _)| [1, FORMAT].contains(format))?;
    let bytes = inflate(block)?;
    let (mut cursor, mut items, mut record) = (Cursor(&bytes, 0), Vec::new(), None);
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
            let id = str::from_utf8(head).ok()?.to_owned();
            let split = SplitName {
                file: Some(id.clone()).filter(|file| !file.is_empty()),
                id,
                ..SplitName::default()
            };
            vec![(split, ByteBuf::new(), items.len())]
        }
    };
    let stored = Arc::new(Stored { bytes, items });
    let (mut spans, mut end) = (Vec::new(), 0_usize);
    for (split, header, count) in heads {
        let items = end..end.checked_add(count)?;
        end = items.end;
        let stored = stored.clone();
        spans.push(Span {
            split: Arc::new(split),
            entries: Box::new(StoredSpan {
                stored,
                header,
                items,
            }),
        });
    }
    (end == stored.items.len()).then_some(spans)
}

impl StoredSpan {
    fn at(&self, index: usize) -> &Item {
        &self.stored.items[self.items.start + index]
    }
}

impl Entries for StoredSpan {
    fn count(&self) -> usize {
        self.items.len()
    }

    fn line(&self, index: usize) -> u64 {
        self.at(index).line
    }

    fn record(&self, index: usize) -> Option<Cow<'_, [u8]>> {
        Some(Cow::Borrowed(
            &self.stored.bytes[self.at(index).record.clone()?],
        ))
    }

    fn header(&self) -> &[u8] {
        &self.header
    }

    fn item(&self, index: usize) -> Option<&[u8]> {
        Some(&self.stored.bytes[self.at(index).item.clone()])
    }

    fn ordinal(&self, index: usize) -> u64 {
        self.at(index).ordinal
    }

    fn earlier_path(&self, index: usize) -> &[u8] {
        &self.stored.bytes[self.at(index).path.clone()]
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
