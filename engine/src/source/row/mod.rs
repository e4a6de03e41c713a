//! Rows whose columns are known only at run time.

mod column;
mod schema;
mod serde;
mod value;

use std::fmt;
use std::sync::Arc;

pub use self::column::Column;
pub use self::schema::{Binding, Schema, SchemaError};
pub use self::value::{ColumnType, Value};

/// Named values, which serialize as a map. A [`Tabular`](super::Tabular) source reads them.
#[derive(Clone, PartialEq)]
pub struct Row {
    /// The rows of one file share these.
    names: Arc<[String]>,
    values: Vec<Value>,
}

impl Row {
    /// A row with a value for each name.
    ///
    /// # Panics
    ///
    /// If their numbers differ.
    #[inline]
    pub fn new(names: Arc<[String]>, values: Vec<Value>) -> Self {
        assert_eq!(names.len(), values.len(), "each name needs one value");
        Self { names, values }
    }

    /// The names of its columns.
    #[inline]
    pub fn names(&self) -> &Arc<[String]> {
        &self.names
    }

    /// Its values, in the order of the names.
    #[inline]
    pub fn values(&self) -> &[Value] {
        &self.values
    }

    /// Those, without the names.
    #[inline]
    pub fn into_values(self) -> Vec<Value> {
        self.values
    }

    /// The value of the column with exactly this name, if the row has one.
    pub fn get(&self, name: &str) -> Option<&Value> {
        Some(&self.values[self.position(name)?])
    }

    /// That, to change it.
    pub fn get_mut(&mut self, name: &str) -> Option<&mut Value> {
        let position = self.position(name)?;
        Some(&mut self.values[position])
    }

    /// Each column's name and value.
    #[inline]
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&str, &Value)> {
        self.names.iter().map(String::as_str).zip(&self.values)
    }

    fn position(&self, name: &str) -> Option<usize> {
        self.names.iter().position(|it| it == name)
    }
}

impl<N: Into<String>> FromIterator<(N, Value)> for Row {
    fn from_iter<I: IntoIterator<Item = (N, Value)>>(columns: I) -> Self {
        let columns = columns.into_iter().map(|(name, it)| (name.into(), it));
        let (names, values): (Vec<_>, _) = columns.unzip();
        Self::new(names.into(), values)
    }
}

impl fmt::Debug for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter()).finish()
    }
}
