//! An item as it waits for its key group: its input (1 byte), its time (8), the length of its key (2), the
//! key, and the item as MessagePack. Numbers are little-endian. So a round is planned without decoding any.

use serde::Serialize;

use crate::pipeline::state::{Time, encode_key};

const HEAD: usize = 11;

#[derive(Clone, Copy, Default)]
pub(in crate::pipeline) struct Envelope<'a> {
    pub(super) input: u8,
    pub(super) time: Time,
    pub(super) key: &'a [u8],
    pub(super) item: &'a [u8],
}

impl<'a> Envelope<'a> {
    /// Makes `bytes` all that comes before an item, and gives the key in them.
    #[inline]
    pub(super) fn address(
        bytes: &'a mut Vec<u8>,
        (input, time): (u8, Time),
        key: &impl Serialize,
    ) -> Result<&'a [u8], String> {
        bytes.clear();
        bytes.push(input);
        bytes.extend(time.to_le_bytes());
        bytes.extend([0; 2]);
        encode_key(key, bytes)?;
        let length = (bytes.len() - HEAD) as u16;
        bytes[HEAD - 2..HEAD].copy_from_slice(&length.to_le_bytes());
        Ok(&bytes[HEAD..])
    }

    #[inline]
    pub(super) fn open(bytes: &'a [u8]) -> Option<Self> {
        let (&input, rest) = bytes.split_first()?;
        let (time, rest) = rest.split_first_chunk()?;
        let (length, rest) = rest.split_first_chunk()?;
        let (key, item) = rest.split_at_checked(u16::from_le_bytes(*length).into())?;
        Some(Self {
            input,
            time: Time::from_le_bytes(*time),
            key,
            item,
        })
    }
}
