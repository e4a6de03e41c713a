//! Why a value cannot be written.

use std::fmt::{self, Display};

use super::shape::Shape;

#[derive(Debug)]
pub(super) struct Fault {
    /// The fields that lead to it, with a dot between them.
    path: String,
    problem: String,
    /// Whether the schema does not fit the item's type, so that no such item can be written.
    pub(super) is_of_type: bool,
}

impl Fault {
    pub(super) fn of_value(problem: impl Display) -> Self {
        Self {
            path: String::new(),
            problem: problem.to_string(),
            is_of_type: false,
        }
    }

    pub(super) fn of_type(problem: impl Display) -> Self {
        Self {
            is_of_type: true,
            ..Self::of_value(problem)
        }
    }

    /// For a value that is `found` where the schema has `shape`.
    pub(super) fn mismatch(found: &str, shape: &Shape) -> Self {
        let wanted = match shape {
            Shape::Leaf(leaf) => leaf.noun(),
            Shape::List(_) => "lists",
            Shape::Map(_) => "maps",
            Shape::Struct(_) => "structs",
        };
        Self::of_type(format_args!("it is {found}, where the schema has {wanted}"))
    }

    pub(super) fn in_field(mut self, name: &str) -> Self {
        let dot = if self.path.is_empty() { "" } else { "." };
        self.path = format!("{name}{dot}{}", self.path);
        self
    }
}

impl Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &*self.path {
            "" => f.write_str(&self.problem),
            path => write!(f, "field `{path}`: {}", self.problem),
        }
    }
}

impl std::error::Error for Fault {}

impl serde::ser::Error for Fault {
    fn custom<T: Display>(problem: T) -> Self {
        Self::of_value(problem)
    }
}
