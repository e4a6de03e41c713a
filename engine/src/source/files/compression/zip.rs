//! The one data file of a zip archive. Its directory is read in passing, and never held.

use std::io::{self, Read, Seek};
use std::ops::Range;

use rawzip::{CompressionMethod, ErrorKind, ZipArchive, ZipVerification};

use crate::source::files::FileError;

#[derive(Clone, Copy)]
pub(super) enum Method {
    Store,
    Deflate,
    Bzip2,
    Zstd,
}

pub(super) struct Member {
    /// Where its compressed data is.
    pub(super) range: Range<u64>,
    pub(super) method: Method,
    expected: ZipVerification,
}

impl Member {
    /// It fails with [`FileError::Workbook`] if the archive is an `.xlsx` workbook.
    pub(super) fn find(bytes: impl Read + Seek) -> Result<Self, FileError> {
        let mut buffer = vec![0; rawzip::MAX_CENTRAL_DIRECTORY_RECORD_SIZE];
        let archive = ZipArchive::from_seekable(bytes, &mut buffer).map_err(unreadable)?;
        let (mut entries, mut count, mut files) = (archive.entries(&mut buffer), 0, Vec::new());
        let mut document = None;
        while let Some(entry) = entries.next_entry().map_err(unreadable)? {
            count += 1;
            let name = String::from_utf8_lossy(entry.file_path().as_bytes());
            match &*name {
                "xl/workbook.xml" => return Err(FileError::Workbook),
                "xl/workbook.bin" => return Err(FileError::Document("an .xlsb workbook")),
                "META-INF/manifest.xml" => {
                    document = Some("an .ods workbook or another OpenDocument file");
                }
                "[Content_Types].xml" => document = Some("an Office document of another kind"),
                _ => {}
            }
            if files.len() < 2 && is_data(&name) {
                let name = name[..name.floor_char_boundary(200)].to_owned();
                files.push((
                    name,
                    entry.flags(),
                    entry.compression_method(),
                    entry.wayfinder(),
                ));
            }
        }
        if count < archive.entries_hint() {
            return Err(FileError::Damaged(
                "zip",
                "its directory is incomplete".into(),
            ));
        }
        if let Some(document) = document {
            return Err(FileError::Document(document));
        }
        let (flags, method, place) = match &files[..] {
            [] => return Err(FileError::NoMember),
            &[(_, flags, method, place)] => (flags, method, place),
            [one, other, ..] => return Err(FileError::Members(one.0.clone(), other.0.clone())),
        };
        let method = match method {
            _ if flags.is_encrypted() => return Err(FileError::Encrypted),
            CompressionMethod::STORE => Method::Store,
            CompressionMethod::DEFLATE => Method::Deflate,
            CompressionMethod::BZIP2 => Method::Bzip2,
            CompressionMethod::ZSTD => Method::Zstd,
            other => {
                return Err(FileError::Packed(format!(
                    "a zip archive of method {other}"
                )));
            }
        };
        let entry = archive.get_entry(place).map_err(unreadable)?;
        let (start, end) = entry.compressed_data_range();
        Ok(Self {
            range: start..end,
            method,
            expected: entry.reader().claim_verifier(),
        })
    }

    /// Makes its inflated data end in an error unless it has its size and checksum.
    pub(super) fn verified<R: Read>(self, data: R) -> Verified<R> {
        Verified {
            data,
            expected: self.expected,
            size: 0,
            checksum: crc32fast::Hasher::new(),
        }
    }
}

/// Whether an entry is neither a folder nor what macOS adds to an archive.
fn is_data(name: &str) -> bool {
    let mut parts = name.rsplit(['/', '\\']);
    let file = parts.next().unwrap_or_default();
    !matches!(file, "" | ".DS_Store")
        && !file.starts_with("._")
        && !parts.any(|it| it == "__MACOSX")
}

fn unreadable(error: rawzip::Error) -> FileError {
    match error.into_kind() {
        ErrorKind::IO(error)
            if !matches!(
                error.kind(),
                io::ErrorKind::UnexpectedEof | io::ErrorKind::InvalidInput
            ) =>
        {
            error.into()
        }
        other => FileError::Damaged("zip", other.to_string().into()),
    }
}

pub(super) struct Verified<R> {
    data: R,
    expected: ZipVerification,
    size: u64,
    checksum: crc32fast::Hasher,
}

impl<R: Read> Read for Verified<R> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let read = self.data.read(into)?;
        self.checksum.update(&into[..read]);
        self.size += read as u64;
        if (read == 0 && !into.is_empty()) || self.size > self.expected.uncompressed_size {
            let found = ZipVerification {
                crc: self.checksum.clone().finalize(),
                uncompressed_size: self.size,
            };
            self.expected.valid(found).map_err(io::Error::other)?;
        }
        Ok(read)
    }
}
