//! Giving each field its column.

use super::error::{HeaderError, label};
use super::names::Names;
use crate::source::notation::excerpt;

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

pub(super) fn numbered(columns: &[String], index: usize) -> String {
    format!("{} ({})", index + 1, excerpt(&columns[index]))
}
