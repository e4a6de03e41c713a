//! The sources in which a record is a line: plain text, and JSON Lines.

use std::fmt;
use std::marker::PhantomData;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use memchr::memchr2;
use serde::de::DeserializeOwned;

use super::escape::{check_verbatim, escape_invalid};
use super::file::{Mark, Text, TextFile};
use super::files::{Files, Format, MAX_RECORD_BYTES, Split, file_source};
use super::{ChunkLimits, Records, SourceError};

/// [Text files](super#files), plain or gzipped, whose lines become `String`s.
///
/// Every line is an item, even an empty one, without its line ending. A line that is not UTF-8 is
/// rejected.
///
/// ```
/// let requests = braidway::Lines::glob("logs/access-*.log.gz");
/// ```
#[derive(Clone, Debug)]
pub struct Lines {
    files: Files,
    max_record_bytes: usize,
}

/// [Files](super#files) with a JSON value on each line, plain or gzipped, which become `T`s.
///
/// Blank lines are skipped, and a line that does not parse is rejected alone. A file that starts
/// like one JSON document, an array of objects or an indented object, is refused.
///
/// ```
/// #[derive(serde::Deserialize)]
/// struct Click {
///     page: String,
/// }
///
/// let clicks = braidway::JsonLines::<Click>::open("clicks.jsonl");
/// ```
pub struct JsonLines<T> {
    files: Files,
    max_record_bytes: usize,
    item: PhantomData<fn() -> T>,
}

macro_rules! constructors {
    ($($field:ident: $value:expr)?) => {
        /// Names the file. Nothing is read until the pipeline runs.
        pub fn open(path: impl Into<PathBuf>) -> Self {
            Self::of(Files::Path(path.into()))
        }

        /// Names the files that match a [pattern](super#globs).
        pub fn glob(pattern: impl Into<String>) -> Self {
            Self::of(Files::Glob(pattern.into()))
        }

        fn of(files: Files) -> Self {
            Self { files, max_record_bytes: MAX_RECORD_BYTES, $($field: $value)? }
        }

        /// Sets the size of the longest line: 16 MiB by default, and never more than 1 GiB.
        ///
        /// At a longer one, reading fails with its number, having held little more than this in
        /// memory.
        #[must_use]
        pub fn max_record_bytes(mut self, bytes: usize) -> Self {
            self.max_record_bytes = bytes.min(1 << 30);
            self
        }
    };
}

impl Lines {
    constructors!();

    fn parse_again(&self, _: Option<&str>, content: &str) -> Result<String, String> {
        check_verbatim(content).map(|()| content.to_owned())
    }
}

impl<T> JsonLines<T> {
    constructors!(item: PhantomData);
}

impl<T: DeserializeOwned> JsonLines<T> {
    /// The escapes of stored content are not JSON's, so they cannot be taken for text.
    fn parse_again(&self, _: Option<&str>, content: &str) -> Result<T, String> {
        parse_json(content)
    }
}

file_source!(Lines, String, LineRecords<String>);
file_source!(JsonLines<T>, T, LineRecords<T>);

impl Format<LineRecords<String>> for Lines {
    fn begin(&self, file: &TextFile) -> Result<(Split<LineRecords<String>>, Mark), SourceError> {
        let grammar = Grammar {
            file: file.name.clone(),
            limit: self.max_record_bytes,
            skips: |_| false,
            parse: |line| Ok(line.to_owned()),
        };
        grammar.begin(file, |_| false)
    }
}

impl<T: DeserializeOwned + 'static> Format<LineRecords<T>> for JsonLines<T> {
    fn begin(&self, file: &TextFile) -> Result<(Split<LineRecords<T>>, Mark), SourceError> {
        let grammar = Grammar {
            file: file.name.clone(),
            limit: self.max_record_bytes,
            skips: |line| {
                line.strip_prefix(MARK.as_bytes())
                    .unwrap_or(line)
                    .trim_ascii()
                    .is_empty()
            },
            parse: parse_json,
        };
        grammar.begin(file, |head| {
            let first = head
                .trim_ascii_start()
                .split(|byte| b"\r\n".contains(byte))
                .next();
            match first.unwrap_or_default().trim_ascii() {
                b"[" | b"{" => true,
                line @ [b'[', rest @ ..] if rest.trim_ascii_start().starts_with(b"{") => {
                    // A line that the head cuts short may yet be a list that `T` takes.
                    serde_json::from_slice::<T>(line).is_err_and(|error| !error.is_eof())
                }
                _ => false,
            }
        })
    }
}

/// A byte-order mark, which starts a line where files have been joined.
const MARK: &str = "\u{feff}";

pub(super) fn parse_json<T: DeserializeOwned>(line: &str) -> Result<T, String> {
    serde_json::from_str(line.strip_prefix(MARK).unwrap_or(line)).map_err(|error| {
        // Its line would be 1, whichever of the file's this is.
        let message = error.to_string();
        match message.rsplit_once(" at line 1 ") {
            Some((problem, column)) => format!("{problem} at {column}"),
            None => message,
        }
    })
}

