//! Taking a chunk's items onto a durable edge and off it, as a [payload](super::payload).

use braidway_graph::stage::TryMap;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Accounting, Chunk, MessagePack, Packer, Payload, decode, encode, panic_to_reason};
use crate::round_trip::{self, Encoding};

/// Its error is a reason to stop the run.
type Coded<T> = Result<T, String>;

/// How one durable edge stores its items.
#[derive(Clone, Copy)]
pub(in crate::pipeline) struct Codec {
    /// Takes a chunk's items, and gives their payload if there are any.
    pub(in crate::pipeline) pack: fn(&str, &mut Chunk) -> Coded<Option<Payload>>,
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

fn pack<T>(edge: &str, chunk: &mut Chunk) -> Result<Option<Payload>, String>
where
    T: Serialize + DeserializeOwned + 'static,
{
    let (items, origins) = chunk.take::<T>();
    let accounting = &mut chunk.accounting;
    // It is not on the edge until it commits, so its tracker stays.
    accounting
        .entered
        .push((edge.to_owned(), items.len() as u64));
    let mut packer = Packer::new(accounting, ("durable edge", edge), items.len());
    for (item, origin) in items.iter().zip(origins) {
        packer.push(accounting, origin, &[], item)?;
    }
    drop(items);
    Ok(packer.finish())
}

/// A stored item as a reject shows it.
pub(in crate::pipeline) fn show<T: Serialize + DeserializeOwned>(bytes: &[u8]) -> String {
    let json = panic_to_reason(|| {
        Ok(decode::<T>(bytes)
            .ok()
            .and_then(|item| serde_json::to_string(&item).ok()))
    });
    json.ok()
        .flatten()
        .unwrap_or_else(|| bytes.escape_ascii().to_string())
}

/// A stored item that no longer fits its type is a fault of the program, not of the data. So it
/// stops the run, unless it was a reject already.
fn unpack<T>(edge: &str, mut accounting: Accounting) -> Result<Chunk, String>
where
    T: Serialize + DeserializeOwned + Send + 'static,
{
    accounting.show_item = show::<T>;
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
