//! A column as a tree of lists, maps and structs, and how its values are put together from its leaves.

use std::ops::Range;
use std::sync::Arc;

use braidway::source::ColumnType;
use parquet::basic::{ConvertedType, LogicalType, Repetition};
use parquet::schema::types::Type;

use super::kind::Kind;
use super::leaf::Leaf;
use crate::parquet::datum::Datum;

/// A column of a file, or a part of one.
#[derive(Clone, Debug, PartialEq)]
pub(in crate::parquet) struct Node {
    pub(in crate::parquet) name: String,
    /// Its primitive columns, among the file's.
    pub(super) leaves: Range<usize>,
    /// The definition level from which it is not null.
    defined: i16,
    form: Form,
}

#[derive(Clone, Debug, PartialEq)]
enum Form {
    Leaf(Kind),
    Struct(Arc<[String]>, Vec<Node>),
    /// These have the repetition level of each element after the first.
    List(i16, Box<Node>),
    /// Its elements are structs of a key and a value.
    Map(i16, Box<Node>),
    Unsupported,
}

/// The definition and repetition levels so far on the way down a schema.
#[derive(Clone, Copy)]
struct Levels(i16, i16);

impl Levels {
    fn repeated(self) -> Self {
        Self(self.0 + 1, self.1 + 1)
    }
}

fn repetition(field: &Type) -> Repetition {
    let info = Some(field.get_basic_info()).filter(|info| info.has_repetition());
    info.map_or(Repetition::REQUIRED, |info| info.repetition())
}

impl Node {
    pub(super) fn columns(schema: &Type) -> Vec<Self> {
        match schema.is_group() {
            true => Self::fields(schema, Levels(0, 0), &mut 0),
            false => Vec::new(),
        }
    }

    /// `next` is the index of the next primitive column.
    fn fields(group: &Type, levels: Levels, next: &mut usize) -> Vec<Self> {
        let fields = group.get_fields().iter();
        Vec::from_iter(fields.map(|field| Self::field(field, levels, next)))
    }

    fn field(field: &Type, levels: Levels, next: &mut usize) -> Self {
        match repetition(field) {
            Repetition::REQUIRED => Self::content(field, levels, next),
            Repetition::OPTIONAL => Self::content(field, Levels(levels.0 + 1, levels.1), next),
            Repetition::REPEATED => {
                let element = Self::content(field, levels.repeated(), next);
                Self {
                    name: element.name.clone(),
                    leaves: element.leaves.clone(),
                    defined: levels.0,
                    form: Form::List(levels.1 + 1, Box::new(element)),
                }
            }
        }
    }

    /// A field, whatever its own repetition.
    fn content(field: &Type, levels: Levels, next: &mut usize) -> Self {
        let first = *next;
        let form = if field.is_primitive() {
            *next += 1;
            Kind::of(field).map_or(Form::Unsupported, Form::Leaf)
        } else {
            Self::group(field, levels, next)
        };
        Self {
            name: field.name().to_owned(),
            leaves: first..*next,
            defined: levels.0,
            form,
        }
    }

    /// Follows the rules of the format's "Logical Types" for the lists and maps of older writers too.
    fn group(group: &Type, levels: Levels, next: &mut usize) -> Form {
        let (info, inner) = (group.get_basic_info(), levels.repeated());
        let repeated = match group.get_fields() {
            [only] if repetition(only) == Repetition::REPEATED => Some(only),
            _ => None,
        };
        let members = repeated.filter(|it| it.is_group());
        let members = members.map_or(&[][..], |it| it.get_fields());
        let is_map = |it| matches!(it, ConvertedType::MAP | ConvertedType::MAP_KEY_VALUE);
        match (repeated, members, info.converted_type()) {
            (Some(entry), [_, _], map) if is_map(map) => {
                Form::Map(inner.1, Box::new(Self::content(entry, inner, next)))
            }
            (Some(_), [key], map) if is_map(map) => {
                Form::List(inner.1, Box::new(Self::field(key, inner, next)))
            }
            (Some(list), members, ConvertedType::LIST) => {
                let is_element = list.name() == "array"
                    || list.name().strip_suffix("_tuple") == Some(group.name());
                let element = match members {
                    [only] if !is_element && repetition(only) != Repetition::REPEATED => {
                        Self::field(only, inner, next)
                    }
                    _ => Self::content(list, inner, next),
                };
                Form::List(inner.1, Box::new(element))
            }
            _ => {
                let fields = Self::fields(group, levels, next);
                let is_variant = matches!(info.logical_type_ref(), Some(LogicalType::Variant(_)));
                match fields.is_empty() || is_variant {
                    true => Form::Unsupported,
                    false => {
                        Form::Struct(fields.iter().map(|it| it.name.clone()).collect(), fields)
                    }
                }
            }
        }
    }

