//! Finding a header with no names to go by: it is as wide as the rows below it, and has words where they
//! have numbers or dates.

use std::borrow::Borrow;
use std::cmp::Reverse;

use super::error::{HEAD_LINES, HeaderError, list};
use super::head::{Body, Candidate, DELIMITERS, Head, not_found, records, syntaxes, top};
use super::layout::Dialect;
use super::names::named_width;
use super::split::Syntax;
use crate::source::notation::{Reading, clock, is_null_word, is_uuid, moment, number, truth};

/// The rows below a line that say whether it is the header.
pub(super) const FIRST_ROWS: usize = 50;

/// A header, and the first rows below it.
struct Table {
    header: Candidate,
    /// Those that have its cells.
    rows: Vec<Candidate>,
    misfits: usize,
}

/// The cells of the file's header, or those that stand in for them.
pub(super) fn header(head: Head<'_>, dialect: &Dialect) -> Result<Vec<String>, HeaderError> {
    if let Some(columns) = &dialect.columns {
        return Ok(columns.clone());
    }
    let (top, syntaxes) = (top(head, dialect)?, syntaxes(head, dialect));
    let wide = syntaxes.iter().filter_map(|&it| table(head, top, it, true));
    let mut tables = Vec::from_iter(wide);
    tables.sort_by_key(|table| Reverse(table.rank()));
    if let [one, other, ..] = &tables[..]
        && one.rank() == other.rank()
    {
        let [one, other] = [one, other].map(|it| it.header.delimiter.into());
        return Err(HeaderError::Delimiters(one, other));
    }
    // A header that some other delimiter splits is not of one column.
    let is_whole = |table: &Table| {
        let Candidate { line, offset, .. } = table.header;
        let read = |&syntax| Candidate::read(head, line, offset, syntax);
        syntaxes
            .iter()
            .filter_map(read)
            .all(|it| it.columns.len() == 1)
    };
    let narrow = || table(head, top, syntaxes[0], false).filter(is_whole);
    let Some(Table { header, rows, .. }) = tables.into_iter().next().or_else(narrow) else {
        let has_records = records(head, top, syntaxes[0]).next().is_some();
        return Err(match not_found(head, None, String::new()) {
            HeaderError::Endless if has_records => HeaderError::Shapeless,
            error => error,
        });
    };
    if header.text.contains(&0) {
        return Err(HeaderError::Binary);
    }
    let typed = typed_columns(&header, &rows);
    let above = records(head, top, dialect.syntax(header.delimiter));
    if let Some(above) = above.take_while(|it| it.offset < header.offset).last()
        && is_rival(&above, &header, &typed)
    {
        return Err(HeaderError::Rivals(above.line, header.line));
    }
    let data = (header.columns.iter().zip(typed)).filter(|(cell, _)| is_data(cell));
    let data = Vec::from_iter(data.map(|(_, is_typed)| is_typed || rows.is_empty()));
    if data.contains(&true) || 2 * data.len() > header.filled() {
        let (line, found) = (header.line, list(&header.columns));
        return Err(HeaderError::Data { line, found });
    }
    Ok(header.columns)
}

impl Table {
    /// The greater, the likelier that its delimiter is the file's.
    fn rank(&self) -> (bool, isize, usize) {
        let has_delimiter = |name: &String| name.bytes().any(|it| DELIMITERS.contains(&it));
        (
            !self.header.columns.iter().any(has_delimiter),
            self.rows.len() as isize - self.misfits as isize,
            self.header.columns.len(),
        )
    }

    fn under(records: &[Candidate], index: usize) -> (Vec<&Candidate>, usize) {
        let below = records[index + 1..].iter().take(FIRST_ROWS);
        let (rows, misfits): (Vec<_>, Vec<_>) = below.partition(|it| records[index].heads(it));
        (rows, misfits.len())
    }
}

/// The table that one grammar makes of the file, of several columns or else of one.
fn table(head: Head<'_>, top: Body, syntax: Syntax, is_wide: bool) -> Option<Table> {
    let records = Vec::from_iter(records(head, top, syntax).take(HEAD_LINES + FIRST_ROWS));
    let early = records.partition_point(|it| it.line < top.line + HEAD_LINES as u64);
    let has_width = |index: usize| (records[index].columns.len() > 1) == is_wide;
    let first = (0..early).find(|&index| has_width(index) && may_head(&records, index))?;
    let later = (first + 1..early).find(|&index| outranks(&records, first, index));
    let index = later.unwrap_or(first);
    let (rows, misfits) = Table::under(&records, index);
    Some(Table {
        header: records[index].clone(),
        rows: rows.into_iter().cloned().collect(),
        misfits,
    })
}

