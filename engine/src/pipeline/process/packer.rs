//! Making a [payload](super::payload) of some of a chunk's items.

use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::payload::{MAX_BYTES, NONE, SAME, pack_spans, put_field};
use super::{Accounting, Input, MessagePack, Origin, encode, panic_to_reason};
use crate::round_trip;

/// Items as they are stored.
pub(in crate::pipeline) struct Payload {
    pub(in crate::pipeline) items: u64,
    pub(in crate::pipeline) bytes: Vec<u8>,
}

pub(in crate::pipeline) struct Packer<'a> {
    /// The kind and the name of the part that will hold the items.
    part: (&'a str, &'a str),
    /// About how many there will be.
    expected: usize,
    input: Arc<Input>,
    bytes: Vec<u8>,
    /// The items of each span.
    counts: Vec<usize>,
    /// The entry of the last item.
    last: Option<usize>,
    again: Vec<u8>,
}

impl<'a> Packer<'a> {
    pub(in crate::pipeline) fn new(
        accounting: &Accounting,
        part: (&'a str, &'a str),
        expected: usize,
    ) -> Self {
        Self {
            part,
            expected,
            input: accounting.input.clone(),
            bytes: Vec::new(),
            counts: vec![0; accounting.input.spans().len()],
            last: None,
            again: Vec::new(),
        }
    }

    /// Adds an item, with `prefix` before it, and counts it as held. If it cannot be serialised, this
    /// rejects it and returns `false`. One that would come back as another is a fault of its type, and
    /// stops the run.
    #[inline]
    pub(in crate::pipeline) fn push<T: Serialize + DeserializeOwned>(
        &mut self,
        accounting: &mut Accounting,
        origin: Origin,
        prefix: &[u8],
        item: &T,
    ) -> Result<bool, String> {
        let (bytes, (kind, name)) = (&mut self.bytes, self.part);
        let (start, (span, index)) = (bytes.len(), self.input.locate(origin.index));
        let entries = &self.input.spans()[span].entries;
        bytes.extend(entries.line(index).to_le_bytes());
        bytes.extend(origin.ordinal.to_le_bytes());
        let put = |bytes: &mut Vec<u8>| {
            bytes.extend_from_slice(prefix);
            let start = bytes.len();
            encode(item, bytes)?;
            Ok(round_trip::check::<T, MessagePack>(
                item,
                &bytes[start..],
                &mut self.again,
            ))
        };
        match panic_to_reason(|| put_field(bytes, put)) {
            Ok(Ok(())) => {}
            Ok(Err(unfit)) => return Err(format!("before the {kind} `{name}`, {unfit}")),
            Err(reason) => {
                bytes.truncate(start);
                accounting.reject(name, origin, &reason);
                return Ok(false);
            }
        }
        put_field(bytes, |path| {
            path.extend_from_slice(entries.earlier_path(index));
            accounting.lineage.encode_path(origin.fork, path);
        });
        if self.last.replace(origin.index) == Some(origin.index) {
            bytes.extend(SAME.to_le_bytes());
        } else if let Some(record) = entries.record(index) {
            put_field(bytes, |bytes| bytes.extend_from_slice(&record));
        } else {
            bytes.extend(NONE.to_le_bytes());
        }
        if bytes.len() > MAX_BYTES - (MAX_BYTES >> 4) {
            return Err(format!(
                "one chunk grew to {} MiB before the {kind} `{name}`; pass smaller items to it",
                MAX_BYTES >> 20
            ));
        }
        if start == 0 {
            // Growing by steps would leave the allocator with several buffers of a chunk's size.
            bytes.reserve((bytes.len() * self.expected * 9 / 8).min(MAX_BYTES >> 6));
        }
        self.counts[span] += 1;
        accounting.account.held += 1;
        Ok(true)
    }

    /// The payload, if it has any items.
    pub(in crate::pipeline) fn finish(self) -> Option<Payload> {
        let items = self.counts.iter().sum::<usize>() as u64;
        let spans = self.input.spans().iter().zip(self.counts);
        (items > 0).then(|| Payload {
            items,
            bytes: pack_spans(spans.filter(|&(_, count)| count > 0), self.bytes),
        })
    }
}
