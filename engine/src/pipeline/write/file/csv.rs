//! Items as the records of a CSV file.

use std::borrow::Cow;
use std::fmt;
use std::path::PathBuf;

use serde::de::{MapAccess, Visitor};
use serde::{Deserializer, Serialize};
use serde_json::value::RawValue;

use super::output::{FileText, as_json};
use super::text::{Text, TextOutput};
use crate::pipeline::write::{Items, Sink, SinkContext, Slice};
use crate::storage::Storage;
use crate::{BoxError, Transaction};

/// A CSV file in UTF-8, with a header, that holds each item once.
///
/// The item is a struct, and each field is a column. `None` is an empty cell, and sequences, maps
/// and nested structs are JSON text. The file is kept as a [`JsonLinesFile`](super::JsonLinesFile) is.
///
/// # Formulas
///
/// Text that a spreadsheet could run gets a `'` before it, unless the file is
/// [verbatim](Self::verbatim). That is text which begins with `=`, `@`, a tab or a carriage return,
/// or with `+` or `-` and is more than digits, spaces and the punctuation of numbers. So `-2.5` and
/// `+44 (0)20 7946-0958` are written as they are.
///
/// No reader can tell that `'` from one that the text had, so [`Csv`](crate::Csv) keeps it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CsvFile {
    file: TextOutput,
    verbatim: bool,
}

impl CsvFile {
    /// A file that does not exist yet, is empty, or was begun by the run that is being resumed.
    /// An address, such as `s3://lake/orders`, names a folder of parts and needs a
    /// [`storage`](Self::storage).
    pub fn create(path: impl Into<PathBuf>) -> Self {
        Self {
            file: TextOutput::new(path.into()),
            verbatim: false,
        }
    }

    /// Gives the storage that an address is in. An object cannot be appended to, so there the sink
    /// writes a [folder of parts](super::PartFiles), `part-….csv`, each with the header.
    #[must_use]
    pub fn storage(mut self, storage: impl Storage) -> Self {
        self.file = self.file.storage(storage);
        self
    }

    /// Leaves text that looks like a formula as it is, for a file that only programs will read.
    #[must_use]
    pub fn verbatim(mut self) -> Self {
        self.verbatim = true;
        self
    }

    fn cell<'a>(&self, json: &'a RawValue) -> Cow<'a, str> {
        let json = json.get();
        let Ok(mut text) = serde_json::from_str::<String>(json) else {
            return if json == "null" { "" } else { json }.into();
        };
        if !self.verbatim && could_run(&text) {
            text.insert(0, '\'');
        }
        text.into()
    }
}

impl<T: Serialize> Sink<T> for CsvFile {
    type Prepared = Text;

    fn prepare(&self, context: &SinkContext, items: &Items<T>) -> Result<Text, BoxError> {
        let mut bytes = Vec::new();
        let (mut columns, mut bounds) = (Vec::new(), Vec::new());
        for json in as_json(items) {
            let fields = serde_json::Deserializer::from_str(&json).deserialize_map(Fields);
            let (names, values) = fields.map_err(|_| shape("be a struct with named fields"))?;
            if bounds.is_empty() {
                let quoted = names.iter().map(|name| self.cell(name));
                bounds.push(record(&mut bytes, quoted));
                columns = names.iter().map(|name| name.get().to_owned()).collect();
            } else if !names.iter().map(|name| name.get()).eq(&columns) {
                return Err(shape("have the same fields as every other; skip none"));
            }
            let cells = values.into_iter().map(|value| self.cell(value));
            bounds.push(record(&mut bytes, cells));
        }
        let text = FileText { bytes, bounds };
        Ok(TextOutput::prepare(context, items, text))
    }

    async fn stage(
        &self,
        context: &SinkContext,
        slices: &[Slice<'_, Text>],
    ) -> Result<Option<Vec<u8>>, BoxError> {
        self.file.stage(context, slices, "csv").await
    }

    async fn write(
        &self,
        context: &SinkContext,
        tx: &mut Transaction,
        slices: &[Slice<'_, Text>],
    ) -> Result<(), BoxError> {
        let mut headers = slices.iter().map(|slice| slice.prepared.prepared.header());
        let first = headers.next();
        if headers.any(|header| Some(header) != first) {
            return Err(shape("have the same fields as every other; skip none"));
        }
        self.file.write(context, tx, slices).await
    }

    async fn publish(&self, context: &SinkContext, token: &[u8]) -> Result<(), BoxError> {
        self.file.publish(context, token).await
    }

    async fn finish(&self, context: &SinkContext, tx: &mut Transaction) -> Result<(), BoxError> {
        self.file.finish(context, tx).await
    }
}

fn shape(rule: &str) -> BoxError {
    format!("an item of a CSV file must {rule}").into()
}

/// Whether a spreadsheet would take `text` for a formula that can name a function, a cell or a program.
fn could_run(text: &str) -> bool {
    let is_of_numbers = |byte: u8| byte.is_ascii_digit() || b" +-.,()/%".contains(&byte);
    match text.as_bytes().first() {
        Some(b'=' | b'@' | b'\t' | b'\r') => true,
        Some(b'+' | b'-') => {
            !text.bytes().all(is_of_numbers) && !text.parse().is_ok_and(f64::is_finite)
        }
        _ => false,
    }
}

/// Writes one record, and returns where it ends.
fn record<'a>(bytes: &mut Vec<u8>, cells: impl Iterator<Item = Cow<'a, str>>) -> usize {
    let start = bytes.len();
    for (index, cell) in cells.enumerate() {
        bytes.extend((index > 0).then_some(b','));
        // Many readers, and ours, drop the spaces around a cell that has no quotes.
        if cell.contains([',', '"', '\r', '\n']) || cell.trim_ascii().len() < cell.len() {
            bytes.push(b'"');
            bytes.extend_from_slice(cell.replace('"', "\"\"").as_bytes());
            bytes.push(b'"');
        } else {
            bytes.extend_from_slice(cell.as_bytes());
        }
    }
    // An empty line would be no record.
    if bytes.len() == start {
        bytes.extend_from_slice(b"\"\"");
    }
    bytes.push(b'\n');
    bytes.len()
}

/// Reads an object's names and values, in their order.
struct Fields;

impl<'de> Visitor<'de> for Fields {
    type Value = (Vec<&'de RawValue>, Vec<&'de RawValue>);

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        std::iter::from_fn(|| map.next_entry::<&RawValue, &RawValue>().transpose()).collect()
    }
}
