//! Writing results and notes.
//!
//! Nothing that passes through here can steer a terminal: control characters and those that reorder
//! text are written as escapes. A reader that has gone away, as `head` does, is no error.

use std::borrow::Cow;
use std::fmt::{self, Display};
use std::io::{self, Write};

use comfy_table::CellAlignment;
use serde::Serialize;

use crate::failure::Failure;

/// The form of the results.
#[derive(Clone, Copy, Debug, clap::Args)]
#[command(next_help_heading = "Global options", about = None, long_about = None)]
pub(crate) struct Output {
    /// Print the result as JSON
    #[arg(long, global = true)]
    pub(crate) json: bool,
}

impl Output {
    /// Prints a result: `value` on one line with `--json`, and otherwise `text`.
    ///
    /// Line ends in `text` are kept, so pass users' text through [`visible`] or a [`Table`].
    pub(crate) fn show<T: Display>(
        self,
        value: &impl Serialize,
        text: impl FnOnce() -> T,
    ) -> Result<(), Failure> {
        let text = match self.json {
            true => json(value)?,
            false => lines(text()),
        };
        let mut stdout = io::stdout().lock();
        written(
            stdout
                .write_all(text.as_bytes())
                .and_then(|()| stdout.flush()),
        )
    }
}

/// Reads the `--limit` of a listing.
pub(crate) fn limit() -> impl clap::builder::TypedValueParser<Value = u16> {
    clap::value_parser!(u16).range(1..=10_000)
}

/// What a write to standard output means for the command.
pub(crate) fn written(result: io::Result<()>) -> Result<(), Failure> {
    match result {
        Err(cause) if cause.kind() != io::ErrorKind::BrokenPipe => {
            Err(Failure::new(format!("cannot write the result: {cause}")))
        }
        _ => Ok(()),
    }
}

/// Writes a remark to standard error. If that fails, there is nowhere to say so.
pub(crate) fn note(text: impl Display) {
    let _ = io::stderr().write_all(lines(text).as_bytes());
}

fn lines(text: impl Display) -> String {
    let line = |line| visible(line).into_owned() + "\n";
    text.to_string().split_terminator('\n').map(line).collect()
}

fn json(value: &impl Serialize) -> Result<String, Failure> {
    let json = serde_json::to_string(value)
        .map_err(|cause| Failure::new(format!("cannot write the result as JSON: {cause}")))?;
    Ok(visible_json(&json).into_owned() + "\n")
}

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

/// Aligned columns, a line for each row, without borders. Every cell is made [`visible`].
#[derive(Debug)]
pub(crate) struct Table {
    table: comfy_table::Table,
    numbers: Vec<bool>,
}

impl Table {
    /// A heading that begins with `>` is that of a column aligned to the right.
    pub(crate) fn new(headings: impl IntoIterator<Item: AsRef<str>>) -> Self {
        let headings = Vec::from_iter(headings);
        let headings = headings.iter().map(AsRef::as_ref);
        let mut table = Self::without_headings();
        table.numbers = headings.clone().map(|text| text.starts_with('>')).collect();
        table.row(headings.map(|text| text.trim_start_matches('>')));
        table
    }

    /// Names beside their values, leaving out those that have none.
    pub(crate) fn facts<'a>(facts: impl IntoIterator<Item = (&'a str, Option<String>)>) -> Self {
        let mut table = Self::without_headings();
        for (name, fact) in facts {
            fact.into_iter().for_each(|fact| table.row([name, &fact]));
        }
        table
    }

    pub(crate) fn without_headings() -> Self {
        let mut table = comfy_table::Table::new();
        table.load_style(comfy_table::presets::NOTHING);
        let numbers = Vec::new();
        Self { table, numbers }
    }

    pub(crate) fn row(&mut self, cells: impl IntoIterator<Item: AsRef<str>>) {
        let cells = (cells.into_iter()).map(|cell| visible(cell.as_ref()).into_owned());
        self.table.add_row(cells.collect::<Vec<_>>());
        for (place, column) in self.table.column_iter_mut().enumerate() {
            column.set_padding((0, 2));
            if self.numbers.get(place) == Some(&true) {
                column.set_cell_alignment(CellAlignment::Right);
            }
        }
    }
}

impl Display for Table {
    /// Without a line end after the last row.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.table.trim_fmt())
    }
}
