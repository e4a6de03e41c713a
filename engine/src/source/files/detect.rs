//! Knowing a file's format by how it begins.

use serde::de::IgnoredAny;
use serde_json::Deserializer;

use super::compression::check_is_unpacked;
use super::input::FilePath;
use super::seen::SeenFile;
use super::stream::BLOCK;
use super::{FileError, Files};
use crate::BoxError;
use crate::source::blocking;
use crate::storage::FileSet;

/// What a file holds, and so which source reads it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// Delimited text or a workbook, for [`Csv`](crate::Csv). Whatever is no other format counts as this.
    Csv,
    /// JSON on each line or in one array, for [`JsonLines`](crate::JsonLines).
    Json,
    /// Parquet, for the source in `braidway-connectors`.
    Parquet,
}

impl Format {
    /// The format of the first of these files that has any content, whatever its name, its
    /// [compression](crate::source#compression) and its encoding. It is `None` if no file has.
    ///
    /// A file that cannot be read is passed over. If that leaves none, its error is returned.
    ///
    /// ```no_run
    /// use braidway::source::Format;
    /// use braidway::storage::FileSet;
    ///
    /// # async fn example() -> Result<(), braidway::BoxError> {
    /// let is_json = Format::of(&FileSet::glob("exports/*")).await? == Some(Format::Json);
    /// # Ok(())
    /// # }
    /// ```
    ///
    /// # Cancel safety
    ///
    /// It changes nothing, so it may be dropped.
    pub async fn of(files: &FileSet) -> Result<Option<Self>, BoxError> {
        let (settings, folder) = (Files::new(files.clone()).settings, files.search().await?);
        let mut fault = None;
        for file in &folder.files {
            let path = settings.path(&file.name);
            let own = path.clone();
            match blocking(move || Self::of_file(own)).await {
                Ok(None) => {}
                Ok(format) => return Ok(format),
                Err(error) if error.is_outage() => return Err(path.explain(&error)),
                Err(error) => fault = fault.or_else(|| Some(path.explain(&error))),
            }
        }
        fault.map_or(Ok(None), Err)
    }

    fn of_file(path: FilePath) -> Result<Option<Self>, FileError> {
        let mut text = match SeenFile::open_for(path, 0, 0..0) {
            Err(FileError::Workbook) => return Ok(Some(Self::Csv)),
            opened => opened?.1,
        };
        // A mark or an encoding may have taken some of the block that has been read.
        text.fill(BLOCK / 2)?;
        check_is_unpacked(text.window())?;
        if is_parquet(text.window()) {
            return match text.is_compressed {
                true => Err(FileError::Packed("Parquet inside other compression".into())),
                false => Ok(Some(Self::Parquet)),
            };
        }
        // Without its NULs, UTF-16 has its ASCII as every other encoding does.
        let start = String::from_utf8_lossy(text.window()).replace('\0', "");
        Ok(match start.trim_ascii_start() {
            "" => None,
            start if is_json(start) => Some(Self::Json),
            _ => Some(Self::Csv),
        })
    }
}

/// A header may begin with the same letters, but no bytes that are not text follow them.
fn is_parquet(start: &[u8]) -> bool {
    let is_binary = |byte: &u8| byte.is_ascii_control() && !byte.is_ascii_whitespace();
    match start {
        [b'P', b'A', b'R', b'1' | b'E', rest @ ..] => rest.iter().take(16).any(is_binary),
        _ => false,
    }
}

/// Whether a text begins with an object or an array, and not with a name such as `[id]` or `{0}`.
fn is_json(start: &str) -> bool {
    // The first record may be broken further on, which is its own fault.
    let first = start.strip_prefix('[').unwrap_or(start).trim_ascii_start();
    let member = (first.strip_prefix('{'))
        .and_then(|rest| rest.trim_ascii_start().strip_prefix('"'))
        .and_then(|rest| rest.split_once('"'));
    if member.is_some_and(|(_, rest)| rest.trim_ascii_start().starts_with(':')) {
        return true;
    }
    let opens = |text: &str| text.starts_with(['[', '{']);
    let mut values = Deserializer::from_str(start).into_iter::<IgnoredAny>();
    opens(start)
        && match values.next() {
            Some(Ok(_)) => {
                let rest = start[values.byte_offset()..].trim_ascii_start();
                rest.is_empty() || opens(rest)
            }
            Some(Err(error)) => error.is_eof(),
            None => false,
        }
}
