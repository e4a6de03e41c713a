//! Times, and users' text of any size, made fit for a page.

use std::fmt;

use askama::Template;
use askama::filters::HtmlSafe;
use jiff::Timestamp;

use crate::human;

/// A `<time>` that reads `3m 5s ago`, and gives the moment when pointed at.
pub(super) struct When(Timestamp);

pub(super) fn when(time: impl std::borrow::Borrow<Timestamp>) -> When {
    When(*time.borrow())
}

impl fmt::Display for When {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (time, title) = (self.0, human::time(self.0));
        let age = human::age(time, Timestamp::now());
        write!(
            f,
            r#"<time datetime="{time:.0}" title="{title}">{age}</time>"#
        )
    }
}

impl HtmlSafe for When {}

/// The start of the first line of `text`, for a cell of a table.
pub(super) fn brief(text: &str) -> String {
    let start = &text[..text.floor_char_boundary(200)];
    match start.lines().next().unwrap_or_default() {
        line if line.len() == text.len() => line.to_owned(),
        line => format!("{line}…"),
    }
}

/// `message` with a capital and a full stop, as the library's messages have neither.
pub(super) fn sentence(message: &str) -> String {
    let mut sentence = message.to_owned();
    if let Some(first) = sentence.get_mut(..1) {
        first.make_ascii_uppercase();
    }
    sentence + if message.ends_with('.') { "" } else { "." }
}

/// A `<pre>` with at most so many bytes of a text, and a note if there was more.
#[derive(Template)]
#[template(path = "excerpt.html")]
pub(super) struct Excerpt {
    text: String,
    /// The end that was kept and the size of the whole, if it was cut.
    cut: Option<(&'static str, String)>,
}

impl HtmlSafe for Excerpt {}

impl Excerpt {
    pub(super) fn start(text: &str, limit: usize) -> Self {
        let kept = &text[..text.floor_char_boundary(limit)];
        Self::new(kept.to_owned(), kept.len(), "start", text)
    }

    /// For logs, whose last lines tell the most.
    pub(super) fn end(text: &str, limit: usize) -> Self {
        let kept = &text[text.ceil_char_boundary(text.len().saturating_sub(limit))..];
        Self::new(kept.trim_end().to_owned(), kept.len(), "end", text)
    }

    /// Indents JSON without parsing it, so that numbers keep their digits, members keep their
    /// order, and what is cut costs nothing.
    pub(super) fn json(json: &str, limit: usize) -> Self {
        let mut text = String::new();
        let (mut depth, mut quoted, mut escaped, mut opened) = (0_usize, false, false, false);
        let new_line = |text: &mut String, depth| *text += &format!("\n{}", "  ".repeat(depth));
        for (at, c) in json.char_indices() {
            if text.len() >= limit {
                return Self::new(text, at, "start", json);
            }
            if quoted {
                (quoted, escaped) = (escaped || c != '"', !escaped && c == '\\');
                text.push(c);
                continue;
            }
            if c.is_ascii_whitespace() {
                continue;
            }
            let closes = matches!(c, '}' | ']');
            depth = depth.saturating_sub(closes.into());
            if opened != closes {
                new_line(&mut text, depth);
            }
            text.push(c);
            (opened, quoted) = (matches!(c, '{' | '['), c == '"');
            depth += usize::from(opened);
            match c {
                ',' => new_line(&mut text, depth),
                ':' => text.push(' '),
                _ => {}
            }
        }
        Self { text, cut: None }
    }

    fn new(text: String, kept: usize, end: &'static str, whole: &str) -> Self {
        let cut = (kept < whole.len()).then(|| (end, human::bytes(whole.len() as u64)));
        Self { text, cut }
    }
}

/// The last part of a path, which tells most in a narrow place.
pub(super) fn file_name(path: &str) -> &str {
    let mut names = path.rsplit(['/', '\\']);
    names.find(|name| !name.is_empty()).unwrap_or(path)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn indenting_json_changes_only_the_blanks_between_its_tokens() {
        let json = r#"{"b":[1e400, {}],"a":"x\\","c":"\", {é"}"#;
        let indented = r#"{
  "b": [
    1e400,
    {}
  ],
  "a": "x\\",
  "c": "\", {é"
}"#;
        assert_eq!(Excerpt::json(json, 1000).text, indented);
    }

    #[test]
    fn a_cut_falls_between_characters_and_is_told() {
        let (start, end) = (Excerpt::start("aéb", 2), Excerpt::end("aéb", 2));
        assert_eq!([start.text, end.text], ["a", "b"]);
        assert!(start.cut.is_some() && end.cut.is_some());
        let deep = Excerpt::json(&"[".repeat(100_000), 1000);
        assert!(deep.cut.is_some() && deep.text.len() < 1200);
    }
}
