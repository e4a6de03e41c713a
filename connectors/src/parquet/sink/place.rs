//! The levels by which Parquet places a value within its item.

use super::shape::{Field, Shape};

/// Where a value goes.
#[derive(Clone, Copy)]
pub(super) struct Place<'a> {
    pub(super) shape: &'a Shape,
    /// That of its first leaf.
    pub(super) column: usize,
    /// The level that says it is not null.
    pub(super) definition: i16,
    pub(super) repetition: i16,
    /// How many lists and maps it is in.
    pub(super) depth: i16,
}

impl<'a> Place<'a> {
    pub(super) fn field(self, field: &'a Field) -> Self {
        Self {
            shape: &field.shape,
            column: self.column + field.offset,
            definition: self.definition + 1,
            ..self
        }
    }

    /// That of an element of its list, or of a value of its map.
    pub(super) fn entry(self, shape: &'a Shape, offset: usize, is_first: bool) -> Self {
        let depth = self.depth + 1;
        Self {
            shape,
            column: self.column + offset,
            definition: self.definition + 2,
            repetition: if is_first { self.repetition } else { depth },
            depth,
        }
    }
}
