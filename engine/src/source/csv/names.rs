//! Which field a column's name means, however it is spelt.

use std::collections::HashSet;

use super::fields::Field;
use crate::source::names::NameIndex;
pub(super) use crate::source::names::fold;

/// Looks up fields by the names of columns.
pub(super) struct Names<'a> {
    pub(super) fields: &'a [Field],
    index: NameIndex,
}

impl<'a> Names<'a> {
    pub(super) fn new(fields: &'a [Field]) -> Self {
        let index = NameIndex::new(fields.iter().map(|field| &field.names[..]));
        Self { fields, index }
    }

    /// The field that `column` names exactly, or else all that it resembles.
    pub(super) fn fields(&self, column: &str) -> &[usize] {
        self.index.find(column)
    }
}

/// The number of columns up to the last that has a name.
pub(super) fn named_width(names: &[String]) -> usize {
    let last = names.iter().rposition(|name| !name.is_empty());
    last.map_or(0, |last| last + 1)
}

/// The column that is most likely a misspelling of `field`.
pub(super) fn nearest<'a>(
    field: &Field,
    columns: impl Iterator<Item = &'a String>,
) -> Option<&'a String> {
    let distance = |column: &str| {
        let close = field.names.iter().filter_map(|name| {
            let distance = strsim::osa_distance(&fold(name), &fold(column));
            (distance <= name.len().div_ceil(3)).then_some(distance)
        });
        close.min()
    };
    let scored = columns.filter_map(|column| Some((distance(column)?, column)));
    scored.min().map(|(_, column)| column)
}

/// The names of a header's columns in untyped rows: the second is `column2` if it has none.
pub(super) fn given_names(columns: &[String]) -> Vec<String> {
    let taken: HashSet<_> = columns.iter().map(|name| fold(name)).collect();
    let give = |(place, name): (usize, &String)| {
        if !name.is_empty() {
            return name.clone();
        }
        let mut name = format!("column{place}");
        while taken.contains(&fold(&name)) {
            name.insert_str(0, "unnamed_");
        }
        name
    };
    (1..).zip(columns).map(give).collect()
}
