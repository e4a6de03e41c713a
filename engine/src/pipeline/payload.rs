//! A chunk as a durable edge stores it.
//!
//! One byte names the format. In format 1, the rest is an LZ4 block, preceded by its length when
//! inflated. Inside, the name of the source file comes first, after its length (4 bytes).
//! Then each item is its line and its ordinal (8 bytes each), its length (4 bytes), all
//! little-endian, and then the item as MessagePack with field names, so that a type can gain fields between deploys.
//! The whole is [sealed](super::seal).

use std::marker::PhantomData;
use std::ops::Range;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::chunk::{Chunk, Ledger, Origins, guarded};
use super::origin::Origin;
use super::replay::{self, Retries};
use super::seal::seal;
use super::segment::{Output, Ticket};

const FORMAT: u8 = 1;
const HEADER: usize = 20;

/// The most bytes of one chunk's items, when inflated.
const MAX_BYTES: usize = 512 * 1024 * 1024;

/// Appends `value` as MessagePack with field names.
pub(super) fn encode(value: &impl Serialize, bytes: &mut Vec<u8>) -> Result<(), String> {
    // serde's buffer for `flatten` and `untagged` always claims to be human-readable.
    let serializer = rmp_serde::Serializer::new(bytes).with_struct_map();
    let encoded = value.serialize(&mut serializer.with_human_readable());
    encoded.map_err(|error| error.to_string())
}

pub(super) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, rmp_serde::decode::Error> {
    T::deserialize(&mut rmp_serde::Deserializer::from_read_ref(bytes).with_human_readable())
}

/// Ends a segment at the durable edge `edge`. An item that cannot be serialised is rejected.
pub(super) fn pack<T: Serialize>(edge: &str, chunk: Chunk<T>) {
    let Chunk {
        items,
        origins,
        mut ledger,
    } = chunk;
    ledger.output.enter(edge, items.len());
    let file = ledger.input.file().unwrap_or_default();
    let mut bytes = [&(file.len() as u32).to_le_bytes(), file.as_bytes()].concat();
    for (item, origin) in items.iter().zip(origins) {
        let start = bytes.len();
        bytes.extend(ledger.input.line(origin.index).to_le_bytes());
        bytes.extend(origin.ordinal.to_le_bytes());
        bytes.extend([0; 4]);
        if let Err(reason) = guarded(|| encode(item, &mut bytes)) {
            bytes.truncate(start);
            ledger.reject(edge, origin, &reason);
            continue;
        }
        if bytes.len() > MAX_BYTES {
            return ledger.ticket.refuse(format!(
                "one chunk grew past {MAX_BYTES} bytes before the durable edge `{edge}`; \
                 pass smaller items over it"
            ));
        }
        let length = (bytes.len() - start - HEADER) as u32;
        bytes[start + 16..start + HEADER].copy_from_slice(&length.to_le_bytes());
        ledger.account.held += 1;
    }
    let payload = || seal([&[FORMAT], &*lz4_flex::block::compress_prepend_size(&bytes)].concat());
    let any = ledger.account.held > 0;
    Output::deliver(ledger, |output| output.payload = any.then(payload));
}

/// Begins a segment at the durable edge `edge`, with a payload that has been unsealed.
///
/// A stored item that no longer fits its type is a fault of the program, not of the data. So it
/// stops the run, and is not rejected.
pub(super) fn unpack<T>(edge: &str, payload: &[u8], ticket: Ticket) -> Option<Chunk<T>>
where
    T: Serialize + DeserializeOwned + 'static,
{
    if payload.first() == Some(&replay::FORMAT) {
        let retries = Retries::decode(payload, |_, bytes| {
            let unfit = |error| format!("it no longer fits its type ({error})");
            (decode(bytes).map_err(unfit), content::<T>(bytes))
        });
        match retries {
            Ok(retries) => return Some(retries.into_chunk(edge, ticket)),
            Err(problem) => ticket.refuse(problem),
        }
        return None;
    }
    let unpacked = Stored::<T>::inflate(payload).and_then(|stored| {
        let items: Result<Vec<T>, _> = (0..stored.items.len())
            .map(|i| decode(stored.item(i)))
            .collect();
        let items = items.map_err(|error| {
            format!(
                "no longer fits its type ({error}); restore the type, or give new fields a default"
            )
        });
        Ok((items?, stored))
    });
    match unpacked {
        Ok((items, stored)) => {
            let origins = stored.items.iter().map(|(_, _, origin)| *origin).collect();
            let mut ledger = Ledger::new(stored, ticket);
            ledger.consumed = items.len() as u64;
            ledger.output.pass(edge, items.len());
            Some(Chunk {
                items,
                origins,
                ledger,
            })
        }
        Err(problem) => {
            ticket.refuse(format!("a chunk on the durable edge `{edge}` {problem}"));
            None
        }
    }
}

