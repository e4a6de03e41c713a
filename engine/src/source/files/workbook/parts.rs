//! Checking the parts of a workbook's archive before calamine sees them.
//!
//! calamine holds all the shared strings and styles, however large. It also stops reading a part at its
//! last cell, which is before the checksum is compared.

use std::io::{self, Read, Seek, Write};

use flate2::read::DeflateDecoder;
use memchr::memmem;
use rawzip::{CompressionMethod, ZipArchive};

use super::error::damaged;
use crate::source::files::FileError;
use crate::source::files::compression::allowed_size;

/// How much more a workbook may inflate to.
#[derive(Clone, Copy)]
pub(super) struct Room {
    left: u64,
    max_inflation: u32,
}

impl Room {
    pub(super) fn new(size: u64, max_inflation: u32) -> Self {
        Self {
            left: allowed_size(size, max_inflation),
            max_inflation,
        }
    }

    pub(super) fn take(&mut self, bytes: u64) -> Result<(), FileError> {
        let left = self.left.checked_sub(bytes);
        self.left = left.ok_or(FileError::Inflates(self.max_inflation))?;
        Ok(())
    }
}

/// Fails unless each part has its size and checksum, and all fit the room together.
///
/// It says whether the workbook asks to be calculated when it is opened, which calamine does not tell.
pub(super) fn check(workbook: impl Read + Seek, mut room: Room) -> Result<bool, FileError> {
    let mut settings = Vec::new();
    let mut buffer = vec![0; rawzip::MAX_CENTRAL_DIRECTORY_RECORD_SIZE];
    let archive = ZipArchive::from_seekable(workbook, &mut buffer).map_err(damaged)?;
    let mut entries = archive.entries(&mut buffer);
    while let Some(entry) = entries.next_entry().map_err(damaged)? {
        let size = entry.uncompressed_size_hint();
        room.take(size)?;
        let part = archive.get_entry(entry.wayfinder()).map_err(damaged)?;
        let data: Box<dyn Read> = match entry.compression_method() {
            _ if entry.flags().is_encrypted() => return Err(FileError::Encrypted),
            CompressionMethod::STORE => Box::new(part.reader()),
            CompressionMethod::DEFLATE => Box::new(DeflateDecoder::new(part.reader())),
            other => return Err(damaged(format_args!("a part has the method {other}"))),
        };
        let mut data = part.verifying_reader(data).take(size.saturating_add(1));
        let kept: &mut dyn Write = match entry.file_path().as_bytes() {
            b"xl/workbook.xml" => &mut settings,
            _ => &mut io::sink(),
        };
        if io::copy(&mut data, kept).map_err(damaged)? != size {
            return Err(damaged("a part has the wrong size"));
        }
    }
    Ok(memmem::find(&settings, br#"fullCalcOnLoad="1""#).is_some())
}