    /// The kind of each of its leaves, unless some part of it cannot be read.
    pub(super) fn kinds(&self) -> Option<Vec<Kind>> {
        match &self.form {
            Form::Leaf(kind) => Some(vec![*kind]),
            Form::Struct(_, fields) => {
                Some(Option::<Vec<_>>::from_iter(fields.iter().map(Self::kinds))?.concat())
            }
            Form::List(_, element) | Form::Map(_, element) => element.kinds(),
            Form::Unsupported => None,
        }
    }

    /// The type that holds its values, if it has any.
    pub(in crate::parquet) fn column_type(&self) -> Option<ColumnType> {
        match self.form {
            Form::Leaf(kind) => kind.column_type(),
            _ => Some(ColumnType::Json),
        }
    }

    /// How many digits its seconds have after the point, if it is a time.
    pub(in crate::parquet) fn second_decimals(&self) -> Option<u32> {
        match self.form {
            Form::Leaf(Kind::Time(units) | Kind::DateTime(units) | Kind::Timestamp(units)) => {
                Some(units.ilog10())
            }
            _ => None,
        }
    }

    pub(super) fn is_primitive(&self) -> bool {
        matches!(self.form, Form::Leaf(_))
    }

    /// What its values are, for a message.
    pub(in crate::parquet) fn describe(&self) -> String {
        match &self.form {
            Form::Leaf(kind) => match kind.column_type() {
                None => "null".into(),
                Some(ColumnType::DateTime) => "timestamp without a zone".into(),
                Some(ColumnType::Timestamp) => "timestamp with a zone".into(),
                Some(other) => other.to_string(),
            },
            Form::List(_, element) => format!("list of {}", element.describe()),
            Form::Map(..) => "map".into(),
            Form::Struct(..) | Form::Unsupported => "struct".into(),
        }
    }

    /// A value that is of the wrong type only where all of the column's are.
    pub(in crate::parquet) fn example(&self) -> Datum {
        let unknown = || Datum::Invalid("it may be anything".into());
        match &self.form {
            Form::Leaf(kind) => kind.example(),
            Form::Struct(names, fields) => {
                Datum::of_members(names.clone(), fields.iter().map(Self::example).collect())
            }
            Form::List(_, element) => Datum::List(vec![element.example()]),
            Form::Map(..) => Datum::Map(vec![(unknown(), unknown())]),
            Form::Unsupported => unknown(),
        }
    }

    /// The value of a column that is not primitive, in one row of its leaves.
    pub(super) fn nested(&self, leaves: &[Leaf], row: usize) -> Datum {
        let mut slots = Vec::from_iter(leaves.iter().map(|leaf| leaf.slots(row)));
        let datum = self.take(leaves, &mut slots);
        let datum = datum.filter(|_| slots.iter().all(Range::is_empty));
        datum.unwrap_or_else(|| Datum::Invalid("it is damaged, since its parts disagree".into()))
    }

    /// Takes one value from the slots that each of its leaves has left.
    fn take(&self, leaves: &[Leaf], slots: &mut [Range<usize>]) -> Option<Datum> {
        let level = leaves[0].definition(slots[0].clone().next()?);
        let pass =
            |slots: &mut [Range<usize>]| slots.iter_mut().try_for_each(|it| it.next().map(drop));
        if level < self.defined {
            return pass(slots).map(|()| Datum::NULL);
        }
        let elements = |repeated: i16, element: &Self, slots: &mut [Range<usize>]| {
            if level == self.defined {
                return pass(slots).map(|()| Vec::new());
            }
            let mut elements = vec![element.take(leaves, slots)?];
            while !slots[0].is_empty() && leaves[0].repetition(slots[0].start) == repeated {
                elements.push(element.take(leaves, slots)?);
            }
            Some(elements)
        };
        Some(match &self.form {
            Form::Leaf(_) => leaves[0].datum(slots[0].next()?),
            Form::Struct(names, fields) => {
                let values = fields.iter().map(|field| {
                    let own = field.leaves.start - self.leaves.start
                        ..field.leaves.end - self.leaves.start;
                    field.take(&leaves[own.clone()], &mut slots[own])
                });
                Datum::of_members(names.clone(), Option::from_iter(values)?)
            }
            Form::List(repeated, element) => Datum::List(elements(*repeated, element, slots)?),
            Form::Map(repeated, entry) => {
                let pair = |entry| match entry {
                    Datum::Struct(entry) => {
                        <[Datum; 2]>::try_from(entry.values).ok().map(Into::into)
                    }
                    _ => None,
                };
                let entries = elements(*repeated, entry, slots)?.into_iter();
                Datum::Map(Option::from_iter(entries.map(pair))?)
            }
            Form::Unsupported => return None,
        })
    }
}
