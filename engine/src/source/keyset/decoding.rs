//! The two ways from a row to an item.

use std::borrow::Cow;
use std::sync::Arc;

use braidway_store::{Key, NamedValues, PageRow, Pager, Shape};
use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::source::lines::parse_json;
use crate::source::{Records, Schema};
use crate::{BoxError, Row};

/// Marks a [`Keyset`](super::Keyset) that makes its items with sqlx's `FromRow`.
#[derive(Clone, Copy, Debug)]
pub struct BySqlx;

/// Marks a [`Keyset`](super::Keyset) that makes its items with [serde](super::Keyset::serde).
#[derive(Clone, Copy, Debug)]
pub struct BySerde;

/// How rows become `T`s.
#[diagnostic::on_unimplemented(
    message = "a `Keyset` cannot make a `{T}` of a row",
    note = "derive `FromRow`, `Serialize` and `Deserialize`, or derive `Deserialize` and call `.serde()`; for a `Row`, call `.untyped()`"
)]
pub trait Decoding<T>: 'static {
    const SHAPE: Shape;
    type Page: Records<Item = T>;

    /// The rows of a page, whose first has the line `first`. Only untyped rows have a schema.
    fn page(
        pager: &Pager,
        rows: &[(Key, PageRow)],
        first: u64,
        schema: Option<&Arc<Schema>>,
    ) -> Result<Self::Page, BoxError>;

    /// Makes an item of a reject's content.
    fn parse(json: &str, schema: Option<&Arc<Schema>>) -> Result<T, BoxError>;
}

impl<T: Row + Serialize + DeserializeOwned + Send + 'static> Decoding<T> for BySqlx {
    const SHAPE: Shape = Shape::Typed;
    type Page = Items<T>;

    fn page(
        _: &Pager,
        rows: &[(Key, PageRow)],
        first: u64,
        _: Option<&Arc<Schema>>,
    ) -> Result<Self::Page, BoxError> {
        let (mut items, mut contents) = (Vec::new(), Vec::new());
        for (key, row) in rows {
            let item = row.decode::<T>();
            let item = item.map_err(|cause| format!("in the row with key {key}, {cause}"))?;
            contents.push(serde_json::to_string(&item)?);
            items.push(Some(item));
        }
        Ok(Items {
            first,
            items: Mutex::new(items),
            contents,
        })
    }

    fn parse(json: &str, _: Option<&Arc<Schema>>) -> Result<T, BoxError> {
        Ok(parse_json(json)?)
    }
}

#[derive(Debug)]
pub struct Items<T> {
    first: u64,
    /// Each is handed over as it was decoded, since JSON would lose a NaN.
    items: Mutex<Vec<Option<T>>>,
    contents: Vec<String>,
}

impl<T: DeserializeOwned + Send + 'static> Records for Items<T> {
    type Item = T;

    fn count(&self) -> usize {
        self.contents.len()
    }

    fn size(&self) -> usize {
        self.contents.iter().map(String::len).sum()
    }

    fn parse(&self, index: usize) -> Result<T, BoxError> {
        let item = self.items.lock()[index].take();
        Ok(item.map_or_else(|| parse_json(&self.contents[index]), Ok)?)
    }

    fn line(&self, index: usize) -> u64 {
        self.first + index as u64
    }

    fn bytes(&self, index: usize) -> Cow<'_, [u8]> {
        self.contents[index].as_bytes().into()
    }
}

impl<T: DeserializeOwned + 'static> Decoding<T> for BySerde {
    const SHAPE: Shape = Shape::Values;
    type Page = Values<T>;

    fn page(
        pager: &Pager,
        rows: &[(Key, PageRow)],
        first: u64,
        _: Option<&Arc<Schema>>,
    ) -> Result<Self::Page, BoxError> {
        let rows = rows.iter().map(|(_, row)| pager.values(row));
        Ok(Values {
            first,
            rows: rows.collect::<Result<_, _>>()?,
            parse: NamedValues::parse,
        })
    }

    fn parse(json: &str, _: Option<&Arc<Schema>>) -> Result<T, BoxError> {
        Ok(parse_json::<NamedValues>(json)?.parse()?)
    }
}

#[derive(Debug)]
pub struct Values<T> {
    first: u64,
    rows: Vec<NamedValues>,
    parse: fn(&NamedValues) -> serde_json::Result<T>,
}

impl<T: 'static> Records for Values<T> {
    type Item = T;

    fn count(&self) -> usize {
        self.rows.len()
    }

    fn size(&self) -> usize {
        self.rows.iter().map(NamedValues::size).sum()
    }

    fn parse(&self, index: usize) -> Result<T, BoxError> {
        Ok((self.parse)(&self.rows[index])?)
    }

    fn line(&self, index: usize) -> u64 {
        self.first + index as u64
    }

    fn bytes(&self, index: usize) -> Cow<'_, [u8]> {
        let json = serde_json::to_vec(&self.rows[index]);
        json.expect("every value has a form in JSON").into()
    }
}
