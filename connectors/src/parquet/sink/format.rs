//! Parquet as a format of part files.

use std::ops::Range;
use std::sync::Arc;

use braidway::BoxError;
use braidway::pipeline::{Items, PartFormat};
use serde::Serialize;

use super::file;
use super::retype::unsettled;
use super::shape::{Field, Shape};
use super::shred::Shredder;
use super::values::Values;

/// Items in Parquet's columns.
#[derive(Debug)]
pub struct Columns(Vec<Values>);

#[derive(Debug)]
pub(super) struct Format {
    /// Or why there is none.
    shape: Result<Shape, String>,
    signature: String,
}

impl Format {
    pub(super) fn new(fields: Result<Vec<Field>, String>) -> Self {
        let shape = fields.and_then(checked).map(Shape::of_fields);
        let signature = shape.as_ref().map(Shape::signature).unwrap_or_default();
        Self { shape, signature }
    }

    fn shape(&self) -> Result<&Shape, BoxError> {
        Ok(self.shape.as_ref().map_err(String::as_str)?)
    }
}

fn checked(mut fields: Vec<Field>) -> Result<Vec<Field>, String> {
    if let Some(names) = unsettled(&mut fields) {
        return Err(format!(
            "one field has the names {names:?}, and its type does not show which are aliases; give \
             a `column` with the name under which it is written"
        ));
    }
    let is_repeated = |at: &usize| fields[..*at].iter().any(|it| it.name == fields[*at].name);
    match (0..fields.len()).find(is_repeated) {
        Some(at) => Err(format!("it has two columns {:?}", fields[at].name)),
        None if fields.is_empty() => Err("it has no columns; give `with_columns` some".into()),
        None => Ok(fields),
    }
}

impl<T: Serialize> PartFormat<T> for Format {
    type Prepared = Columns;
    const EXTENSION: &'static str = "parquet";

    fn prepare(&self, items: &Items<T>) -> Result<Columns, BoxError> {
        let shape = self.shape()?;
        let mut shredder = Shredder::new(shape);
        for (index, item) in items.iter().enumerate() {
            match shredder.add(shape, item) {
                Ok(()) => {}
                Err(fault) if fault.is_of_type => {
                    return Err(format!(
                        "{fault}; an item is a struct or a map, and a field that is not written as \
                         it is read needs its `column`, or else all need `with_columns`"
                    )
                    .into());
                }
                Err(fault) => items.refuse(index, fault),
            }
        }
        Ok(Columns(shredder.columns))
    }

    fn schema<'a>(&'a self, _: &'a Columns) -> &'a [u8] {
        self.signature.as_bytes()
    }

    fn encode(&self, items: &[(&Columns, Range<usize>)]) -> Result<Vec<u8>, BoxError> {
        let items = Vec::from_iter(items.iter().map(|(it, range)| (&*it.0, range.clone())));
        Ok(file::write(Arc::new(self.shape()?.schema()?), &items)?)
    }
}
