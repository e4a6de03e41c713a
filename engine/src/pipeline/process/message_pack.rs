//! A user's value as a durable edge or an aggregation stores it.

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::round_trip::Encoding;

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