struct Stored<T> {
    bytes: Vec<u8>,
    file: String,
    /// Each item's line, its place in `bytes`, and its origin.
    items: Vec<(u64, Range<usize>, Origin)>,
    item: PhantomData<fn() -> T>,
}

impl<T: DeserializeOwned> Stored<T> {
    fn inflate(payload: &[u8]) -> Result<Self, String> {
        match payload.split_first() {
            Some((&FORMAT, block)) => Self::split(block).ok_or_else(|| "is corrupt".to_owned()),
            _ => Err("is corrupt, or was written by a newer Braidway".to_owned()),
        }
    }

    fn split(block: &[u8]) -> Option<Self> {
        let size = inflated_size(block)?;
        let bytes = lz4_flex::block::decompress(&block[4..], size).ok()?;
        let (length, rest) = bytes.split_first_chunk()?;
        let file = rest.get(..u32::from_le_bytes(*length) as usize)?;
        let file = str::from_utf8(file).ok()?.to_owned();
        let (mut items, mut start) = (Vec::new(), length.len() + file.len());
        while start < bytes.len() {
            let (line, rest) = bytes[start..].split_first_chunk()?;
            let (ordinal, rest) = rest.split_first_chunk()?;
            let (index, ordinal) = (items.len(), u64::from_le_bytes(*ordinal));
            let length = u32::from_le_bytes(*rest.first_chunk()?) as usize;
            items.push((
                u64::from_le_bytes(*line),
                start + HEADER..start + HEADER + length,
                Origin::new(index, ordinal),
            ));
            start += HEADER + length;
        }
        (start == bytes.len()).then_some(Self {
            bytes,
            file,
            items,
            item: PhantomData,
        })
    }

    fn item(&self, index: usize) -> &[u8] {
        &self.bytes[self.items[index].1.clone()]
    }
}

/// The size that a block claims, if it could be true. LZ4 makes at most 255 bytes of one.
fn inflated_size(block: &[u8]) -> Option<usize> {
    let size = u32::from_le_bytes(*block.first_chunk()?) as usize;
    (size <= MAX_BYTES.min(block.len().saturating_mul(255))).then_some(size)
}

/// A stored item as a reject shows it.
fn content<T: Serialize + DeserializeOwned>(bytes: &[u8]) -> String {
    let json = decode::<T>(bytes)
        .ok()
        .and_then(|item| serde_json::to_string(&item).ok());
    json.unwrap_or_else(|| bytes.escape_ascii().to_string())
}

impl<T: Serialize + DeserializeOwned> Origins for Stored<T> {
    fn file(&self) -> Option<&str> {
        Some(&*self.file).filter(|file| !file.is_empty())
    }

    fn line(&self, origin: usize) -> u64 {
        self.items[origin].0
    }

    fn content(&self, origin: usize) -> String {
        content::<T>(self.item(origin))
    }

    fn stored(&self, origin: usize) -> (u64, Vec<u8>) {
        (self.items[origin].2.ordinal, self.item(origin).to_vec())
    }
}

#[cfg(test)]
mod tests {
    use braidway_testbed::fuzz;
    use serde_json::{Value, json};

    use super::*;

    /// One item of a file, before compression, whose header claims `extra` more bytes than it has.
    fn plain(extra: u32) -> Vec<u8> {
        let mut item = Vec::new();
        encode(&json!({"n": [1, 1, 1, 1, 1, 1], "text": "é"}), &mut item).unwrap();
        let length = (item.len() as u32 + extra).to_le_bytes();
        [&b"\x01\0\0\0f"[..], &[7; 16], &length, &item].concat()
    }

    #[test]
    fn fuzzed_payloads_are_refused_or_readable() {
        let read = |block: &[u8]| {
            assert!(inflated_size(block).is_none_or(|size| size <= 255 * block.len()));
            let stored = Stored::<Value>::split(block)?;
            Some(Vec::from_iter(
                (0..stored.items.len()).map(|i| stored.content(i)),
            ))
        };
        let compress = lz4_flex::block::compress_prepend_size;
        let valid = compress(&plain(0));
        assert_eq!(read(&valid).unwrap(), [r#"{"n":[1,1,1,1,1,1],"text":"é"}"#]);
        fuzz::bytes(&[valid], |block| drop(read(block)));
        fuzz::bytes(&[plain(0)], |bytes| drop(read(&compress(bytes))));
    }

    #[test]
    fn lengths_that_lie_are_refused() {
        assert_eq!(inflated_size(b"\xff\xff\xff\x1f\0"), None);
        // The item and the block agree on one byte that is not there.
        let mut block = lz4_flex::block::compress_prepend_size(&plain(1));
        block[0] += 1;
        assert!(Stored::<Value>::split(&block).is_none());
    }
}
