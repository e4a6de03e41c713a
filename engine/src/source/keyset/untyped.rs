//! Untyped rows, and the types of their columns.

use std::borrow::Cow;
use std::sync::Arc;

use braidway_store::{Key, PageRow, Pager, Shape};
use serde::Serializer;

use super::cell::{Cell, Content};
use super::decoding::Decoding;
use super::input::Input;
use crate::BoxError;
use crate::source::Records;
use crate::source::row::{Binding, Column, ColumnType, Row, Schema, Value};

/// Marks a [`Keyset`](super::Keyset) that gives [untyped](super::Keyset::untyped) rows.
#[derive(Clone, Copy, Debug)]
pub struct Untyped;

impl Decoding<Row> for Untyped {
    const SHAPE: Shape = Shape::Values;
    type Page = Page;

    fn page(
        pager: &Pager,
        rows: &[(Key, PageRow)],
        first: u64,
        schema: Option<&Arc<Schema>>,
    ) -> Result<Page, BoxError> {
        let rows = rows.iter().map(|(_, row)| cells(pager, row));
        Ok(Page {
            first,
            mapping: Mapping::new(pager.names().clone(), schema)?,
            rows: rows.collect::<Result<_, _>>()?,
        })
    }

    fn parse(json: &str, schema: Option<&Arc<Schema>>) -> Result<Row, BoxError> {
        let Content(names, cells) = serde_json::from_str(json)?;
        Mapping::new(names.into(), schema)?.row(&cells)
    }
}

fn cells(pager: &Pager, row: &PageRow) -> Result<Vec<Cell>, BoxError> {
    let values = pager.columns().zip(pager.values(row)?.into_values());
    let cells = values.map(|(column, value)| Cell::new(ColumnType::of(column.data_type), value));
    Ok(cells.collect())
}

/// How a query's columns become those of a row.
#[derive(Debug)]
struct Mapping {
    names: Arc<[String]>,
    /// With the index of the schema's column for each of the row's.
    schema: Option<(Arc<Schema>, Binding, Vec<usize>)>,
}

impl Mapping {
    fn new(names: Arc<[String]>, schema: Option<&Arc<Schema>>) -> Result<Self, BoxError> {
        let Some(schema) = schema else {
            return Ok(Self {
                names,
                schema: None,
            });
        };
        let (binding, mut columns) = (schema.bind(&names)?, Vec::new());
        for &input in binding.inputs() {
            columns.extend(schema.find(&names[input])?);
        }
        let schema = Some((schema.clone(), binding, columns));
        Ok(Self { names, schema })
    }

    fn row(&self, cells: &[Cell]) -> Result<Row, BoxError> {
        let Some((schema, binding, columns)) = &self.schema else {
            return Ok(Row::new(
                self.names.clone(),
                cells.iter().map(Cell::value).collect(),
            ));
        };
        let mut values = Vec::with_capacity(columns.len());
        for (&input, &column) in binding.inputs().iter().zip(columns) {
            values.push(cells[input].value_for(&schema.columns()[column])?);
        }
        Ok(Row::new(binding.names().clone(), values))
    }
}

#[derive(Debug)]
pub struct Page {
    first: u64,
    mapping: Mapping,
    rows: Vec<Vec<Cell>>,
}

impl Records for Page {
    type Item = Row;

    fn count(&self) -> usize {
        self.rows.len()
    }

    fn size(&self) -> usize {
        self.rows.iter().flatten().map(Cell::size).sum()
    }

    fn parse(&self, index: usize) -> Result<Row, BoxError> {
        self.mapping.row(&self.rows[index])
    }

    fn line(&self, index: usize) -> u64 {
        self.first + index as u64
    }

    fn bytes(&self, index: usize) -> Cow<'_, [u8]> {
        let mut json = serde_json::Serializer::new(Vec::new());
        let written = json.collect_map(self.mapping.names.iter().zip(&self.rows[index]));
        written.expect("every cell has a form in JSON");
        json.into_inner().into()
    }
}

/// The columns as they are declared. Those of SQLite may hold anything, so all its rows are read.
pub(super) async fn infer(input: &Input) -> Result<Vec<Column>, BoxError> {
    let pager = input.pager().await?;
    let mut columns = Vec::from_iter(pager.columns().map(Column::of));
    if input.store().await?.file().is_none() {
        return Ok(columns);
    }
    pager.check_nulls().await?;
    let (mut found, mut after) = (vec![Found::default(); columns.len()], None);
    loop {
        let mut page = pager
            .page(Shape::Values, [after.as_ref(), None], input.page_rows)
            .await?;
        for (_, row) in &page {
            for ((found, column), cell) in found.iter_mut().zip(&columns).zip(cells(pager, row)?) {
                found.add(&cell.value(), column.column_type);
            }
        }
        match page.pop() {
            Some((last, _)) => after = Some(last),
            None => break,
        }
    }
    for (column, found) in columns.iter_mut().zip(found) {
        column.column_type = found.column_type(column.column_type);
    }
    Ok(columns)
}

/// What the values of one column have been.
#[derive(Clone, Default)]
struct Found {
    narrowest: Option<ColumnType>,
    /// Whether a float would not hold one of them.
    is_no_float: bool,
}

impl Found {
    fn add(&mut self, value: &Value, declared: ColumnType) {
        if let Some(mut own) = value.column_type() {
            if own == ColumnType::Text && declared.holds(value) {
                own = declared;
            }
            self.narrowest = Some(self.narrowest.map_or(own, |it| it.widen(own)));
            self.is_no_float |= !ColumnType::Float.holds(value);
        }
    }

    /// The declared type, if that says more than text does and holds them all.
    fn column_type(self, declared: ColumnType) -> ColumnType {
        match self.narrowest {
            None => declared,
            Some(own) if declared != ColumnType::Text && declared.widen(own) == declared => {
                declared
            }
            Some(ColumnType::BigDecimal) if !self.is_no_float => ColumnType::Float,
            Some(own) => own,
        }
    }
}
