//! Why one file cannot be loaded. None of these concerns any other file.

use std::io;
use std::path::Path;

use braidway_store::RunId;

use crate::BoxError;

#[derive(Debug, thiserror::Error)]
pub(in crate::source) enum FileError {
    #[error("there is no such file; check the path")]
    NotFound,
    #[error(
        "the store lists this object and does not find it, as when its key begins or ends with `/`; \
         give it a key without that, or narrow the pattern"
    )]
    Misnamed,
    #[error("the file changed while it was being read; run again once nothing is writing to it")]
    Changed,
    #[error("the {0} data is truncated or corrupt ({1}); copy or compress the file again")]
    Damaged(&'static str, BoxError),
    #[error(
        "the file inflates to over {0} times its size, which real data seldom does; if you trust \
         it, raise `max_inflation`"
    )]
    Inflates(u32),
    #[error(
        "the zstd data needs {} MiB of memory for its window, and the limit is {} MiB; unpack it, \
         or compress it again without `--long`", .needed >> 20, .limit >> 20
    )]
    Window { needed: u64, limit: u64 },
    #[error("the zip archive is encrypted; unpack it with its password, and load its file")]
    Encrypted,
    #[error("the zip archive holds no file; check that it is the right one")]
    NoMember,
    #[error(
        "the zip archive holds several files, such as {0:?} and {1:?}; unpack it, and load them \
         with a pattern"
    )]
    Members(String, String),
    #[error("this is a workbook, and not text; load it with `Csv`, or save its sheet as CSV")]
    Workbook,
    #[error(
        "this is {0}, which cannot be read; save its sheet as .xlsx with no password, or as CSV"
    )]
    Document(&'static str),
    #[error("this is {0}, which cannot be read; unpack it, and load what it holds")]
    Packed(String),
    #[error(
        "the file is not UTF-8, as line {0} shows; set `encoding` to the one that it was saved in, \
         such as `windows-1252`"
    )]
    NotUtf8(u64),
    #[error(
        "{0:?} is not an encoding; set `encoding` to a label such as `windows-1252`, `shift_jis` or \
         `utf-16le`"
    )]
    Label(String),
    #[error(
        "the JSON array is broken on line {0}, or other text follows it, so its further elements \
         cannot be told apart; correct the syntax there"
    )]
    BrokenArray(u64),
    #[error(
        "the file ends before its JSON array does, on or after line {0}; check that it was written \
         or copied in full"
    )]
    OpenArray(u64),
    #[error("the file cannot be read ({0}); check its permissions and its disk")]
    Io(io::Error),
    /// It is not as its format must be.
    #[error("{0}")]
    Format(BoxError),
    #[error(
        "a quote on line {0} is never closed; close it, and write a quote inside quotes as \"\", or \
         set `backslash_escapes` if the file writes it as \\\""
    )]
    Unclosed(u64),
    #[error(
        "the record on line {line} is longer than {limit} bytes; look for an unclosed quote or a \
         missing line ending there, or raise `max_record_bytes`"
    )]
    Oversized { line: u64, limit: usize },
    #[error(
        "line {0} had no line ending when it was loaded, and has since been extended, so only a \
         part of it was loaded; cut that line back to that part, keeping the lines after it, and \
         correct its record where it was loaded"
    )]
    Extended(u64),
    #[error(
        "the file has changed other than by growing, and line {0} is a record that was loaded from \
         it before, so loading it would repeat records; restore the file, or put only its new \
         records in a file of another name, or write with `upsert` or `replace`"
    )]
    Overlaps(u64),
    #[error(
        "the file is an earlier copy of one that has been loaded, compressed or not, as line {0} \
         shows, so loading it would bring old values back; remove it, or give it another name"
    )]
    Outdated(u64),
    #[error(
        "run {0} has the same text among its files and has not finished it, so its records could \
         load twice; finish that run first, or remove what was loaded and delete that run"
    )]
    InUnfinishedRun(RunId),
    #[error(
        "run {0} was cancelled after it had begun to load the same text, so its records could load \
         twice; leave the file out, or remove what was loaded and delete that run"
    )]
    InCancelledRun(RunId),
    #[error(
        "the file was removed or replaced before it had been loaded from line {0} on; to load the \
         rest, restore it under any name that this input covers; later files do not wait for it"
    )]
    Vanished(u64),
}

impl FileError {
    /// Puts the file's path before the cause.
    pub(in crate::source) fn at(&self, path: &Path) -> String {
        format!("{}: {self}", path.display())
    }

    /// Whether it says nothing of what the file holds, and may pass with no change to the file.
    pub(super) fn is_transient(&self) -> bool {
        matches!(self, Self::NotFound | Self::Changed | Self::Io(_))
    }
}

impl From<io::Error> for FileError {
    fn from(error: io::Error) -> Self {
        // Decoders pass theirs on through `Read`.
        match error.downcast() {
            Ok(error) => error,
            Err(error) if error.kind() == io::ErrorKind::NotFound => Self::NotFound,
            Err(error) => Self::Io(error),
        }
    }
}
