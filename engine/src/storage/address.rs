//! Telling an address from a path, and keeping credentials out of it.

use std::path::Path;

/// What stands for all that follows the scheme of an address that had credentials.
const HIDDEN: &str = "***";

/// How the names of a query's secret parameters end.
const SECRETS: [&str; 6] = [
    "signature",
    "credential",
    "secret",
    "token",
    "password",
    "access_key",
];

/// The text of a path that begins with a scheme. One letter is a drive.
pub(super) fn as_address(path: &Path) -> Option<&str> {
    let text = path.to_str()?;
    let (scheme, _) = text.split_once("://")?;
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || matches!(c, '+' | '-');
    (scheme.len() > 1 && scheme.chars().all(is_allowed)).then_some(text)
}

/// The scheme and bucket of an address, and its key.
pub(super) fn split(address: &str) -> (&str, &str) {
    let bucket = address.find("://").map_or(0, |at| at + 3);
    match address[bucket..].find('/') {
        Some(at) => (&address[..bucket + at], &address[bucket + at + 1..]),
        None => (address, ""),
    }
}

/// What to keep in place of an address that has credentials.
pub(super) fn redacted(address: &str) -> Option<String> {
    let (scheme, rest) = address.split_once("://")?;
    let host = rest.split('/').next().unwrap_or_default();
    // A password may hold a slash.
    let has_user = host.contains('@') || (host.contains(':') && rest.contains('@'));
    let query = rest.split_once('?').map_or("", |(_, query)| query);
    let mut names = query.split(['&', '?']).filter_map(|it| it.split_once('='));
    let has_secret = names.any(|(name, _)| {
        let name = name.to_ascii_lowercase();
        name == "sig" || (!name.contains('/') && SECRETS.iter().any(|end| name.ends_with(end)))
    });
    (has_user || has_secret).then(|| format!("{scheme}://{HIDDEN}"))
}

pub(super) fn is_redacted(address: &str) -> bool {
    let bucket = split(address).0.split_once("://");
    bucket.is_some_and(|(_, bucket)| bucket == HIDDEN)
}
