//! Workbooks, whose text is one of their sheets, written as CSV.
//!
//! That text has a record for each row, and a cell for each column that holds anything. A cell is in
//! quotes exactly if the sheet has it as text. The ledger knows a workbook by this text, so to change
//! how any cell is written would make corrected copies of workbooks that have been loaded.

#[cfg(feature = "xlsx")]
mod cell;
#[cfg(feature = "xlsx")]
mod error;
#[cfg(feature = "xlsx")]
mod parts;
#[cfg(feature = "xlsx")]
mod sheet;
#[cfg(feature = "xlsx")]
mod spool;

use std::io::Read;
use std::sync::Arc;

use super::FileError;
use super::compression::Bytes;

/// What a source does with workbooks. By default it refuses them.
#[derive(Clone, Debug, Default)]
pub(in crate::source) struct Workbooks {
    pub(in crate::source) are_read: bool,
    pub(in crate::source) sheet: Option<Arc<str>>,
    #[cfg(feature = "xlsx")]
    last: spool::LastText,
}

impl Workbooks {
    /// What tells the sheet that is set from the others, given the name or the location of its file.
    pub(in crate::source) fn qualify(&self, file: String) -> String {
        match &self.sheet {
            Some(sheet) => Self::sheet_of(&file, sheet),
            None => file,
        }
    }

    /// The same, for any sheet. No sheet's name has a bracket.
    pub(in crate::source) fn sheet_of(file: &str, sheet: &str) -> String {
        format!("{file}[{sheet}]")
    }

    /// The text of the workbook in the first `size` of these bytes.
    #[cfg_attr(not(feature = "xlsx"), expect(unused_variables))]
    pub(super) fn text(
        &self,
        bytes: impl Bytes,
        size: u64,
        max_inflation: u32,
    ) -> Result<Box<dyn Read + Send + Sync>, FileError> {
        if !self.are_read {
            return Err(FileError::Workbook);
        }
        #[cfg(not(feature = "xlsx"))]
        {
            let cause = "this is a workbook, and the program was built without the feature `xlsx` \
                of `braidway`; turn that on, or save the sheet as CSV";
            Err(FileError::Format(cause.into()))
        }
        #[cfg(feature = "xlsx")]
        {
            // A copy cannot change between its check and its use, and is quick to seek in.
            let (mut copy, hash) = spool::copy(bytes, size)?;
            let key = (hash, self.sheet.clone(), max_inflation);
            let text = self.last.get_or_write(key, |text| {
                let room = parts::Room::new(size, max_inflation);
                let is_stale = parts::check(&mut copy, room)?;
                sheet::write(copy, self.sheet.as_deref(), is_stale, room, text)
            })?;
            Ok(Box::new(text))
        }
    }
}

/// How many rows end in this text, which starts with one. A cell may have line breaks of its own.
#[cold]
pub(super) fn rows_in(text: &[u8]) -> u64 {
    let unquoted = text.split(|&byte| byte == b'"').step_by(2).flatten();
    unquoted.filter(|&&byte| byte == b'\n').count() as u64
}
