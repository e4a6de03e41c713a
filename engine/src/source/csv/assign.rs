//! Giving each field its column.

use std::ops::Range;

use super::cell::excerpt;
use super::error::{HeaderError, label};
use super::names::{Names, fold, named_width};

/// Each field's column, if it has one.
pub(super) fn assign(
    columns: &[String],
    names: &Names<'_>,
) -> Result<Vec<Option<usize>>, HeaderError> {
    let column = |index| numbered(columns, index);
    let field = |index: usize| label(&names.fields[index]);
    let mut assigned = vec![None; names.fields.len()];
    for (index, name) in columns.iter().enumerate() {
        match *names.fields(name) {
            [] => {}
            [only] => {
                if let Some(earlier) = assigned[only].replace(index) {
                    return Err(HeaderError::TwoColumns(
                        column(earlier),
                        column(index),
                        field(only),
                    ));
                }
            }
            [one, other, ..] => {
                return Err(HeaderError::TwoFields(
                    column(index),
                    field(one),
                    field(other),
                ));
            }
        }
    }
    Ok(assigned)
}

/// Fails if a column would be dropped. Those that only trailing delimiters make have no name, and
/// are returned: they may stay as long as they are empty.
pub(super) fn check_all_known(
    columns: &[String],
    names: &Names<'_>,
    ignored: &[String],
) -> Result<Range<usize>, HeaderError> {
    let is_unknown = |name: &String| {
        names.fields(name).is_empty() && !ignored.iter().any(|it| fold(it) == fold(name))
    };
    let width = named_width(columns);
    match columns[..width].iter().position(is_unknown) {
        Some(index) => Err(HeaderError::Unknown(numbered(columns, index))),
        None if is_unknown(&String::new()) => Ok(width..columns.len()),
        None => Ok(width..width),
    }
}

fn numbered(columns: &[String], index: usize) -> String {
    format!("{} ({})", index + 1, excerpt(&columns[index]))
}
