//! The random part of a scratch name.

use std::fmt;

use crate::random::new_token;

/// What tells one space from the others.
#[derive(Clone, Copy)]
pub(crate) struct Token(pub(crate) i64);

impl Token {
    pub(crate) fn new() -> Self {
        Self(new_token())
    }

    /// Reads only what `Display` writes.
    pub(crate) fn read(text: &str) -> Option<Self> {
        let token = Self(i64::from_str_radix(text, 16).ok()?);
        (token.to_string() == text).then_some(token)
    }
}

impl fmt::Display for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}