/// Whether most of the rows below a record have its cells, and it has text over most of theirs.
fn may_head(records: &[Candidate], index: usize) -> bool {
    let (header, (rows, misfits)) = (&records[index], Table::under(records, index));
    if rows.len() + 1 < misfits || (rows.is_empty() && index + misfits > 0) {
        return false;
    }
    let is_used = |column: &usize| {
        let has_text = |it: &Candidate| it.columns.get(*column).is_some_and(|it| !it.is_empty());
        has_text(header) || rows.iter().any(|row| has_text(row))
    };
    let used = (0..=header.columns.len()).filter(is_used).count();
    let lacks_only_first = header.columns[0].is_empty() && header.filled() + 1 == used;
    // Lines like `Smith, Jo` in a file of one column make no table, with the others for its titles.
    let is_prose = || {
        let is_spaced = header
            .text
            .windows(2)
            .any(|it| it == [header.delimiter, b' ']);
        index > 0
            && header.columns.len() > 1
            && records[..index].iter().all(|it| it.columns.len() == 1)
            && (is_spaced || index > rows.len() + 1)
            && !typed_columns(header, &rows).contains(&true)
    };
    header.filled() > 0 && (2 * header.filled() > used || lacks_only_first) && !is_prose()
}

/// Whether a later record is plainly the header, and those from the `first` that might be are titles.
fn outranks(records: &[Candidate], first: usize, later: usize) -> bool {
    let header = &records[later];
    let is_title = |title: &Candidate| {
        let stands_apart = || title.body.line < header.line || has_data(title);
        // pandas and R give the column of row labels no name.
        let heads_labels = title.columns[0].is_empty()
            && title.filled() + 1 == header.filled()
            && title.heads(header)
            && !has_data(title);
        (title.filled() < header.filled() && !heads_labels)
            || (later == first + 1 && stands_apart())
    };
    if !records[first..later].iter().all(is_title)
        || has_data(header)
        || header.columns.iter().any(|cell| is_null_word(cell))
        || !may_head(records, later)
    {
        return false;
    }
    let typed = typed_columns(header, &Table::under(records, later).0);
    let mut over_typed = header.columns.iter().zip(&typed).filter(|(_, it)| **it);
    typed.contains(&true) && over_typed.all(|(name, _)| !name.is_empty())
}

/// Whether the line just above the header could be that too, with one name missing and a first row that
/// has no data.
fn is_rival(line: &Candidate, header: &Candidate, typed: &[bool]) -> bool {
    let mut over_typed = line.columns.iter().zip(typed).filter(|(_, it)| **it);
    line.body.line == header.line
        && line.heads(header)
        && line.filled() >= 2
        && line.filled() + 1 == header.filled()
        && !has_data(line)
        && typed.contains(&true)
        && over_typed.all(|(name, _)| !name.is_empty())
}

/// Whether a line above the header is a record, and no title. `rows` are the first below the header.
pub(super) fn is_record(line: &Candidate, header: &Candidate, rows: &[Candidate]) -> bool {
    let (filled, width) = (line.filled(), header.filled());
    let data = line.columns.iter().filter(|cell| is_data(cell)).count();
    let is_wide = line.columns.len() >= named_width(&header.columns);
    let is_filled = 2 * filled > width;
    if (filled >= 2 && (filled >= width || data == filled))
        || (is_wide && is_filled && filled >= 3 && data > 0)
    {
        return true;
    }
    let typed = typed_columns(header, rows);
    if !typed.contains(&true) {
        return is_filled && !rows.is_empty();
    }
    let cells = line.columns.iter().zip(typed);
    let values = Vec::from_iter(cells.filter(|(cell, is_typed)| *is_typed && has_value(cell)));
    is_wide && (is_filled || !values.is_empty()) && values.iter().all(|(cell, _)| is_data(cell))
}

/// For each column, whether most of its values are data.
fn typed_columns(header: &Candidate, rows: &[impl Borrow<Candidate>]) -> Vec<bool> {
    let is_typed = |column: usize| {
        let cells = rows
            .iter()
            .filter_map(|row| row.borrow().columns.get(column));
        let votes = cells.filter(|cell| has_value(cell));
        votes
            .map(|cell| if is_data(cell) { 1 } else { -1 })
            .sum::<isize>()
            > 0
    };
    (0..header.columns.len()).map(is_typed).collect()
}

fn has_value(cell: &str) -> bool {
    !cell.is_empty() && !is_null_word(cell)
}

fn has_data(record: &Candidate) -> bool {
    record.columns.iter().any(|cell| is_data(cell))
}

/// Whether a cell is a number, a date or the like, under any reading.
fn is_data(cell: &str) -> bool {
    let text = cell.trim();
    if !text.contains(|it: char| it.is_ascii_digit()) {
        return truth(text).is_some();
    }
    let is_number = |reading| number(text, Some(reading)).is_some();
    text.parse::<f64>().is_ok()
        || is_number(Reading::DecimalPoint)
        || is_number(Reading::DecimalComma)
        || !matches!(moment(text, None), Ok(None))
        || clock(text).is_some()
        || is_uuid(text)
}
