//! JSON files as a source of untyped rows.

use std::sync::Arc;

use super::JsonLines;
use super::census::Census;
use super::rows::RowReader;
use crate::BoxError;
use crate::source::files::{Format, Grammar, Tally, Text};
use crate::source::notation::Zone;
use crate::source::{Column, RawRecords, Row, Schema, Tabular, infer};

impl JsonLines<Row> {
    /// Names the time zone of times that have no offset in a column of timestamps, as
    /// [`Csv::time_zone`](crate::Csv::time_zone) does.
    #[must_use]
    pub fn time_zone(mut self, name: &str) -> Self {
        let (schema, zone) = (self.rows.schema.clone(), Zone::named(name));
        self.rows = Arc::new(RowReader::new(schema, Some(zone)));
        self
    }
}

impl Tabular for JsonLines<Row> {
    async fn infer(&self) -> Result<Vec<Column>, BoxError> {
        // What a schema cannot read is no fault here.
        let source = self.clone().schema(Schema::new([]));
        let begin =
            move |text: &mut Text| Ok((source.begin(text)? as Box<dyn Grammar>, Census::default()));
        infer::columns(&self.files, begin).await
    }

    fn schema(mut self, schema: Schema) -> Self {
        self.rows = Arc::new(RowReader::new(schema, self.rows.zone.clone()));
        self
    }

    async fn dialect(&self) -> Result<Vec<String>, BoxError> {
        let source = self.clone();
        let begin = move |text: &mut Text| {
            Ok((
                source.begin(text)? as Box<dyn Grammar>,
                IsArray(text.in_array),
            ))
        };
        let Some((name, passed)) = infer::first(&self.files, begin).await? else {
            return Ok(Vec::new());
        };
        let shape = match passed.tally.0 {
            true => "one JSON array",
            false => "a JSON object on each line",
        };
        Ok([vec![shape.to_owned()], self.files.packing(&name).await?].concat())
    }
}

/// Whether a file is one array.
struct IsArray(bool);

impl Tally for IsArray {
    fn add(&self, _: &RawRecords, _: &str) {}
}
