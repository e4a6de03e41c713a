//! Telling the titles above a header from records, which must not be dropped.

use serde::de::DeserializeOwned;

use super::layout::Layout;
use super::names::named_width;
use super::records::RecordBuffer;
use super::split::{cell_texts, lines};
use crate::source::notation::Kind;

/// The first line of `text` that starts a record, counted from 0.
pub(super) fn first_record<T: DeserializeOwned + 'static>(
    text: &[u8],
    layout: &Layout,
) -> Option<usize> {
    let mut starts = lines(text, layout.dialect.is_sheet);
    starts.position(|start| start < text.len() && is_record::<T>(&text[start..], layout))
}

/// A spreadsheet pads its titles to the width of the table, so a record must also have the content of one.
fn is_record<T: DeserializeOwned + 'static>(text: &[u8], layout: &Layout) -> bool {
    let mut cells = cell_texts(text, layout.syntax);
    let width = named_width(&layout.columns);
    let beyond = cells.get(layout.columns.len()..).unwrap_or_default();
    if cells.len() < width || beyond.iter().any(|cell| !cell.is_empty()) {
        return false;
    }
    cells.resize(layout.columns.len(), String::new());
    let filled = cells.iter().filter(|cell| !cell.is_empty()).count();
    let is_filled = 2 * filled > width;
    let is_numeric = |cell: &String| cell.starts_with(|it: char| it.is_ascii_digit());
    if is_filled && filled >= 3 && cells.iter().any(is_numeric) {
        return true;
    }

    // Any reading will do, to see whether it parses.
    let mut layout = layout.clone();
    for field in &mut layout.fields {
        let fitting = field.kind.spellings(&cells[field.column]);
        let fitting = fitting.iter().position(Option::is_some);
        field.reading = fitting.map(|index| field.kind.readings()[index]);
    }
    let mut typed = layout.fields.iter().filter(|it| it.kind != Kind::Text);
    let has_typed_value = typed.any(|field| field.reading.is_some());
    (is_filled || has_typed_value) && RecordBuffer::parse_texts::<T>(&cells, &layout).is_ok()
}
