//! The sources in which a record is a line: plain text, and JSON Lines, for which one array may stand.

mod array;
mod census;
mod json;
mod members;
mod rows;
mod survey;
mod tabular;
mod whole;

use std::any::Any;
use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use serde::de::DeserializeOwned;
use xxhash_rust::xxh3::{Xxh3Default, xxh3_64};

use self::json::BOM;
pub(super) use self::json::parse_json;
use self::rows::RowReader;
use self::survey::Survey;
use super::files::{
    Extent, FileError, FilePosition, Files, Format, Grammar, Mark, NoRecord, Parser, Text,
    file_source, line,
};
use super::{Batch, ChunkLimits, RawRecords, Record, Records, Row, Schema};
use crate::BoxError;

/// [Text files](super#files), plain or compressed, whose lines become `String`s.
///
/// Every line is an item, even an empty one, without its line ending.
///
/// ```
/// let requests = braidway::Lines::glob("logs/access-*.log.gz");
/// ```
#[derive(Clone, Debug)]
pub struct Lines {
    files: Files,
}

/// [Files](super#files) with a JSON value on each line, or with one array of values, which become `T`s.
///
/// Blank lines are skipped, and a value that does not parse is rejected alone, naming its field. A
/// file that starts with an indented object is refused.
///
/// ```
/// #[derive(serde::Deserialize)]
/// struct Click {
///     page: String,
/// }
///
/// let clicks = braidway::JsonLines::<Click>::open("clicks.jsonl");
/// ```
///
/// An integer may be written as `7.0` or `7e3`, if that says exactly which it is. This does not hold
/// within `#[serde(flatten)]`, or an enum that is untagged or has its tag inside.
///
/// # One array
///
/// An array of any size is read element by element, and resumes as lines do. A file that starts with
/// a list on one line has a list on each line if `T` is a list. A `T` that takes anything, such as
/// `serde_json::Value`, gets the elements if they are objects and that line is the only one, or is
/// longer than a [record](Self::max_record_bytes) may be.
///
/// A reject has the line on which its element starts, and shows the element on one line. An element
/// that starts on the same line as the one before counts as starting a new line, so in an array
/// without line breaks, line 7 is the seventh element.
///
/// The file is refused where its syntax is broken or it ends early. An array that is saved again
/// with more elements is a [corrected copy](super#files-that-change).
#[doc = include_str!("lines/untyped.md")]
pub struct JsonLines<T> {
    files: Files,
    /// What reads its records if `T` is [`Row`].
    rows: Arc<RowReader>,
    item: PhantomData<fn() -> T>,
}

file_source!(Lines, String);
file_source!(JsonLines<T>, T);

impl Lines {
    fn of(files: Files) -> Self {
        Self { files }
    }

    fn parse_record(&self, record: Record<'_>) -> Result<String, BoxError> {
        Ok(utf8(record.bytes)?.to_owned())
    }
}

impl<T> JsonLines<T> {
    fn of(files: Files) -> Self {
        Self {
            files,
            rows: Arc::new(RowReader::new(Schema::new([]), None)),
            item: PhantomData,
        }
    }
}

impl<T: DeserializeOwned + 'static> JsonLines<T> {
    fn parse_record(&self, record: Record<'_>) -> Result<T, BoxError> {
        Ok(self.parser()(utf8(record.bytes)?)?)
    }

    /// A [`Row`] is not read through serde, which would round its numbers.
    fn parser(&self) -> Parse<T> {
        let rows = self.rows.clone();
        let untyped: Parse<Row> = Arc::new(move |record| rows.read(record));
        let own = (&untyped as &dyn Any).downcast_ref::<Parse<T>>().cloned();
        own.unwrap_or_else(|| Arc::new(parse_json))
    }
}

impl Format for Lines {
    type Item = String;

    fn begin(&self, text: &mut Text) -> Result<Box<dyn Parser<String>>, FileError> {
        check_is_text(text)?;
        Ok(Box::new(LineGrammar {
            shape: Shape::Text,
            survey: None,
            parse: Arc::new(|line| Ok(line.to_owned())),
        }))
    }
}

impl<T: DeserializeOwned + 'static> Format for JsonLines<T> {
    type Item = T;

    fn begin(&self, text: &mut Text) -> Result<Box<dyn Parser<T>>, FileError> {
        if let Some(zone) = &self.rows.zone {
            zone.rules().map_err(|it| FileError::Format(it.into()))?;
        }
        check_is_text(text)?;
        let start = text.window().trim_ascii_start();
        let mut lines = start.split(|byte| b"\r\n".contains(byte));
        if lines.next().unwrap_or_default().trim_ascii() == b"{" {
            return Err(FileError::Format(LineError::Document.into()));
        }
        let shape = match array::open::<T>(text, self.files.settings.max_record_bytes)? {
            true => Shape::JsonArray,
            false => Shape::JsonLines,
        };
        let (parse, survey) = (self.parser(), Some(Survey::new(self.rows.clone())));
        Ok(Box::new(LineGrammar {
            shape,
            parse,
            survey,
        }))
    }
}

fn check_is_text(text: &mut Text) -> Result<(), FileError> {
    text.fill(64)?;
    // A stray NUL is only its own line's trouble; other encodings are full of them.
    match text
        .window()
        .iter()
        .take(64)
        .filter(|&&byte| byte == 0)
        .count()
    {
        0 | 1 => Ok(()),
        _ => Err(FileError::Format(LineError::Binary.into())),
    }
}

