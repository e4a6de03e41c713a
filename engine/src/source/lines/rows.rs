//! JSON objects as the rows of a schema.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use parking_lot::RwLock;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::members::{Json, Members, number};

use crate::source::notation::{
    Unclear, Unfit, Zone, exact_integer, float_if_exact, is_null_word, read_for,
};
use crate::source::row::{Column, ColumnType, Row, Schema, SchemaError, Value};

/// About how much memory the remembered shapes may take. They are all forgotten at that.
const MAX_SHAPE_BYTES: usize = 4 << 20;

/// Makes rows of records, and remembers what it has made of each list of members.
pub(super) struct RowReader {
    pub(super) schema: Schema,
    /// That of timestamps that have no offset.
    pub(super) zone: Option<Zone>,
    shapes: RwLock<Shapes>,
}

#[derive(Default)]
struct Shapes {
    /// By a hash of their members.
    known: HashMap<u64, Arc<Shape>>,
    /// Members in another order make rows with the same names.
    names: HashSet<Arc<[String]>>,
    bytes: usize,
}

/// The rows of records that have the same members.
pub(super) struct Shape {
    members: Vec<String>,
    names: Arc<[String]>,
    /// For each of those, its member and the index of its column, if it has one.
    pub(super) sources: Vec<(usize, Option<usize>)>,
}

impl RowReader {
    pub(super) fn new(schema: Schema, zone: Option<Zone>) -> Self {
        let shapes = RwLock::default();
        Self {
            schema,
            zone,
            shapes,
        }
    }

    pub(super) fn read(&self, record: &str) -> Result<Row, String> {
        let members = Members::parse(record)?;
        let shape = self.shape(&members)?;
        let mut values = Vec::with_capacity(shape.sources.len());
        for &(member, column) in &shape.sources {
            let (name, json) = &members.0[member];
            let value = self.value(json, column).map_err(|problem| {
                let name = name[..name.floor_char_boundary(200)].escape_debug();
                format!("field `{name}`: {problem}")
            });
            values.push(value?);
        }
        Ok(Row::new(shape.names.clone(), values))
    }

    pub(super) fn shape(&self, members: &Members<'_>) -> Result<Arc<Shape>, String> {
        let hash = (members.names()).fold(0, |hash, it| xxh3_64_with_seed(it.as_bytes(), hash));
        let known = self.shapes.read().known.get(&hash).cloned();
        if let Some(shape) = known.filter(|it| members.names().eq(&it.members)) {
            return Ok(shape);
        }
        let mut shape = Shape::new(members, &self.schema)?;
        let mut shapes = self.shapes.write();
        if shapes.bytes > MAX_SHAPE_BYTES {
            *shapes = Shapes::default();
        }
        shapes.bytes += members.names().map(|it| 2 * it.len() + 100).sum::<usize>();
        match shapes.names.get(&shape.names) {
            Some(names) => shape.names = names.clone(),
            None => drop(shapes.names.insert(shape.names.clone())),
        }
        let shape = Arc::new(shape);
        shapes.known.insert(hash, shape.clone());
        Ok(shape)
    }

