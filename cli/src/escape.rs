//! Users' text made safe for a terminal: control characters, and those that reorder text, as escapes.

use std::borrow::Cow;

/// The same JSON on one line, with its own escapes for what [`visible`] would change.
pub(crate) fn visible_json(json: &str) -> Cow<'_, str> {
    escape(json, |character| match character {
        // Only between tokens, since in a string they are escaped already.
        '\t' | '\n' | '\r' => " ".to_owned(),
        _ => (character.encode_utf16(&mut [0; 2]).iter())
            .map(|unit| format!("\\u{unit:04x}"))
            .collect(),
    })
}

/// `text` on one line, with `\n`, `\u{1b}` and the like for characters that act and are not seen.
pub(crate) fn visible(text: &str) -> Cow<'_, str> {
    escape(text, |character| character.escape_default().to_string())
}

/// Text of several lines, each [`visible`] and set in, so that none can pass for one of ours.
pub(crate) fn indented(text: &str) -> String {
    let line = |line: &str| format!("    {}\n", visible(&line.replace('\t', "    ")));
    text.lines().map(line).collect()
}

/// The start of [`visible`] text, with `…` if it had more than `most` characters.
pub(crate) fn abridged(text: &str, most: usize) -> String {
    match text.char_indices().nth(most) {
        Some((end, _)) => format!("{}…", visible(&text[..end])),
        None => visible(text).into_owned(),
    }
}

fn escape(text: &str, spell: impl Fn(char) -> String) -> Cow<'_, str> {
    if !text.contains(is_hidden) {
        return text.into();
    }
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        match is_hidden(character) {
            true => escaped += &spell(character),
            false => escaped.push(character),
        }
    }
    escaped.into()
}

/// Controls, marks of direction, line separators and blanks of no width. Joiners are part of
/// ordinary writing.
fn is_hidden(character: char) -> bool {
    character.is_control()
        || matches!(
            character,
            '\u{61c}' | '\u{200b}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}'
                | '\u{2060}'..='\u{206f}' | '\u{feff}'
        )
}
