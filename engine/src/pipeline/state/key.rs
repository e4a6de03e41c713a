//! A key as it is stored: its JSON, respelt so that the bytes of keys are in the keys' order.
//!
//! A string is its own bytes between a quote and a 0, with 255 after each 0 of its own. An integer is a
//! byte for its sign and length, and then its lowest bytes, the highest of them first.

use std::io::{self, Write};

use braidway_store::KEY_GROUPS;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::ser::{CharEscape, Formatter};
use xxhash_rust::xxh3::xxh3_64;

/// PostgreSQL cannot index much more than twice this.
pub(in crate::pipeline) const MAX_KEY: usize = 1024;

/// The byte that begins an integer is one of these, plus its length or less it.
const POSITIVE: u8 = 0xa0;
const NEGATIVE: u8 = 0x9f;

/// The group of a stored key. It is the same in every release, and on every platform.
#[inline]
pub(in crate::pipeline) fn group_of(key: &[u8]) -> u8 {
    (xxh3_64(key) % u64::from(KEY_GROUPS)) as u8
}

/// Appends `key`, or says why an item with it is rejected.
#[inline]
pub(in crate::pipeline) fn encode_key(
    key: &(impl Serialize + ?Sized),
    bytes: &mut Vec<u8>,
) -> Result<(), String> {
    let start = bytes.len();
    let mut serializer = serde_json::Serializer::with_formatter(&mut *bytes, Ordered::default());
    (key.serialize(&mut serializer)).map_err(|error| format!("its key is not JSON: {error}"))?;
    if bytes.len() - start > MAX_KEY {
        return Err(format!("its key is over {MAX_KEY} bytes; use a hash of it"));
    }
    Ok(())
}

/// The key that is stored as these bytes, and as no others.
pub(in crate::pipeline) fn decode_key<K: Serialize + DeserializeOwned>(
    bytes: &[u8],
) -> Result<K, String> {
    let json = key_json(bytes).ok_or("it is damaged")?;
    let key = serde_json::from_str(&json).map_err(|error| error.to_string())?;
    let mut again = Vec::with_capacity(bytes.len());
    encode_key(&key, &mut again)?;
    match again == bytes {
        true => Ok(key),
        false => Err("it reads back as another".to_owned()),
    }
}

/// The JSON of a stored key, unless it is damaged.
pub(in crate::pipeline) fn key_json(mut bytes: &[u8]) -> Option<String> {
    let mut json = Vec::with_capacity(2 * bytes.len() + 2);
    while let Some(&byte) = bytes.split_off_first() {
        match byte {
            b'"' => {
                let mut text = Vec::new();
                loop {
                    text.extend(bytes.split_off(..=memchr::memchr(0, bytes)?)?);
                    match bytes.strip_prefix(&[0xff]) {
                        Some(rest) => bytes = rest,
                        None => break,
                    }
                }
                let text = str::from_utf8(&text[..text.len() - 1]).ok()?;
                serde_json::to_writer(&mut json, text).ok()?;
            }
            POSITIVE.. => {
                let number = integer(bytes.split_off(..usize::from(byte - POSITIVE))?, 0);
                serde_json::to_writer(&mut json, &number).ok()?;
            }
            0x80.. => {
                let number = integer(bytes.split_off(..usize::from(NEGATIVE - byte))?, u128::MAX);
                serde_json::to_writer(&mut json, &(number as i128)).ok()?;
            }
            _ => json.push(byte),
        }
    }
    String::from_utf8(json).ok()
}

fn integer(lowest: &[u8], rest: u128) -> u128 {
    (lowest.iter()).fold(rest, |number, &byte| number << 8 | u128::from(byte))
}

#[derive(Default)]
struct Ordered {
    /// A number that is the key of a map is written as a string.
    is_in_string: bool,
}

impl Ordered {
    #[inline]
    fn integer<W: Write + ?Sized>(out: &mut W, bits: u128, is_negative: bool) -> io::Result<()> {
        let significant = if is_negative { !bits } else { bits };
        let length = 16 - (significant.leading_zeros() / 8) as u8;
        out.write_all(&[match is_negative {
            true => NEGATIVE - length,
            false => POSITIVE + length,
        }])?;
        out.write_all(&bits.to_be_bytes()[usize::from(16 - length)..])
    }
}

macro_rules! integers {
    ($($method:ident $type:ty),+) => {$(
        #[inline]
        fn $method<W: Write + ?Sized>(&mut self, out: &mut W, value: $type) -> io::Result<()> {
            match self.is_in_string {
                true => write!(out, "{value}"),
                false => Self::integer(out, value as u128, value < <$type>::default()),
            }
        }
    )+};
}

impl Formatter for Ordered {
    integers!(write_i8 i8, write_i16 i16, write_i32 i32, write_i64 i64, write_i128 i128);
    integers!(write_u8 u8, write_u16 u16, write_u32 u32, write_u64 u64, write_u128 u128);

    #[inline]
    fn begin_string<W: Write + ?Sized>(&mut self, out: &mut W) -> io::Result<()> {
        self.is_in_string = true;
        out.write_all(b"\"")
    }

    #[inline]
    fn end_string<W: Write + ?Sized>(&mut self, out: &mut W) -> io::Result<()> {
        self.is_in_string = false;
        out.write_all(&[0])
    }

    fn write_char_escape<W: Write + ?Sized>(
        &mut self,
        out: &mut W,
        escape: CharEscape,
    ) -> io::Result<()> {
        out.write_all(&[match escape {
            CharEscape::AsciiControl(0) => return out.write_all(&[0, 0xff]),
            CharEscape::AsciiControl(byte) => byte,
            CharEscape::Quote => b'"',
            CharEscape::ReverseSolidus => b'\\',
            CharEscape::Solidus => b'/',
            CharEscape::Backspace => 8,
            CharEscape::FormFeed => 12,
            CharEscape::LineFeed => b'\n',
            CharEscape::CarriageReturn => b'\r',
            CharEscape::Tab => b'\t',
        }])
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use braidway_testbed::fuzz;

    use super::*;

    fn stored(key: &impl Serialize) -> Vec<u8> {
        let mut bytes = Vec::new();
        encode_key(key, &mut bytes).unwrap();
        bytes
    }

    #[test]
    fn keys_keep_their_order_and_read_back() {
        let mut random = fastrand::Rng::with_seed(7);
        let mut key = || {
            let letters = ['\0', '\n', ' ', '"', ',', '\\', 'a', 'é'];
            let text = (0..random.usize(..3)).map(|_| random.choice(letters).unwrap());
            let text = String::from_iter(text);
            (text, random.i128(..) >> random.u32(..128), random.bool())
        };
        for _ in 0..5000 {
            let (a, b) = (key(), key());
            assert_eq!(stored(&a).cmp(&stored(&b)), a.cmp(&b), "{a:?} {b:?}");
            assert_eq!(key_json(&stored(&a)), serde_json::to_string(&a).ok());
            assert_eq!(decode_key(&stored(&a)), Ok(a));
        }
        let others = (u128::MAX, None::<u8>, -1.5, BTreeMap::from([(-3, 4)]));
        assert_eq!(decode_key(&stored(&others)), Ok(others));
    }

    #[test]
    fn a_key_and_its_group_never_change() {
        let key = stored(&("JFK", 300, -2));
        assert_eq!(key, b"[\"JFK\0,\xa2\x01\x2c,\x9e\xfe]");
        // XXH3-64 of no bytes is published as 0x2d06800538d394c2.
        assert_eq!(group_of(b""), 2);
        fuzz::bytes(&[key], |key| drop(key_json(key)));
    }
}