    /// The value of a member, given the index of its column.
    pub(super) fn value(&self, json: &str, column: Option<usize>) -> Result<Value, String> {
        use ColumnType::{
            BigDecimal, Bool, Date, DateTime, Decimal, Float, Integer, Text, Timestamp,
        };
        let column = column.map(|index| &self.schema.columns()[index]);
        let column_type = column.map(Column::column_type);
        let is_guessed = column.is_some_and(Column::is_guessed);
        let read = |text: &str, column| {
            read_for(text, column, None, self.zone.as_ref()).map_err(|unfit| match unfit {
                // These would name settings that only CSV has.
                Unfit::Unclear(Unclear::Ambiguous(_)) => {
                    "it can be read in two ways; write dates like 2024-03-21".to_owned()
                }
                Unfit::Unclear(_) => "expected a number written like 1234.5".to_owned(),
                unfit => unfit.to_string(),
            })
        };
        if column_type == Some(ColumnType::Json) && json != "null" {
            return Ok(Value::Json(json.to_owned()));
        }
        let own = match (Json::of(json)?, column_type) {
            (Json::Null, _) => return Ok(Value::Null),
            (Json::Number, _) if column.is_some_and(|it| it.is_typeless) => {
                return Ok(number(json).into_plain_number());
            }
            (Json::Bool(_) | Json::Number, Some(Text)) => return Ok(Value::Text(json.to_owned())),
            (Json::String(text), _) => {
                return match column.map(|it| (it, it.column_type)) {
                    None | Some((_, Text)) => Ok(Value::Text(text.into_owned())),
                    Some((_, Bool | Integer | Decimal | BigDecimal | Float)) if is_guessed => {
                        Ok(Value::Text(text.into_owned()))
                    }
                    _ if !is_guessed && (text.is_empty() || is_null_word(&text)) => Ok(Value::Null),
                    Some((column, _)) => read(&text, column),
                };
            }
            (Json::Nested, _) => Value::Json(json.to_owned()),
            (Json::Bool(truth), _) => Value::Bool(truth),
            (Json::Number, _) => number(json),
        };
        let Some(column) = column else {
            return Ok(own);
        };
        let column_type = column.column_type;
        let whole = || exact_integer(json)?.parse().ok().map(Value::Integer);
        match (own, column_type) {
            (own @ Value::Integer(_), Integer)
            | (own @ Value::Decimal(_), Decimal | BigDecimal)
            | (own @ Value::Bool(_), Bool)
            | (own @ Value::Json(_), Text) => Ok(own),
            (Value::Integer(whole), Decimal | BigDecimal) => Ok(Value::Decimal(whole.to_string())),
            (own @ Value::Decimal(_), Integer) if is_guessed => Ok(whole().unwrap_or(own)),
            (own @ (Value::Integer(_) | Value::Decimal(_)), Float) if is_guessed => {
                Ok(float_if_exact(own))
            }
            (own @ Value::Json(_), _)
            | (own @ (Value::Integer(_) | Value::Decimal(_)), DateTime)
                if is_guessed =>
            {
                Ok(own)
            }
            _ if is_guessed => Ok(Value::Text(json.to_owned())),
            (Value::Decimal(_), Integer) => {
                whole().ok_or_else(|| "expected a whole number of 64 bits".to_owned())
            }
            (Value::Integer(_) | Value::Decimal(_), Float | Bool) => read(json, column),
            (_, Date | DateTime | Timestamp) => {
                Err("expected a date as a string, like \"2024-03-21\"".to_owned())
            }
            _ => Err(format!("expected a value of the type {column_type}")),
        }
    }
}

impl Shape {
    fn new(members: &Members<'_>, schema: &Schema) -> Result<Self, String> {
        // The schema's columns come first and in its order, and then the others in that of their names.
        let mut places = Vec::new();
        for (member, name) in members.names().enumerate() {
            match schema.find(name) {
                Ok(None) => {}
                Ok(Some(index)) => places.push((Ok(index), member)),
                Err(_) => places.push((Err(name), member)),
            }
        }
        places.sort_unstable();
        let name = |place: Result<usize, &str>| {
            (place.map_or_else(|own| own, |index| schema.columns()[index].name())).to_owned()
        };
        if let Some([(place, one), (_, other)]) = places.array_windows().find(|[a, b]| a.0 == b.0) {
            let [one, other] = [one, other].map(|&at| members.0[at].0.to_string());
            return Err(SchemaError::Twice(one, other, name(*place)).to_string());
        }
        // A member that the schema lacks may be the missing one, and stops the run.
        let is_present = |index| places.iter().any(|it| it.0 == Ok(index) || it.0.is_err());
        let mut columns = schema.columns().iter().enumerate();
        if let Some((_, column)) = columns.find(|(at, it)| it.is_required && !is_present(*at)) {
            return Err(format!("missing field `{}`", column.name().escape_debug()));
        }
        let source = |&(place, member): &(Result<usize, &str>, usize)| (member, place.ok());
        Ok(Self {
            members: members.names().map(str::to_owned).collect(),
            names: places.iter().map(|&(place, _)| name(place)).collect(),
            sources: places.iter().map(source).collect(),
        })
    }
}
