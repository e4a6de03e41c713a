//! Choosing a workbook's sheet, and writing its rows. Cells pass one by one, and no grid is held.

use std::io::{Read, Seek, Write};
use std::iter;
use std::panic::{AssertUnwindSafe, catch_unwind};

use calamine::{DataRef, Reader, SheetType, SheetVisible, Xlsx};

use super::cell::{self, Look};
use super::error::{Names, Place, WorkbookError, damaged};
use super::parts::Room;
use super::spool::unwritable;
use crate::source::files::FileError;

/// The width of a sheet in Excel.
const MAX_COLUMNS: u32 = 16_384;

/// Writes the sheet with this name, or else the only one that has cells and is not hidden.
///
/// `is_stale` says that the workbook asks to be calculated when it is opened.
pub(super) fn write(
    workbook: impl Read + Seek,
    name: Option<&str>,
    is_stale: bool,
    room: Room,
    text: &mut dyn Write,
) -> Result<(), FileError> {
    let write = AssertUnwindSafe(|| {
        let mut workbook = Xlsx::new(workbook).map_err(damaged)?;
        let name = choose(&mut workbook, name)?;
        let columns = used_columns(&mut workbook, &name, is_stale)?;
        if columns.is_empty() {
            return Err(WorkbookError::Empty(name, names(&workbook, |_| true)).into());
        }
        write_rows(&mut workbook, &name, &columns, room, text)
    });
    catch_unwind(write).unwrap_or_else(|_| Err(damaged("it cannot be parsed")))
}

/// The sheets that can have cells, as those of charts cannot.
fn names<R: Read + Seek>(workbook: &Xlsx<R>, is_wanted: fn(SheetVisible) -> bool) -> Names {
    let sheets = workbook.sheets_metadata().iter();
    let sheets = sheets.filter(|it| it.typ == SheetType::WorkSheet && is_wanted(it.visible));
    Names(sheets.map(|sheet| sheet.name.clone()).collect())
}

fn choose<R: Read + Seek>(workbook: &mut Xlsx<R>, set: Option<&str>) -> Result<String, FileError> {
    let all = names(workbook, |_| true);
    match set.map(str::to_owned) {
        Some(name) if all.0.contains(&name) => return Ok(name),
        Some(name) => return Err(WorkbookError::NoSheet(name, all).into()),
        None => {}
    }
    let mut filled = Vec::new();
    for name in names(workbook, |it| it == SheetVisible::Visible).0 {
        let mut cells = workbook.worksheet_cells_reader(&name).map_err(damaged)?;
        while let Some(cell) = cells.next_cell_with_formula_metadata().map_err(damaged)? {
            if !cell::is_empty(&cell.value) || cell.formula.is_some() {
                filled.push(name);
                break;
            }
        }
    }
    match filled.len() {
        0 => Err(WorkbookError::NoCells(all).into()),
        1 => Ok(filled.remove(0)),
        _ => Err(WorkbookError::Several(Names(filled)).into()),
    }
}

/// The columns that hold anything, in order. It fails unless every cell can be written.
fn used_columns<R: Read + Seek>(
    workbook: &mut Xlsx<R>,
    name: &str,
    is_stale: bool,
) -> Result<Vec<u32>, FileError> {
    let mut cells = workbook.worksheet_cells_reader(name).map_err(damaged)?;
    let (mut is_used, mut last) = (vec![false; MAX_COLUMNS as usize], None);
    // XlsxWriter saves 0 for every formula that it is given no result for.
    let (mut first_formula, mut has_result) = (None, !is_stale);
    while let Some(cell) = cells.next_cell_with_formula_metadata().map_err(damaged)? {
        let place @ (_, column) = cell.pos;
        if cell.formula.is_some() {
            first_formula.get_or_insert(place);
            has_result |= !cell::is_zero(&cell.value);
        }
        if cell.formula.is_some() && cell.value == DataRef::Empty {
            return Err(WorkbookError::Uncalculated(Place(place)).into());
        } else if cell::is_empty(&cell.value) {
            continue;
        } else if column >= MAX_COLUMNS || last.replace(place) >= Some(place) {
            let place = Place(place);
            return Err(damaged(format_args!("cell {place} is out of place")));
        }
        is_used[column as usize] = true;
    }
    if let Some(place) = first_formula.filter(|_| !has_result) {
        return Err(WorkbookError::Uncalculated(Place(place)).into());
    }
    Ok(Vec::from_iter(
        (0..MAX_COLUMNS).filter(|&column| is_used[column as usize]),
    ))
}

fn write_rows<R: Read + Seek>(
    workbook: &mut Xlsx<R>,
    name: &str,
    columns: &[u32],
    mut room: Room,
    text: &mut dyn Write,
) -> Result<(), FileError> {
    let is_1904 = workbook.has_1904_epoch();
    let mut cells = workbook.worksheet_cells_reader(name).map_err(damaged)?;
    let formats = cells.styles().iter().map(|it| it.number_format.as_ref());
    let looks = Vec::from_iter(formats.map(|it| it.map(Look::of).unwrap_or_default()));
    let commas = |count| iter::repeat_n(',', count);
    let mut put = |piece: &str| {
        room.take(piece.len() as u64)?;
        text.write_all(piece.as_bytes()).map_err(unwritable)
    };
    // The row of the last cell, and its index among `columns`.
    let (mut piece, mut last) = (String::new(), None);
    while let Some((cell, style)) = cells.next_cell_with_style_id().map_err(damaged)? {
        let ((row, column), value) = (cell.get_position(), cell.get_value());
        if cell::is_empty(value) {
            continue;
        }
        let index = columns.partition_point(|&used| used < column);
        piece.clear();
        match last.replace((row, index)) {
            Some((same, before)) if same == row => piece.extend(commas(index - before)),
            Some((above, before)) => {
                piece.extend(commas(columns.len() - 1 - before));
                piece.extend(iter::repeat_n('\n', (row - above) as usize).chain(commas(index)));
            }
            None => piece.extend(iter::repeat_n('\n', row as usize).chain(commas(index))),
        }
        let look = looks.get(style).copied().unwrap_or_default();
        cell::write(value, look, is_1904, &mut piece);
        // With padding before it, a first cell such as `sep=;` declares no delimiter.
        if (piece.get(..5)).is_some_and(|start| start.eq_ignore_ascii_case("\"sep=")) {
            put(" ")?;
        }
        put(&piece)?;
    }
    let written = last.map_or(0, |(_, index)| index + 1);
    put(&String::from_iter(
        commas(columns.len() - written).chain(['\n']),
    ))
}
