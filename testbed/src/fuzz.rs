//! A seeded mutation fuzzer that runs as an ordinary test.
//!
//! `BRAIDWAY_FUZZ_CASES` sets how many inputs each target gets, and `BRAIDWAY_FUZZ_SEED` which.

use std::panic::{AssertUnwindSafe, catch_unwind};

use fastrand::Rng;

/// Lengths that lie, numbers at their limits, and the punctuation of our formats.
const TOKENS: &[&[u8]] = &[
    b"\xff\xff\xff\xff",
    b"\xff\xff\xff\x1f",
    b"\0\0\0\0",
    b"\xc6\xff\xff\xff\xff",
    b"\xdd\xff\xff\xff\xff",
    b"18446744073709551615",
    b"9223372036854775807",
    b"-9223372036854775808",
    b"1e999",
    b"255",
    b"0",
    b"9",
    b"-",
    b"/",
    b"*",
    b",",
    b".",
    b" ",
    b"\"",
    b"\\",
    b"\\ud800",
    b"\\u0000",
    b"[",
    b"{",
    b"null",
    "é".as_bytes(),
    "İ".as_bytes(),
];

fn setting(name: &str, default: u64) -> u64 {
    let parse = |text: String| {
        text.parse()
            .unwrap_or_else(|_| panic!("{name} must be a number"))
    };
    std::env::var(name).map_or(default, parse)
}

/// The `valid` inputs, and then mutants of them. A target that is `cost` times as slow as a plain
/// parser gets that many times fewer.
pub fn inputs(valid: &[impl AsRef<[u8]>], cost: u64) -> Vec<Vec<u8>> {
    let mut rng = Rng::with_seed(setting("BRAIDWAY_FUZZ_SEED", 1));
    let mut inputs = Vec::from_iter(valid.iter().map(|input| input.as_ref().to_vec()));
    for _ in 0..setting("BRAIDWAY_FUZZ_CASES", 5000) / cost {
        let mut input = inputs[rng.usize(..valid.len())].clone();
        (0..rng.usize(1..=3)).for_each(|_| mutate(&mut input, &mut rng));
        inputs.push(input);
    }
    inputs
}

fn mutate(input: &mut Vec<u8>, rng: &mut Rng) {
    let start = rng.usize(..=input.len());
    let end = input.len().min(start + rng.usize(1..=8));
    let token = TOKENS[rng.usize(..TOKENS.len())];
    let (span, new) = match rng.u8(..8) {
        0 | 1 if start < end => return input[start] ^= 1 << rng.u8(..8),
        2 if start < end => return input[start] = rng.u8(..),
        3 => (start..input.len(), Vec::new()),
        4 => (start..end, Vec::new()),
        5 => (start..start, input[start..end].repeat(rng.usize(1..40))),
        6 => (start..input.len().min(start + token.len()), token.to_vec()),
        _ => (start..start, token.to_vec()),
    };
    input.splice(span, new);
}

/// Gives `check` each of the [`inputs`], and names the one on which it panics.
pub fn bytes(valid: &[impl AsRef<[u8]>], mut check: impl FnMut(&[u8])) {
    for input in inputs(valid, 1) {
        let checked = catch_unwind(AssertUnwindSafe(|| check(&input)));
        assert!(checked.is_ok(), "on b\"{}\"", input.escape_ascii());
    }
}

/// Like [`bytes`], for a parser of text.
pub fn texts(valid: &[impl AsRef<[u8]>], mut check: impl FnMut(&str)) {
    bytes(valid, |input| check(&String::from_utf8_lossy(input)));
}
