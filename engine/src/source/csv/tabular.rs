//! CSV files as a source of untyped rows.

use std::sync::Arc;

use super::Csv;
use super::census::{self, Census};
use super::findings::{Findings, Trailing};
use super::layout::Layout;
use super::parser::Rows;
use crate::BoxError;
use crate::source::files::{FileError, Grammar, Tally, Text};
use crate::source::infer::{self, Census as _};
use crate::source::notation::{Reading, excerpt};
use crate::source::{Column, RawRecords, Row, Schema, Tabular};

impl Tabular for Csv<Row> {
    async fn infer(&self) -> Result<Vec<Column>, BoxError> {
        let source = self.clone();
        infer::columns(&self.files, move |text: &mut Text| source.census(text)).await
    }

    fn schema(mut self, schema: Schema) -> Self {
        self.dialect.schema = Some(Arc::new(schema));
        self.last = Default::default();
        self
    }

    async fn dialect(&self) -> Result<Vec<String>, BoxError> {
        let mut source = self.clone();
        if (self.dialect.schema.as_ref()).is_none_or(|it| it.columns().is_empty()) {
            let untyped = self.clone();
            let begin = move |text: &mut Text| untyped.census(text);
            let Some((_, passed)) = infer::first(&self.files, begin).await? else {
                return Ok(Vec::new());
            };
            let columns = passed.tally.columns()?.into_iter();
            let columns = columns.map(|it| Column::new(it.name, it.classes.column_type()));
            source = source.schema(Schema::new(columns).guessed());
        }
        let begin = move |text: &mut Text| {
            let layout = source.layout(text)?;
            Ok((grammar(&layout), layout))
        };
        let Some((name, passed)) = infer::first(&self.files, begin).await? else {
            return Ok(Vec::new());
        };
        let mut layout = Arc::unwrap_or_clone(passed.tally);
        layout.recall(&Findings::decode(&passed.findings)?);
        let packing = match layout.dialect.is_sheet {
            true => Vec::new(),
            false => self.files.packing(&name).await?,
        };
        Ok([packing, phrases(&layout)].concat())
    }
}

impl Csv<Row> {
    fn census(&self, text: &mut Text) -> Result<(Box<dyn Grammar>, Census), FileError> {
        let layout = self.layout_by(text, census::layout)?;
        Ok((grammar(&layout), Census::new(layout)))
    }
}

fn grammar(layout: &Layout) -> Box<dyn Grammar> {
    Box::new(Rows::new(layout.clone()))
}

/// The survey learns all that a layout needs of the rows.
impl Tally for Layout {
    fn add(&self, _: &RawRecords, _: &str) {}
}

fn phrases(layout: &Layout) -> Vec<String> {
    let delimiter = match layout.syntax.delimiter {
        _ if layout.dialect.is_sheet => "workbook".to_owned(),
        _ if layout.columns.len() == 1 => "one column".to_owned(),
        b'\t' => "delimiter tab".to_owned(),
        other => format!("delimiter `{}`", other.escape_ascii()),
    };
    let header = match layout.header_line {
        Some(line) => format!("header on line {line}"),
        None => "no header".to_owned(),
    };
    let trailing = layout.trailing.map(|trailing| match trailing {
        Trailing::Header => "a delimiter ends the header",
        Trailing::Rows => "a delimiter ends each row",
    });
    let escapes = layout.syntax.backslash.then_some("backslash escapes");
    let readings = layout.fields.iter().filter_map(|field| {
        let reading = match field.reading? {
            Reading::DecimalComma => "decimal comma",
            Reading::DayFirst => "day first",
            Reading::MonthFirst => "month first",
            Reading::DecimalPoint | Reading::Unsurveyed => return None,
        };
        Some(format!(
            "{reading} in {}",
            excerpt(&layout.names[field.column])
        ))
    });
    let others = trailing.into_iter().chain(escapes).map(str::to_owned);
    [delimiter, header]
        .into_iter()
        .chain(others)
        .chain(readings)
        .collect()
}
