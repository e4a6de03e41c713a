//! Items as the records of a CSV file.

use std::borrow::Cow;
use std::fmt;
use std::path::PathBuf;

use serde::de::{MapAccess, Visitor};
use serde::{Deserializer, Serialize};
use serde_json::value::RawValue;

use super::file::{Lines, to_json};
use super::{Flaw, Sink};
use crate::pipeline::batch::Action;

/// A CSV file in UTF-8, with a header, that holds each item once.
///
/// The item is a struct, and each field is a column. `None` is an empty cell, and sequences, maps
/// and nested structs are JSON text. The file is kept as a [`JsonLinesFile`](super::JsonLinesFile) is.
///
/// A spreadsheet would run text that begins with `=`, `+`, `-`, `@`, a tab or a carriage return as
/// a formula. Unless it is a number, such text gets a `'` before it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CsvFile {
    path: PathBuf,
    verbatim: bool,
}

impl CsvFile {
    /// A file that does not exist yet, is empty, or was begun by the run that is being resumed.
    pub fn create(path: impl Into<PathBuf>) -> Self {
        Self {
            path: path.into(),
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

impl<T: Serialize> From<CsvFile> for Sink<T> {
    fn from(file: CsvFile) -> Self {
        Self::new(move |offer| {
            let mut writer = csv::Writer::from_writer(Vec::new());
            let (mut columns, mut bounds) = (Vec::new(), Vec::new());
            offer.each(|item| {
                let json = to_json(item)?;
                let fields = serde_json::Deserializer::from_str(&json).deserialize_map(Fields);
                let (names, values) = fields.map_err(|_| shape("be a struct with named fields"))?;
                if bounds.is_empty() {
                    let quoted = names.iter().map(|name| file.cell(name));
                    bounds.push(record(&mut writer, quoted)?);
                    columns = names.iter().map(|name| name.get().to_owned()).collect();
                } else if !names.iter().map(|name| name.get()).eq(&columns) {
                    return Err(shape("have the same fields as every other; skip none"));
                }
                bounds.push(record(
                    &mut writer,
                    values.into_iter().map(|value| file.cell(value)),
                )?);
                Ok(())
            })?;
            let bytes = writer.into_inner().expect("a vector takes every write");
            Ok(Action::Append(Lines {
                path: file.path.clone(),
                bytes,
                bounds,
            }))
        })
    }
}

fn shape(rule: &str) -> Flaw {
    Flaw::Shape(format!("an item of a CSV file must {rule}"))
}

/// Writes one record, and returns where it ends.
fn record<'a>(
    writer: &mut csv::Writer<Vec<u8>>,
    mut cells: impl Iterator<Item = Cow<'a, str>>,
) -> Result<usize, Flaw> {
    cells
        .try_for_each(|cell| writer.write_field(&*cell))
        .and_then(|()| writer.write_record(None::<&str>))
        .and_then(|()| Ok(writer.flush()?))
        .map_err(|error| Flaw::Shape(error.to_string()))?;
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
