//! Items as the records of a CSV file.

use std::borrow::Cow;
use std::fmt;
use std::path::PathBuf;

use serde::de::{MapAccess, Visitor};
use serde::{Deserializer, Serialize};
use serde_json::value::RawValue;

use super::file::as_json;
use super::file::output::{Lines, OutputFile};
use super::{Items, Sink, SinkContext, Slice};
use crate::{BoxError, Transaction};

/// A CSV file in UTF-8, with a header, that holds each item once.
///
/// The item is a struct, and each field is a column. `None` is an empty cell, and sequences, maps
/// and nested structs are JSON text. The file is kept as a [`JsonLinesFile`](super::JsonLinesFile) is.
///
/// A spreadsheet would run text that begins with `=`, `+`, `-`, `@`, a tab or a carriage return as
/// a formula. Unless it is a number, such text gets a `'` before it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CsvFile {
    file: OutputFile,
    verbatim: bool,
}

impl CsvFile {
    /// A file that does not exist yet, is empty, or was begun by the run that is being resumed.
    pub fn create(path: impl Into<PathBuf>) -> Self {
        Self {
            file: OutputFile(path.into()),
            verbatim: false,
        }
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
        let formula = text.starts_with(['=', '+', '-', '@', '\t', '\r'])
            && !text.parse().is_ok_and(f64::is_finite);
        if formula && !self.verbatim {
            text.insert(0, '\'');
        }
        text.into()
    }
}

impl<T: Serialize> Sink<T> for CsvFile {
    type Prepared = Lines;

    fn prepare(&self, _: &SinkContext, items: &Items<T>) -> Result<Lines, BoxError> {
        let mut writer = csv::Writer::from_writer(Vec::new());
        let (mut columns, mut bounds) = (Vec::new(), Vec::new());
        for json in as_json(items) {
            let fields = serde_json::Deserializer::from_str(&json).deserialize_map(Fields);
            let (names, values) = fields.map_err(|_| shape("be a struct with named fields"))?;
            if bounds.is_empty() {
                let quoted = names.iter().map(|name| self.cell(name));
                bounds.push(record(&mut writer, quoted)?);
                columns = names.iter().map(|name| name.get().to_owned()).collect();
            } else if !names.iter().map(|name| name.get()).eq(&columns) {
                return Err(shape("have the same fields as every other; skip none"));
            }
            let cells = values.into_iter().map(|value| self.cell(value));
            bounds.push(record(&mut writer, cells)?);
        }
        let bytes = writer.into_inner().expect("a vector takes every write");
        Ok(Lines { bytes, bounds })
    }

    async fn stage(
        &self,
        context: &SinkContext,
        _: &[Slice<'_, Lines>],
    ) -> Result<Option<Vec<u8>>, BoxError> {
        self.file.claim(context).await.map(|()| None)
    }

    async fn write(
        &self,
        context: &SinkContext,
        tx: &mut Transaction,
        slices: &[Slice<'_, Lines>],
    ) -> Result<(), BoxError> {
        let header = slices[0].prepared.header();
        if slices.iter().any(|slice| slice.prepared.header() != header) {
            return Err(shape("have the same fields as every other; skip none"));
        }
        self.file.append(context, tx, slices).await
    }

    async fn finish(&self, context: &SinkContext, tx: &mut Transaction) -> Result<(), BoxError> {
        self.file.finish(context, tx).await
    }
}

fn shape(rule: &str) -> BoxError {
    format!("an item of a CSV file must {rule}").into()
}

/// Writes one record, and returns where it ends.
fn record<'a>(
    writer: &mut csv::Writer<Vec<u8>>,
    mut cells: impl Iterator<Item = Cow<'a, str>>,
) -> Result<usize, BoxError> {
    cells.try_for_each(|cell| writer.write_field(&*cell))?;
    writer.write_record(None::<&str>)?;
    writer.flush()?;
    Ok(writer.get_ref().len())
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
