//! Writing results and notes.
//!
//! All that passes through here is [escaped](crate::escape). A reader that has gone away, as `head`
//! does, is no error.

use std::fmt::{self, Display};
use std::io::{self, Write};

use comfy_table::CellAlignment;
use serde::Serialize;

use crate::escape::{visible, visible_json};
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

/// Writes a failure to standard error.
pub(crate) fn report(failure: &Failure) {
    note(format_args!("error: {failure}"));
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