#[derive(Debug, thiserror::Error)]
enum LineError {
    #[error("this is not text, or it is UTF-16 with no byte-order mark; save it in UTF-8")]
    Binary,
    #[error(
        "this is one JSON document, and not a value on each line; convert it, with `jq -c '.[]'` \
         for an array or `jq -c .` for indented objects"
    )]
    Document,
    #[error("line {line} is longer than {limit} bytes; repair it, or raise `max_record_bytes`")]
    Oversized { line: u64, limit: usize },
}

/// What the lines of one file mean.
struct Grammar<T> {
    file: Arc<str>,
    limit: usize,
    skips: fn(&[u8]) -> bool,
    parse: fn(&str) -> Result<T, String>,
}

impl<T: 'static> Grammar<T> {
    fn begin(
        self,
        file: &TextFile,
        is_document: fn(&[u8]) -> bool,
    ) -> Result<(Split<LineRecords<T>>, Mark), SourceError> {
        let mut head = file.open(Mark::START)?;
        head.widen(1)?;
        // A stray NUL is only its own line's trouble; other encodings are full of them.
        if head
            .window()
            .iter()
            .take(64)
            .filter(|&&byte| byte == 0)
            .count()
            > 1
        {
            return Err(LineError::Binary.into());
        } else if is_document(head.window()) {
            return Err(LineError::Document.into());
        }
        let split: Split<_> = Box::new(move |text, at, limits| self.split(text, at, limits));
        Ok((split, Mark::START))
    }

    fn split(
        &self,
        text: &mut Text,
        at: &mut Mark,
        limits: ChunkLimits,
    ) -> Result<Option<LineRecords<T>>, SourceError> {
        let (mut batch, limit) = (
            LineRecords::new(Some(self.file.clone()), self.parse),
            self.limit,
        );
        while limits.has_room(batch.lines.len(), batch.text.len()) {
            let (window, line) = (text.window(), at.line);
            let length = memchr2(b'\n', b'\r', window).unwrap_or(window.len());
            if length > limit {
                return Err(LineError::Oversized { line, limit }.into());
            }
            let ending = match window[length..] {
                // The window may end in half of a CRLF. Doubling it keeps the rescans linear.
                [] | [b'\r'] if !text.ended() => {
                    text.widen(length.min(limit - length))?;
                    continue;
                }
                [] if length == 0 => break,
                [] => 0,
                [b'\r', b'\n', ..] => 2,
                _ => 1,
            };
            if !(self.skips)(&window[..length]) {
                batch.push(line, &window[..length]);
            }
            text.consume(length + ending);
            at.offset += (length + ending) as u64;
            at.line += 1;
        }
        Ok((!batch.lines.is_empty()).then_some(batch))
    }
}

/// A batch of records from [`Lines`] or [`JsonLines`].
pub struct LineRecords<T> {
    file: Option<Arc<str>>,
    text: Vec<u8>,
    /// Each line's number, and its place in `text`.
    lines: Vec<(u64, Range<usize>)>,
    parse: fn(&str) -> Result<T, String>,
}

impl<T> LineRecords<T> {
    pub(super) fn new(file: Option<Arc<str>>, parse: fn(&str) -> Result<T, String>) -> Self {
        Self {
            file,
            text: Vec::new(),
            lines: Vec::new(),
            parse,
        }
    }

    pub(super) fn push(&mut self, line: u64, text: &[u8]) {
        let start = self.text.len();
        self.text.extend_from_slice(text);
        self.lines.push((line, start..self.text.len()));
    }

    fn bytes(&self, index: usize) -> &[u8] {
        &self.text[self.lines[index].1.clone()]
    }
}

impl<T: 'static> Records for LineRecords<T> {
    type Item = T;

    fn count(&self) -> usize {
        self.lines.len()
    }

    fn parse(&self, index: usize) -> Result<T, String> {
        let line = str::from_utf8(self.bytes(index));
        (self.parse)(line.map_err(|_| "the line is not UTF-8; save the file as UTF-8")?)
    }

    fn file(&self) -> Option<&str> {
        self.file.as_deref()
    }

    fn line(&self, index: usize) -> u64 {
        self.lines[index].0
    }

    /// The line as the file has it, except that bytes that are not UTF-8 are written as `\xE9`.
    fn content(&self, index: usize) -> String {
        escape_invalid(self.bytes(index))
    }
}

impl<T> Clone for JsonLines<T> {
    fn clone(&self) -> Self {
        Self {
            files: self.files.clone(),
            ..*self
        }
    }
}

impl<T> fmt::Debug for JsonLines<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("JsonLines").field(&self.files).finish()
    }
}

impl<T> fmt::Debug for LineRecords<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("LineRecords")
            .field(&self.lines.len())
            .finish()
    }
}
