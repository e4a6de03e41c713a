//! The schema of the parts. It comes from a type or from the user's columns, and never from a value.
//!
//! Everything but a map's key may be null, so a field that serde skips needs no other schema.

use std::sync::Arc;

use braidway::source::{Column, ColumnType};
use parquet::basic::{LogicalType, Repetition, TimeUnit, Type as Physical};
use parquet::errors::Result;
use parquet::schema::types::Type;

const OPTIONAL: Repetition = Repetition::OPTIONAL;

/// The digits of a decimal. DuckDB and Spark read no more exactly.
pub(super) const PRECISION: u32 = 38;

/// Those of them that follow the point, unless a column says otherwise.
pub(super) const DEFAULT_SCALE: u32 = 18;

#[derive(Clone, Debug)]
pub(super) enum Shape {
    Leaf(Leaf),
    List(Box<Shape>),
    /// The key, which is a leaf, and the value.
    Map(Box<[Shape; 2]>),
    Struct(Vec<Field>),
}

#[derive(Clone, Debug)]
pub(super) struct Field {
    pub(super) name: String,
    /// Its other names, if it is not known under which it is written.
    pub(super) aliases: Vec<&'static str>,
    pub(super) shape: Shape,
    /// Whether the user gave its type, which some values may then lack.
    pub(super) is_given: bool,
    /// How many leaves the fields before it have.
    pub(super) offset: usize,
}

/// What one of Parquet's columns holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Leaf {
    Bool,
    Signed(u8),
    Unsigned(u8),
    Float32,
    Float64,
    /// With this many digits after the point.
    Decimal(u32),
    Date,
    Time(Unit),
    DateTime(Unit),
    Timestamp(Unit),
    Uuid,
    Bytes,
    Json,
    Text,
    /// Text that spells a value of any type.
    AnyText,
}

/// What a time counts, by its digits after the point.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Unit {
    Micros = 6,
    Nanos = 9,
}

impl Shape {
    pub(super) fn of_fields(mut fields: Vec<Field>) -> Self {
        let mut offset = 0;
        for field in &mut fields {
            field.offset = offset;
            offset += field.shape.leaves();
        }
        Self::Struct(fields)
    }

    /// What its lists and the values of its maps hold in the end, or else itself.
    pub(super) fn innermost(&mut self) -> &mut Self {
        match self {
            Self::List(element) => element.innermost(),
            Self::Map(entry) => entry[1].innermost(),
            _ => self,
        }
    }

    pub(super) fn leaves(&self) -> usize {
        match self {
            Self::Leaf(_) => 1,
            Self::List(element) => element.leaves(),
            Self::Map(entry) => 1 + entry[1].leaves(),
            Self::Struct(fields) => fields.last().map_or(0, |it| it.offset + it.shape.leaves()),
        }
    }

    /// What tells it from any other schema. The names of parts hold a hash of this, so it must stay
    /// the same from release to release.
    pub(super) fn signature(&self) -> String {
        match self {
            Self::Leaf(leaf) => leaf.signature(),
            Self::List(element) => format!("[{}]", element.signature()),
            Self::Map(entry) => format!("<{},{}>", entry[0].signature(), entry[1].signature()),
            Self::Struct(fields) => {
                let field =
                    |it: &Field| format!("{}:{}={},", it.name.len(), it.name, it.shape.signature());
                format!("({})", String::from_iter(fields.iter().map(field)))
            }
        }
    }

    /// Its type as the whole of a file.
    pub(super) fn schema(&self) -> Result<Type> {
        self.to_type("schema", None)
    }

    fn to_type(&self, name: &str, repetition: Option<Repetition>) -> Result<Type> {
        let group = |name, repetition: Option<_>, logical, fields: Vec<Type>| {
            let group = Type::group_type_builder(name).with_logical_type(logical);
            let group = group.with_fields(fields.into_iter().map(Arc::new).collect());
            match repetition {
                Some(repetition) => group.with_repetition(repetition).build(),
                None => group.build(),
            }
        };
        let (logical, fields) = match self {
            Self::Leaf(leaf) => return leaf.to_type(name, repetition.unwrap_or(OPTIONAL)),
            Self::List(element) => {
                let element = element.to_type("element", Some(OPTIONAL))?;
                let list = group("list", Some(Repetition::REPEATED), None, vec![element])?;
                (Some(LogicalType::List), vec![list])
            }
            Self::Map(entry) => {
                let key = entry[0].to_type("key", Some(Repetition::REQUIRED))?;
                let value = entry[1].to_type("value", Some(OPTIONAL))?;
                let entries = group(
                    "key_value",
                    Some(Repetition::REPEATED),
                    None,
                    vec![key, value],
                )?;
                (Some(LogicalType::Map), vec![entries])
            }
            Self::Struct(fields) => {
                let types = (fields.iter()).map(|it| it.shape.to_type(&it.name, Some(OPTIONAL)));
                (None, types.collect::<Result<_>>()?)
            }
        };
        group(name, repetition, logical, fields)
    }
}

impl Field {
    pub(super) fn traced(name: &str, shape: Shape) -> Self {
        Self {
            name: name.to_owned(),
            aliases: Vec::new(),
            shape,
            is_given: false,
            offset: 0,
        }
    }

