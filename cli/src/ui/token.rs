//! The dashboard's token.

use std::fmt;

use axum::http::{HeaderMap, header};
use subtle::ConstantTimeEq;

/// A secret that lets its bearer in. It is shown in no page or message.
#[derive(Clone)]
pub(super) struct Token(String);

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Token(..)")
    }
}

impl From<String> for Token {
    /// Unchecked, since the argument parser would quote a value that it refused.
    fn from(secret: String) -> Self {
        Self(secret)
    }
}

impl Token {
    pub(super) const RULE: &str = "16 to 512 letters, digits and `-._~+/=`";

    /// Whether it keeps [`Self::RULE`], and so is fit for a header and a cookie as it is.
    pub(super) fn is_sound(&self) -> bool {
        let plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-._~+/=".contains(&byte);
        (16..=512).contains(&self.0.len()) && self.0.bytes().all(plain)
    }

    /// The value of the cookie that bears it.
    pub(super) fn cookie(&self) -> &str {
        &self.0
    }

    pub(super) fn is(&self, guess: &str) -> bool {
        self.0.as_bytes().ct_eq(guess.as_bytes()).into()
    }

    /// Whether a request bears it, in its `Authorization` header or its cookie.
    pub(super) fn is_in(&self, headers: &HeaderMap, port: u16) -> bool {
        // Another program's cookie on this host need not be ASCII.
        let all = |name| {
            let values = headers.get_all(name).iter();
            values.map(|value| String::from_utf8_lossy(value.as_bytes()))
        };
        let bearer = |line: &str| {
            let (scheme, guess) = line.split_once(' ').unwrap_or_default();
            scheme.eq_ignore_ascii_case("bearer") && self.is(guess.trim())
        };
        let ours = cookie_name(port);
        let cookie = |line: &str| {
            let mut cookies = line.split(';').filter_map(|c| c.trim().split_once('='));
            cookies.any(|(name, guess)| name == ours && self.is(guess))
        };
        all(header::AUTHORIZATION).any(|line| bearer(&line))
            || all(header::COOKIE).any(|line| cookie(&line))
    }
}

/// The ports of a host share their cookies, and two dashboards must not sign each other out.
pub(super) fn cookie_name(port: u16) -> String {
    format!("braidway_{port}")
}
