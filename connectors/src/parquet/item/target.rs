//! Which of a file's columns an item is made of, and whether it can be.

use std::any::{Any, TypeId};
use std::sync::Arc;

use braidway::BoxError;
use braidway::source::{Column, ColumnType, Row, Schema, SchemaError};
use serde::de::{DeserializeOwned, DeserializeSeed, Deserializer, MapAccess, Visitor};
use serde::forward_to_deserialize_any;

use super::fields::{Key, denies, fields_of};
use super::fit::{fit, needs_no_fitting, own};
use super::json::parse_record;
use super::unfit::Unfit;
use crate::parquet::datum::Datum;
use crate::parquet::decode::Node;
use crate::parquet::error::FileError;

/// What the items of a source need.
#[derive(Debug)]
pub(in crate::parquet) enum Target {
    /// Untyped rows, with the columns of the schema or else all.
    Rows(Option<Schema>),
    /// A struct, with the key of each of its fields.
    Fields(Schema, Keys),
    /// A type that lists no fields, and so gets all columns under their own names.
    Map,
}

#[derive(Debug)]
pub(in crate::parquet) struct Keys(Vec<Key>);

/// A target for one list of columns.
pub(in crate::parquet) struct Mapping {
    /// The indexes of the columns that are used, and their names there.
    pub(in crate::parquet) inputs: Vec<usize>,
    pub(in crate::parquet) names: Vec<String>,
    making: Making,
}

/// These have an entry for each column that is used.
enum Making {
    /// The values keep their own types. These are the row's names.
    Own(Arc<[String]>),
    /// Each column comes with whether it takes every value as it is.
    Fitted(Arc<[String]>, Vec<(Column, bool)>),
    Serde(Vec<Key>),
}

impl Target {
    pub(in crate::parquet) fn of<T: DeserializeOwned + 'static>() -> Self {
        if TypeId::of::<T>() == TypeId::of::<Row>() {
            return Self::Rows(None);
        }
        let (columns, keys): (Vec<_>, Vec<_>) = fields_of::<T>().into_iter().unzip();
        match keys.is_empty() {
            true => Self::Map,
            false => Self::Fields(Schema::new(columns), Keys(keys)),
        }
    }

    /// Matches columns by their names.
    pub(in crate::parquet) fn bind<T: DeserializeOwned>(
        &self,
        names: &[String],
    ) -> Result<Mapping, String> {
        let index = |schema: &Schema, input: usize| schema.find(&names[input]).ok().flatten();
        let (inputs, making) = match self {
            Self::Rows(None) | Self::Map => {
                let mut sorted = Vec::from_iter(names);
                sorted.sort_unstable();
                if let Some(pair) = sorted.windows(2).find(|pair| pair[0] == pair[1]) {
                    return Err(format!("two columns are named {:?}; rename one", pair[0]));
                }
                let making = match self {
                    Self::Map => Making::Serde(names.iter().cloned().map(Key::Name).collect()),
                    _ => Making::Own(names.into()),
                };
                (Vec::from_iter(0..names.len()), making)
            }
            Self::Rows(Some(schema)) => {
                let binding = schema.bind(names).map_err(|error| error.to_string())?;
                let indexes = binding
                    .inputs()
                    .iter()
                    .filter_map(|&input| index(schema, input));
                let columns = indexes
                    .map(|index| &schema.columns()[index])
                    .map(|column| (column.clone(), column.is_guessed()))
                    .collect();
                let making = Making::Fitted(binding.names().clone(), columns);
                (binding.inputs().to_vec(), making)
            }
            Self::Fields(schema, Keys(keys)) => {
                let is_known = |input: &usize| {
                    !matches!(schema.find(&names[*input]), Err(SchemaError::Unknown(_)))
                };
                let (known, unknown): (Vec<_>, Vec<_>) = (0..names.len()).partition(is_known);
                if let Some(name) = unknown
                    .first()
                    .map(|&it| &names[it])
                    .filter(|it| denies::<T>(it))
                {
                    return Err(format!(
                        "column {name:?} is no field of the items, which deny unknown fields; add it"
                    ));
                }
                let binding = schema.bind(&Vec::from_iter(known.iter().map(|&it| &names[it])));
                let binding = binding.map_err(|error| error.to_string())?;
                let inputs = Vec::from_iter(binding.inputs().iter().map(|&it| known[it]));
                let indexes = inputs.iter().filter_map(|&input| index(schema, input));
                let keys = indexes.map(|index| keys[index].clone()).collect();
                (inputs, Making::Serde(keys))
            }
        };
        Ok(Mapping {
            names: inputs.iter().map(|&input| names[input].clone()).collect(),
            inputs,
            making,
        })
    }

    /// Makes an item of a [record](super::record).
    pub(in crate::parquet) fn parse<T: DeserializeOwned + 'static>(
        &self,
        record: &[u8],
    ) -> Result<T, BoxError> {
        let mut record = parse_record(record)?;
        let mapping = self.bind::<T>(&record.names)?;
        let take =
            |at: usize| std::mem::replace(&mut record.values[mapping.inputs[at]], Datum::NULL);
        Ok(mapping.item(take)?)
    }
}

impl Mapping {
    /// Decides once, from the types of a file's columns, which of them need no check of each value.
    pub(in crate::parquet) fn for_file(mut self, file: &[Node]) -> Self {
        if let Making::Fitted(_, columns) = &mut self.making {
            for ((column, takes_all), &input) in columns.iter_mut().zip(&self.inputs) {
                *takes_all = needs_no_fitting(&file[input], column);
            }
        }
        self
    }

