//! A cell's name and its value.
//!
//! A name is the byte of its kind, its time unless it is a key's state, and the key. The time is 8 bytes
//! that sort as it does. A value is MessagePack, and then a checksum that is seeded by all of the name
//! but its first byte.

use braidway_store::{CellBytes, CellKind};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::checksum;
use crate::pipeline::process::{MessagePack, decode, encode, panic_to_reason};
use crate::round_trip;

/// The most bytes of one cell's value.
const MAX_VALUE: usize = 16 << 20;

/// Nanoseconds since a stage's epoch, or a length of time.
pub(in crate::pipeline) type Time = i64;

/// A type that the database can keep.
pub(in crate::pipeline) trait Stored: Serialize + DeserializeOwned {}

impl<T: Serialize + DeserializeOwned> Stored for T {}

/// Says why a cell's key and its value, without the checksum, do not fit a stage's types.
pub(in crate::pipeline) type Fit = fn(Slot, &[u8], &[u8]) -> Result<(), String>;

/// Says why a value is no `V`.
pub(in crate::pipeline) fn fit<V: Stored>(value: &[u8]) -> Result<V, String> {
    panic_to_reason(|| decode(value).map_err(|error| error.to_string()))
}

/// One of a key's cells.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::pipeline) enum Slot {
    /// It goes, unseen, once the watermark has reached this time.
    Kept(Time),
    State,
    /// It fires once the watermark has reached this time, or the input has ended.
    Timer(Time),
}

impl Slot {
    pub(in crate::pipeline) fn kind(self) -> CellKind {
        match self {
            Self::Kept(_) => CellKind::Kept,
            Self::State => CellKind::State,
            Self::Timer(_) => CellKind::Timer,
        }
    }

    pub(in crate::pipeline) fn time(self) -> Option<Time> {
        match self {
            Self::Kept(time) | Self::Timer(time) => Some(time),
            Self::State => None,
        }
    }

    /// The name of this cell of a key. With no key, it comes before every key's.
    #[inline]
    pub(in crate::pipeline) fn name(self, key: &[u8]) -> CellBytes {
        let mut name = CellBytes::new();
        name.push(self.kind() as u8);
        if let Some(time) = self.time() {
            name.extend_from_slice(&(time ^ Time::MIN).to_be_bytes());
        }
        name.extend_from_slice(key);
        name
    }

    /// The slot and the key that a name stands for, unless it is damaged.
    #[inline]
    pub(in crate::pipeline) fn parse(name: &[u8]) -> Option<(Self, &[u8])> {
        let (&kind, rest) = name.split_first()?;
        let slot = match CellKind::ALL.into_iter().find(|&it| it as u8 == kind)? {
            CellKind::State => return Some((Self::State, rest)),
            CellKind::Kept => Self::Kept,
            CellKind::Timer => Self::Timer,
        };
        let (time, key) = rest.split_first_chunk()?;
        Some((slot(Time::from_be_bytes(*time) ^ Time::MIN), key))
    }
}

/// A value as the cell with this name stores it. The outer error says why that type cannot be stored, and
/// the inner one why this value cannot.
pub(super) fn seal<V: Stored>(name: &[u8], value: &V) -> Result<Result<CellBytes, String>, String> {
    let sealed = panic_to_reason(|| {
        let mut bytes = Vec::with_capacity(128);
        encode(value, &mut bytes)?;
        if bytes.len() > MAX_VALUE {
            return Err(format!("it takes its key's state past {MAX_VALUE} bytes"));
        }
        let mut again = Vec::with_capacity(bytes.len());
        let checked = round_trip::check::<V, MessagePack>(value, &bytes, &mut again);
        Ok(checked.map(|()| CellBytes::from_slice(&checksum::append_keyed(&name[1..], bytes))))
    });
    match sealed {
        Ok(checked) => checked.map(Ok),
        Err(reason) => Ok(Err(reason)),
    }
}

/// The MessagePack of the cell with this name, unless either is damaged.
#[inline]
pub(in crate::pipeline) fn unseal<'a>(name: &[u8], stored: &'a [u8]) -> Option<&'a [u8]> {
    checksum::verify_keyed(name.get(1..)?, stored)
}
