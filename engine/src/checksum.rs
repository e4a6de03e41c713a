//! A checksum on what a run stores and later acts on: chunks, rejects' retry inputs, positions and
//! cells of state.
//!
//! Most flipped bits leave these readable, and would silently change, lose or repeat items.

use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

/// Appends the XXH3-64 of `bytes`, little-endian.
pub(crate) fn append(bytes: Vec<u8>) -> Vec<u8> {
    append_seeded(0, bytes)
}

/// The bytes before the checksum, unless they have changed since it was appended.
pub(crate) fn verify(stored: &[u8]) -> Option<&[u8]> {
    verify_seeded(0, stored)
}

/// Appends a checksum that verifies only under the same `key`.
pub(crate) fn append_keyed(key: &[u8], bytes: Vec<u8>) -> Vec<u8> {
    append_seeded(xxh3_64(key), bytes)
}

pub(crate) fn verify_keyed<'a>(key: &[u8], stored: &'a [u8]) -> Option<&'a [u8]> {
    verify_seeded(xxh3_64(key), stored)
}

fn append_seeded(seed: u64, mut bytes: Vec<u8>) -> Vec<u8> {
    bytes.reserve_exact(8);
    bytes.extend(xxh3_64_with_seed(&bytes, seed).to_le_bytes());
    bytes
}

fn verify_seeded(seed: u64, stored: &[u8]) -> Option<&[u8]> {
    let (bytes, checksum) = stored.split_last_chunk()?;
    (xxh3_64_with_seed(bytes, seed).to_le_bytes() == *checksum).then_some(bytes)
}

/// Appends a space and the XXH3-64 of `text`, in hexadecimal.
pub(crate) fn append_text(text: &str) -> String {
    format!("{text} {:016x}", xxh3_64(text.as_bytes()))
}

pub(crate) fn verify_text(stored: &str) -> Option<&str> {
    let (text, _) = stored.rsplit_once(' ')?;
    (append_text(text) == stored).then_some(text)
}

#[cfg(test)]
mod tests {
    use braidway_testbed::fuzz;

    use super::*;

    #[test]
    fn fuzzed_checksums_verify_only_if_nothing_changed() {
        let text = r#"{"file":"a b.csv","index":0,"offset":4096,"line":17}"#;
        let (bytes, position) = (append(text.into()), append_text(text));
        fuzz::bytes(&[&bytes], |input| {
            assert_eq!(verify(input), (input == bytes).then_some(text.as_bytes()));
        });
        fuzz::texts(&[&position], |input| {
            assert_eq!(verify_text(input), (input == position).then_some(text));
        });
    }
}