    pub(super) fn given(column: &Column) -> Result<Self, String> {
        let (name, decimals) = (column.name(), column.decimals());
        let unit = match decimals {
            Some(7..) => Unit::Nanos,
            _ => Unit::Micros,
        };
        let leaf = match column.column_type() {
            ColumnType::Bool => Leaf::Bool,
            ColumnType::Integer => Leaf::Signed(64),
            ColumnType::Decimal | ColumnType::BigDecimal => match decimals {
                Some(scale) if scale > PRECISION => {
                    return Err(format!(
                        "column {name:?} has {scale} decimals, and a decimal has {PRECISION} \
                         digits in all; lower `with_decimals`, or make it text"
                    ));
                }
                scale => Leaf::Decimal(scale.unwrap_or(DEFAULT_SCALE)),
            },
            ColumnType::Float => Leaf::Float64,
            ColumnType::Date => Leaf::Date,
            ColumnType::Time => Leaf::Time(unit),
            ColumnType::DateTime => Leaf::DateTime(unit),
            ColumnType::Timestamp => Leaf::Timestamp(unit),
            ColumnType::Uuid => Leaf::Uuid,
            ColumnType::Bytes => Leaf::Bytes,
            ColumnType::Json => Leaf::Json,
            _ => Leaf::AnyText,
        };
        Ok(Self {
            is_given: true,
            ..Self::traced(name, Shape::Leaf(leaf))
        })
    }
}

impl Leaf {
    /// What its values are, for a message.
    pub(super) fn noun(self) -> &'static str {
        match self {
            Self::Bool => "booleans",
            Self::Signed(_) | Self::Unsigned(_) => "integers",
            Self::Float32 | Self::Float64 => "floats",
            Self::Decimal(_) => "decimals",
            Self::Date => "dates",
            Self::Time(_) => "times of day",
            Self::DateTime(_) => "dates and times",
            Self::Timestamp(_) => "timestamps",
            Self::Uuid => "UUIDs",
            Self::Bytes => "bytes",
            Self::Json => "JSON",
            Self::Text | Self::AnyText => "text",
        }
    }

    fn signature(self) -> String {
        let (kind, size) = match self {
            Self::Bool => ("bool", 0),
            Self::Signed(bits) => ("int", bits.into()),
            Self::Unsigned(bits) => ("uint", bits.into()),
            Self::Float32 => ("float", 32),
            Self::Float64 => ("float", 64),
            Self::Decimal(scale) => ("decimal", scale),
            Self::Date => ("date", 0),
            Self::Time(unit) => ("time", unit as u32),
            Self::DateTime(unit) => ("datetime", unit as u32),
            Self::Timestamp(unit) => ("timestamp", unit as u32),
            Self::Uuid => ("uuid", 0),
            Self::Bytes => ("bytes", 0),
            Self::Json => ("json", 0),
            Self::Text | Self::AnyText => ("text", 0),
        };
        format!("{kind}{size}")
    }

    fn to_type(self, name: &str, repetition: Repetition) -> Result<Type> {
        let of = |physical, logical| {
            let leaf = Type::primitive_type_builder(name, physical);
            leaf.with_repetition(repetition).with_logical_type(logical)
        };
        let integer = |bits: u8, is_signed| {
            let logical = Some(LogicalType::integer(bits as i8, is_signed));
            match bits {
                64 => of(Physical::INT64, logical),
                _ => of(Physical::INT32, logical),
            }
        };
        let long = |logical| of(Physical::INT64, Some(logical));
        let fixed = |logical| of(Physical::FIXED_LEN_BYTE_ARRAY, Some(logical)).with_length(16);
        let in_parquet = |unit| match unit {
            Unit::Micros => TimeUnit::MICROS,
            Unit::Nanos => TimeUnit::NANOS,
        };
        let leaf = match self {
            Self::Bool => of(Physical::BOOLEAN, None),
            Self::Signed(bits) => integer(bits, true),
            Self::Unsigned(bits) => integer(bits, false),
            Self::Float32 => of(Physical::FLOAT, None),
            Self::Float64 => of(Physical::DOUBLE, None),
            Self::Decimal(scale) => fixed(LogicalType::decimal(scale as i32, PRECISION as i32))
                .with_scale(scale as i32)
                .with_precision(PRECISION as i32),
            Self::Date => of(Physical::INT32, Some(LogicalType::Date)),
            Self::Time(unit) => long(LogicalType::time(false, in_parquet(unit))),
            Self::DateTime(unit) => long(LogicalType::timestamp(false, in_parquet(unit))),
            Self::Timestamp(unit) => long(LogicalType::timestamp(true, in_parquet(unit))),
            Self::Uuid => fixed(LogicalType::Uuid),
            Self::Bytes => of(Physical::BYTE_ARRAY, None),
            Self::Json => of(Physical::BYTE_ARRAY, Some(LogicalType::Json)),
            Self::Text | Self::AnyText => of(Physical::BYTE_ARRAY, Some(LogicalType::String)),
        };
        leaf.build()
    }
}
