//! A checksum on what a run stores and later acts on: chunks, rejects' replays, positions and
//! aggregations' states.
//!
//! Most flipped bits leave these readable, and would silently change, lose or repeat items.

use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

/// Appends the XXH3-64 of `bytes`, little-endian.
pub(crate) fn seal(bytes: Vec<u8>) -> Vec<u8> {
    seal_seeded(0, bytes)
}

/// What was sealed, unless it has changed since.
pub(crate) fn unseal(sealed: &[u8]) -> Option<&[u8]> {
    unseal_seeded(0, sealed)
}

/// Seals `bytes` so that they open only under the same `key`.
pub(crate) fn seal_under(key: &str, bytes: Vec<u8>) -> Vec<u8> {
    seal_seeded(xxh3_64(key.as_bytes()), bytes)
}

pub(crate) fn unseal_under<'a>(key: &str, sealed: &'a [u8]) -> Option<&'a [u8]> {
    unseal_seeded(xxh3_64(key.as_bytes()), sealed)
}

fn seal_seeded(seed: u64, mut bytes: Vec<u8>) -> Vec<u8> {
    bytes.reserve_exact(8);
    bytes.extend(xxh3_64_with_seed(&bytes, seed).to_le_bytes());
    bytes
}

fn unseal_seeded(seed: u64, sealed: &[u8]) -> Option<&[u8]> {
    let (bytes, checksum) = sealed.split_last_chunk()?;
    (xxh3_64_with_seed(bytes, seed).to_le_bytes() == *checksum).then_some(bytes)
}

/// Appends a space and the XXH3-64 of `text`, in hexadecimal.
pub(crate) fn seal_text(text: &str) -> String {
    format!("{text} {:016x}", xxh3_64(text.as_bytes()))
}

pub(crate) fn unseal_text(sealed: &str) -> Option<&str> {
    let (text, _) = sealed.rsplit_once(' ')?;
    (seal_text(text) == sealed).then_some(text)
}

#[cfg(test)]
mod tests {
    use braidway_testbed::fuzz;

    use super::*;

    #[test]
    fn fuzzed_seals_open_only_if_nothing_changed() {
        let text = r#"{"file":"a b.csv","index":0,"offset":4096,"line":17}"#;
        let (bytes, position) = (seal(text.into()), seal_text(text));
        fuzz::bytes(&[&bytes], |input| {
            assert_eq!(unseal(input), (input == bytes).then_some(text.as_bytes()));
        });
        fuzz::texts(&[&position], |input| {
            assert_eq!(unseal_text(input), (input == position).then_some(text));
        });
    }
}
