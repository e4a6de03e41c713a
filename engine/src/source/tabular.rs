//! Sources of untyped rows.

use super::{Column, Row, Schema, Source};
use crate::BoxError;

/// A source of [`Row`]s, which can say what columns its input has.
pub trait Tabular: Source<Item = Row> + Sized {
    /// The input's columns in its own order, each with the narrowest type that
    /// [holds](super::ColumnType::holds) all its values.
    ///
    /// An input that declares no types is read once for this, all of it. A column without a value is
    /// text. The list is empty if the input is watched and has nothing yet.
    fn infer(&self) -> impl Future<Output = Result<Vec<Column>, BoxError>> + Send;

    /// Gives the columns of the rows.
    #[must_use]
    fn schema(self, schema: Schema) -> Self;

    /// Says in a few phrases how the input is read, such as with which delimiter. Of several files, it
    /// speaks of the first.
    fn dialect(&self) -> impl Future<Output = Result<Vec<String>, BoxError>> + Send;
}