    /// Makes an item, given the datum of each column that is used.
    #[inline]
    pub(in crate::parquet) fn item<T: DeserializeOwned + 'static>(
        &self,
        mut datum: impl FnMut(usize) -> Datum,
    ) -> Result<T, Unfit> {
        let mut values = Vec::new();
        let named = |at: usize| move |unfit: Unfit| unfit.in_column(&self.names[at]);
        let names = match &self.making {
            Making::Serde(keys) => {
                let fail = |at: usize, unfit| named(at)(unfit);
                return T::deserialize(Cells::new(keys, datum, fail));
            }
            Making::Own(names) => {
                values.reserve_exact(names.len());
                for at in 0..names.len() {
                    values.push(own(datum(at), None).map_err(named(at))?);
                }
                names
            }
            Making::Fitted(names, columns) => {
                values.reserve_exact(names.len());
                for (at, (column, takes_all)) in columns.iter().enumerate() {
                    let value = match takes_all {
                        true => own(datum(at), Some(column.column_type())),
                        false => fit(datum(at), column),
                    };
                    values.push(value.map_err(named(at))?);
                }
                names
            }
        };
        let mut row = Some(Row::new(names.clone(), values));
        let item = (&mut row as &mut dyn Any).downcast_mut::<Option<T>>();
        Ok(item
            .and_then(Option::take)
            .expect("only a source of rows has a target of rows"))
    }

    /// Fails if no row with these columns can become an item. It gives `false` if only
    /// [real rows](Self::check_row) can show whether a field lacks its column.
    pub(in crate::parquet) fn check<T: DeserializeOwned + 'static>(
        &self,
        file: &[Node],
    ) -> Result<bool, FileError> {
        let example = |at: usize| file[self.inputs[at]].example();
        for (at, column) in self.inputs.iter().map(|&input| &file[input]).enumerate() {
            let (unfit, whose) = match &self.making {
                Making::Own(..) => break,
                Making::Fitted(_, columns) if columns[at].0.is_guessed() => continue,
                Making::Fitted(_, columns) => {
                    // A field may take JSON apart, and a column may not.
                    let example = match column.column_type() {
                        Some(ColumnType::Json) => Datum::List(Vec::new()),
                        _ => example(at),
                    };
                    (fit(example, &columns[at].0).err(), "column that it goes to")
                }
                Making::Serde(keys) => {
                    let mut own = None;
                    let keep = |_, unfit| {
                        own = Some(unfit);
                        Unfit::Value(String::new())
                    };
                    drop(T::deserialize(Cells::new(
                        &keys[at..=at],
                        |_| example(at),
                        keep,
                    )));
                    (own, "field")
                }
            };
            if let Some(unfit @ (Unfit::Type(_) | Unfit::Missing(_))) = unfit {
                return Err(FileError::Columns(format!(
                    "column {:?} is of type {}, which can never fit the {whose} ({unfit}); change \
                     the type of one of them",
                    column.name,
                    column.describe(),
                )));
            }
        }
        let is_known = !matches!(self.making, Making::Serde(_)) || self.check_row::<T>(example)?;
        match self.inputs.is_empty() {
            true => Err(FileError::Columns(
                "none of its columns is used; check their names".into(),
            )),
            false => Ok(is_known),
        }
    }

    /// Fails if a row shows that a field lacks its column, and gives `true` if it shows that none does.
    pub(in crate::parquet) fn check_row<T: DeserializeOwned + 'static>(
        &self,
        datum: impl FnMut(usize) -> Datum,
    ) -> Result<bool, FileError> {
        match self.item::<T>(datum) {
            Err(Unfit::Missing(field)) => Err(FileError::Columns(
                SchemaError::Missing(field.into()).to_string(),
            )),
            made => Ok(made.is_ok()),
        }
    }
}

/// A row as serde's map. `fail` makes the error of a cell into the row's.
struct Cells<'a, D, F> {
    keys: &'a [Key],
    next: usize,
    datum: D,
    fail: F,
}

impl<'a, D: FnMut(usize) -> Datum, F: FnMut(usize, Unfit) -> Unfit> Cells<'a, D, F> {
    fn new(keys: &'a [Key], datum: D, fail: F) -> Self {
        Self {
            keys,
            next: 0,
            datum,
            fail,
        }
    }
}

impl<'de, D: FnMut(usize) -> Datum, F: FnMut(usize, Unfit) -> Unfit> Deserializer<'de>
    for Cells<'_, D, F>
{
    type Error = Unfit;

    #[inline]
    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Unfit> {
        visitor.visit_map(self)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Result<V::Value, Unfit> {
        visitor.visit_newtype_struct(self)
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf option
        unit unit_struct seq tuple tuple_struct map struct enum identifier ignored_any
    }
}

impl<'de, D: FnMut(usize) -> Datum, F: FnMut(usize, Unfit) -> Unfit> MapAccess<'de>
    for Cells<'_, D, F>
{
    type Error = Unfit;

    #[inline]
    fn next_key_seed<K: DeserializeSeed<'de>>(
        &mut self,
        seed: K,
    ) -> Result<Option<K::Value>, Unfit> {
        let key = self.keys.get(self.next);
        key.map(|key| seed.deserialize(key)).transpose()
    }

    #[inline]
    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, Unfit> {
        let at = self.next;
        self.next += 1;
        let value = seed.deserialize((self.datum)(at));
        value.map_err(|unfit| (self.fail)(at, unfit))
    }
}
