//! Text about a failure must always be storable, or one bad message would fail a whole batch.

use std::error::Error;

/// The most bytes kept of an error message, a trace or the reason for a reject.
const LIMIT: usize = 16 * 1024;

/// `text` with each NUL, which PostgreSQL refuses, written as `\0`.
pub(crate) fn escape(text: &str) -> String {
    text.replace('\0', "\\0")
}

/// `text` escaped, and cut to [`LIMIT`] with a note of how much was left out.
pub(crate) fn abridge(text: &str) -> String {
    let (kept, cut) = text.split_at(text.floor_char_boundary(LIMIT));
    match cut.len() {
        0 => escape(kept),
        cut => format!("{} [{cut} more bytes]", escape(kept)),
    }
}

/// The messages of `error` and its causes, on one line. A cause that the text so far already
/// quotes is not repeated.
pub fn explain(error: &dyn Error) -> String {
    let mut text = error.to_string();
    for cause in std::iter::successors(error.source(), |&cause| cause.source()) {
        let cause = cause.to_string();
        if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    text
}
