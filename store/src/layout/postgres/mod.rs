//! Layouts on PostgreSQL. A table's comment says that we made it, and a column's that its `numeric`
//! has no more digits than a float.

mod catalog;
mod define;

pub(super) use self::catalog::layout;
pub(crate) use self::catalog::{Attribute, describe_columns};
pub(super) use self::define::{create, lock, widen};
