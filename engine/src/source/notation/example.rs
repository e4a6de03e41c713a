//! Values as messages quote them.

use std::fmt;

/// Quotes `text` for a one-line message, cutting it short if it is long.
pub(in crate::source) fn excerpt(text: &str) -> String {
    let shown = &text[..text.floor_char_boundary(60)];
    let mut quoted = String::from('`');
    for character in shown.chars() {
        if character.is_control() {
            quoted.extend(character.escape_debug());
        } else {
            quoted.push(character);
        }
    }
    quoted + if shown == text { "`" } else { "…`" }
}

/// A value, and where it is.
#[derive(Clone, Debug)]
pub(in crate::source) struct Example {
    pub(in crate::source) line: u64,
    text: String,
}

impl Example {
    pub(in crate::source) fn new(text: &str, line: u64) -> Self {
        let text = text.to_owned();
        Self { line, text }
    }
}

impl fmt::Display for Example {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} on line {}", excerpt(&self.text), self.line)
    }
}