fn utf8(line: &[u8]) -> Result<&str, &'static str> {
    str::from_utf8(line).map_err(|_| "the line is not UTF-8; save the file as UTF-8")
}

#[derive(Debug, thiserror::Error)]
enum LineError {
    #[error(
        "this is not text, or it is UTF-16 with no byte-order mark; save it in UTF-8, or set \
         `encoding`"
    )]
    Binary,
    #[error(
        "this is one JSON document, and neither an array nor a value on each line; convert it, \
         with `jq -c .` for indented objects or `jq -c '.name[]'` for an array in a member"
    )]
    Document,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Shape {
    Text,
    JsonLines,
    JsonArray,
}

type Parse<T> = Arc<dyn Fn(&str) -> Result<T, String> + Send + Sync>;

/// What the lines of a file mean.
struct LineGrammar<T> {
    shape: Shape,
    survey: Option<Survey>,
    parse: Parse<T>,
}

impl<T> LineGrammar<T> {
    fn skips(&self, line: &[u8]) -> bool {
        self.shape != Shape::Text && content(line).is_empty()
    }
}

fn content(line: &[u8]) -> &[u8] {
    line.strip_prefix(BOM.as_bytes())
        .unwrap_or(line)
        .trim_ascii()
}

impl<T> Grammar for LineGrammar<T> {
    fn measure(&mut self, text: &[u8], ended: bool) -> Result<Extent, NoRecord> {
        match self.shape {
            Shape::JsonArray => array::element_of_file(text, ended),
            Shape::Text | Shape::JsonLines => line(text, ended),
        }
    }

    fn is_blank(&mut self, record: &[u8]) -> bool {
        self.skips(record)
    }

    fn identify(&mut self, record: &[u8]) -> u64 {
        match content(record) {
            [] => 0,
            [b'{', members @ .., b'}'] if self.shape != Shape::Text => hash_members(members),
            line => xxh3_64(line),
        }
    }

    fn survey(&mut self, record: &[u8], line: u64) -> Result<(), FileError> {
        if let Some(survey) = &mut self.survey {
            survey.add(record, line);
        }
        Ok(())
    }

    fn is_in_doubt(&self) -> bool {
        self.survey.as_ref().is_some_and(Survey::is_in_doubt)
    }

    fn conclude(&self, _: &str) -> Result<String, FileError> {
        let fault = self.survey.as_ref().and_then(Survey::fault);
        fault.map_or(Ok(String::new()), |it| Err(FileError::Format(it.into())))
    }
}

/// A hash of the members of a JSON object, whatever their order and spacing.
fn hash_members(members: &[u8]) -> u64 {
    let (mut sum, mut member) = (0_u64, Xxh3Default::new());
    let (mut start, mut depth, mut in_string, mut is_escaped) = (0, 0_isize, false, false);
    for (at, &byte) in members.iter().enumerate() {
        match byte {
            _ if is_escaped => is_escaped = false,
            b'"' => in_string = !in_string,
            _ if in_string => is_escaped = byte == b'\\',
            b'{' | b'[' => depth += 1,
            b'}' | b']' => depth -= 1,
            b',' if depth > 0 => {}
            b',' | b' ' | b'\t' | b'\r' | b'\n' => {
                member.update(&members[start..at]);
                start = at + 1;
                if byte == b',' {
                    sum = sum.wrapping_add(member.digest());
                    member.reset();
                }
            }
            _ => {}
        }
    }
    member.update(&members[start..]);
    sum.wrapping_add(member.digest())
}

impl<T: 'static> Parser<T> for LineGrammar<T> {
    fn batch(
        &self,
        text: &mut Text,
        limits: ChunkLimits,
        position: &dyn Fn(Mark) -> FilePosition,
    ) -> Result<Batch<T, FilePosition>, FileError> {
        let (mut lines, is_array) = (RawRecords::default(), self.shape == Shape::JsonArray);
        let measure = |text: &[u8], ended| match is_array {
            true => array::element_of_range(text, ended),
            false => line(text, ended),
        };
        while limits.has_room(lines.count(), lines.size())
            && let Some(extent) = text.peek(measure)?
        {
            let record = &text.window()[..extent.len];
            match self.skips(record) {
                true => {}
                false if is_array => lines.push(text.line(), &array::on_one_line(record)),
                false => lines.push(text.line(), record),
            }
            text.consume(extent.next, extent.lines);
        }
        let records = LineRecords {
            lines,
            parse: self.parse.clone(),
        };
        Ok(Batch::of(records, position(text.mark())))
    }
}

struct LineRecords<T> {
    lines: RawRecords,
    parse: Parse<T>,
}

impl<T: 'static> Records for LineRecords<T> {
    type Item = T;

    fn count(&self) -> usize {
        self.lines.count()
    }

    fn size(&self) -> usize {
        self.lines.size()
    }

    fn parse(&self, index: usize) -> Result<T, BoxError> {
        Ok((self.parse)(utf8(self.lines.bytes(index))?)?)
    }

    fn line(&self, index: usize) -> u64 {
        self.lines.line(index)
    }

    fn bytes(&self, index: usize) -> Cow<'_, [u8]> {
        Cow::Borrowed(self.lines.bytes(index))
    }
}

impl<T> Clone for JsonLines<T> {
    fn clone(&self) -> Self {
        Self {
            files: self.files.clone(),
            rows: self.rows.clone(),
            ..*self
        }
    }
}

impl<T> fmt::Debug for JsonLines<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("JsonLines").field(&self.files).finish()
    }
}
