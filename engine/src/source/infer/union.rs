//! The columns of several files as those of one table.

use std::collections::{HashMap, HashSet};

use super::classes::Classes;
use crate::source::names::fold;
use crate::source::row::{Column, ColumnType};

/// The most names of columns or members that an input may have. No table has half as many columns.
pub(in crate::source) const MAX_COLUMNS: usize = 4096;

#[derive(Debug, thiserror::Error)]
#[error(
    "the input has over {MAX_COLUMNS} different columns or members, which no table holds; if their \
     names are data, move them into values"
)]
pub(in crate::source) struct TooManyColumns;

/// What one file has under one name.
#[derive(Clone, Debug, Default)]
pub(in crate::source) struct Found {
    pub(in crate::source) name: String,
    pub(in crate::source) classes: Classes,
    /// Whether it stands beside a name that resembles it, as `_id` does beside `id`.
    pub(in crate::source) has_twin: bool,
    /// Why its values cannot be read as numbers or dates. That does not matter if they are text.
    pub(in crate::source) doubt: Option<String>,
}

impl Found {
    /// Takes up what other records have under this name, or under one that means the same.
    pub(in crate::source) fn join(&mut self, other: Self) {
        self.classes |= other.classes;
        self.has_twin |= other.has_twin;
        self.doubt = self.doubt.take().or(other.doubt);
    }
}

/// What files have, in the order in which its names first came.
#[derive(Default)]
pub(super) struct Union {
    found: Vec<Found>,
    places: HashMap<String, usize>,
}

impl Union {
    pub(super) fn add(&mut self, found: Found) -> Result<(), TooManyColumns> {
        self.put(found.name.clone(), found);
        match self.found.len() {
            ..=MAX_COLUMNS => Ok(()),
            _ => Err(TooManyColumns),
        }
    }

    fn put(&mut self, key: String, found: Found) {
        let place = *self.places.entry(key).or_insert(self.found.len());
        match self.found.get_mut(place) {
            Some(earlier) => earlier.join(found),
            None => self.found.push(found),
        }
    }

    /// Names that resemble each other are one column, unless two of them have stood side by side.
    pub(super) fn into_columns(self) -> Result<Vec<Column>, String> {
        let twins = self.found.iter().filter(|it| it.has_twin);
        let twins: HashSet<_> = twins.map(|it| fold(&it.name)).collect();
        let mut columns = Self::default();
        for found in self.found {
            let key = Some(fold(&found.name)).filter(|it| !twins.contains(it));
            columns.put(key.unwrap_or_else(|| found.name.clone()), found);
        }
        let column = |found: Found| match (found.classes.column_type(), found.doubt) {
            (column_type @ ColumnType::Text, _) | (column_type, None) => {
                Ok(Column::new(found.name, column_type))
            }
            (_, Some(doubt)) => Err(doubt),
        };
        columns.found.into_iter().map(column).collect()
    }
}
