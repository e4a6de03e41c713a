//! Why a workbook gives no text.

use std::fmt;

use crate::source::files::FileError;

/// The most sheets that a message lists.
const LISTED_SHEETS: usize = 40;

#[derive(Debug, thiserror::Error)]
pub(super) enum WorkbookError {
    #[error("the workbook is damaged ({0}); copy it again, or open it and save it anew")]
    Damaged(String),
    #[error("the workbook has several sheets with cells: {0}; set `sheet` to one of them")]
    Several(Names),
    #[error(
        "the workbook has no sheet that has cells and is not hidden; it has {0}; set `sheet` to read \
         a hidden one"
    )]
    NoCells(Names),
    #[error("the workbook has no sheet {0:?}; it has {1}; set `sheet` to one of them")]
    NoSheet(String, Names),
    #[error("the sheet {0:?} has no cells; the workbook has {1}; set `sheet` to another")]
    Empty(String, Names),
    #[error(
        "cell {0} has a formula whose result was not saved; open the workbook in a spreadsheet \
         program, and save it again"
    )]
    Uncalculated(Place),
}

impl From<WorkbookError> for FileError {
    fn from(error: WorkbookError) -> Self {
        Self::Format(error.into())
    }
}

pub(super) fn damaged(cause: impl fmt::Display) -> FileError {
    // A cause may quote the file.
    let cause = cause.to_string().replace(char::is_control, " ");
    WorkbookError::Damaged(cause[..cause.floor_char_boundary(200)].to_owned()).into()
}

/// The names of sheets.
#[derive(Debug)]
pub(super) struct Names(pub(super) Vec<String>);

impl fmt::Display for Names {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, name) in self.0.iter().take(LISTED_SHEETS).enumerate() {
            let comma = if index == 0 { "" } else { ", " };
            write!(f, "{comma}{:?}", &name[..name.floor_char_boundary(200)])?;
        }
        match self.0.len() {
            0 => f.write_str("none"),
            1..=LISTED_SHEETS => Ok(()),
            all => write!(f, " and {} more", all - LISTED_SHEETS),
        }
    }
}

/// A cell's row and column, counted from 0. It is shown like `AB12`.
#[derive(Debug)]
pub(super) struct Place(pub(super) (u32, u32));

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (row, column) = self.0;
        let columns = std::iter::successors(Some(column), |column| (column / 26).checked_sub(1));
        let letters = Vec::from_iter(columns.map(|column| char::from(b'A' + (column % 26) as u8)));
        let letters = String::from_iter(letters.iter().rev());
        write!(f, "{letters}{}", u64::from(row) + 1)
    }
}
