//! Taking a chunk's items onto a durable edge and off it, as a [payload](super::payload).

use braidway_graph::stage::TryMap;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::payload::{MAX_BYTES, NONE, SAME, pack_spans, put_field};
use super::{Accounting, Chunk, MessagePack, decode, encode, panic_to_reason};
use crate::round_trip::{self, Encoding};

/// Its error is a reason to stop the run.
type Coded<T> = Result<T, String>;

/// How one durable edge stores its items.
#[derive(Clone, Copy)]
pub(in crate::pipeline) struct Codec {
    /// Takes a chunk's items, and gives their payload if there are any.
    pub(in crate::pipeline) pack: fn(&str, &mut Chunk) -> Coded<Option<Vec<u8>>>,
    /// Makes items of an input that has crossed the edge.
    pub(in crate::pipeline) unpack: fn(&str, Accounting) -> Coded<Chunk>,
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

/// An item that cannot be serialised is rejected. One that would come off the edge as another is a fault
/// of its type, and stops the run.
fn pack<T>(edge: &str, chunk: &mut Chunk) -> Result<Option<Vec<u8>>, String>
where
    T: Serialize + DeserializeOwned + 'static,
{
    let (items, origins) = chunk.take::<T>();
    let (accounting, mut last) = (&mut chunk.accounting, None);
    // It is not on the edge until it commits, so its tracker stays.
    accounting
        .entered
        .push((edge.to_owned(), items.len() as u64));
    let input = accounting.input.clone();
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
        match panic_to_reason(|| put_field(&mut bytes, put)) {
            Ok(Ok(())) => {}
            Ok(Err(unfit)) => return Err(format!("before the durable edge `{edge}`, {unfit}")),
            Err(reason) => {
                bytes.truncate(start);
                accounting.reject(edge, origin, &reason);
                continue;
            }
        }
        put_field(&mut bytes, |path| {
            path.extend_from_slice(entries.earlier_path(index));
            accounting.lineage.encode_path(origin.fork, path);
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
        accounting.account.held += 1;
    }
    if accounting.account.held == 0 {
        return Ok(None);
    }
    let spans = input
        .spans()
        .iter()
        .zip(counts)
        .filter(|&(_, count)| count > 0);
    drop(items);
    Ok(Some(pack_spans(spans, bytes)))
}

/// A stored item that no longer fits its type is a fault of the program, not of the data. So it
/// stops the run, unless it was a reject already.
fn unpack<T>(edge: &str, mut accounting: Accounting) -> Result<Chunk, String>
where
    T: Serialize + DeserializeOwned + Send + 'static,
{
    accounting.show_item = |bytes| {
        let json = panic_to_reason(|| {
            Ok(decode::<T>(bytes)
                .ok()
                .and_then(|item| serde_json::to_string(&item).ok()))
        });
        json.ok()
            .flatten()
            .unwrap_or_else(|| bytes.escape_ascii().to_string())
    };
    let mut unfit = None;
    let chunk = Chunk::begin(accounting, |span, index| {
        decode::<T>(span.entries.item(index).unwrap_or_default()).map_err(|error| {
            let problem = format!("no longer fits its type ({error})");
            format!("it {}", unfit.insert(problem))
        })
    });
    match unfit {
        Some(problem) if !chunk.accounting.is_retry() => Err(format!(
            "a chunk on the durable edge `{edge}` {problem}; restore the type, or give new fields a default"
        )),
        _ => Ok(chunk),
    }
}
