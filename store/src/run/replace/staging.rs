//! What is known of a table that is being replaced.

use crate::Error;
use crate::dialect::{Dialect, Vendor, quote};

/// Where the rows go of a run that replaces a table.
#[derive(Debug)]
pub enum Replacing {
    /// The run has not finished, so they are [staged](crate::Sinks::stage_rows).
    Staging(Staging),
    /// The table holds the run's rows, and takes more of them itself.
    Done,
    /// Nowhere: the table holds the rows of a later run.
    Superseded,
}

/// The right to stage rows for a table, until the transaction ends.
#[derive(Debug)]
pub struct Staging {
    /// The table's name, without its schema.
    pub(super) name: String,
    pub(super) own: Replacement,
    /// Those of the run whose rows are still waiting.
    pub(super) pending: Vec<Replacement>,
}

/// A row of `braidway_replacement`.
#[derive(Clone, Debug)]
pub(super) struct Replacement {
    /// As SQL.
    pub(super) target: String,
    pub(super) state: String,
    pub(super) staging: Option<String>,
    pub(super) fields: Vec<String>,
    pub(super) key: Vec<String>,
    /// Whether its sink has finished, in this transaction.
    pub(super) ready: bool,
}

impl Replacement {
    pub(super) fn impossible(&self, problem: impl Into<String>) -> Error {
        let (table, problem) = (self.target.clone(), problem.into());
        Error::Irreplaceable { table, problem }
    }
}

impl Dialect {
    /// A table of ours, as SQL.
    pub(super) fn qualified(&self, name: &str) -> String {
        format!("{}.{}", self.schema, quote(name))
    }

    /// The one spelling of all that the database takes for the same name.
    pub(super) fn folded(&self, name: &str) -> String {
        match self.vendor {
            Vendor::Postgres => name.to_owned(),
            Vendor::Sqlite => name.to_ascii_lowercase(),
        }
    }
}

/// A foreign key. Tables are SQL, and all names are folded.
#[derive(Clone, Debug)]
pub(super) struct Reference {
    pub(super) child: String,
    pub(super) parent: String,
    pub(super) from: Vec<String>,
    pub(super) to: Vec<String>,
}
