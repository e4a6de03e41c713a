//! The verbs with which applications and operators look at jobs and queues, and change them.
//!
//! Their statements are written once, around the few fragments of a [`Dialect`]. Whatever a caller
//! supplies is a bound value.

mod cursor;
mod jobs;
mod queues;
mod search;
mod selection;
mod unserved;

use jiff::Timestamp;
use serde_json::{Map, Value};

pub use self::cursor::{Cursor, CursorError, Order};
pub use self::jobs::JobCount;
pub use self::queues::QueueRow;
pub use self::selection::Selection;
pub use self::unserved::Unserved;
use crate::session::Link;
use crate::{JobRow, Session};

/// What the databases spell differently. In a fragment, `{}` stands for a parameter, and a job's
/// row is called `job`.
pub(crate) struct Dialect {
    /// The columns of a [`JobRow`].
    pub(crate) job: &'static str,
    /// The same for an [abridged](Selection::abridged) one, with its arguments as a JSON string.
    pub(crate) abridged_job: &'static str,
    /// The columns of a [`QueueRow`].
    pub(crate) queue: &'static str,
    /// Reads the job with id `{}`, and keeps other writers off it until the transaction ends.
    pub(crate) lock_job: &'static str,
    /// Follows a table's name, to have it read through the index `{}`.
    pub(crate) indexed_by: &'static str,
    /// Follows a table's name, to have it read by id, whatever other conditions there are.
    pub(crate) by_id: &'static str,
    /// Ends a `SELECT` that locks its rows and passes over those that others have locked.
    pub(crate) skip_locked: &'static str,
    /// Follows an expression, to test whether it is in a list.
    pub(crate) in_list: &'static str,
    pub(crate) has_all_tags: &'static str,
    pub(crate) has_any_tag: &'static str,
    /// Turns JSON text into its stored form.
    pub(crate) json: &'static str,
    /// What sorts jobs by `scheduled_at`.
    pub(crate) schedule_order: &'static str,
    /// The least and the greatest stored value that stand for a time.
    pub(crate) spellings: fn(Timestamp) -> [Argument; 2],
    /// The condition that a job's metadata contains an object.
    pub(crate) contains: fn(&mut Arguments, &Map<String, Value>) -> String,
}

/// A database's row that has the columns which its [`Dialect`] names.
pub(crate) trait StoredRow {
    fn job(self) -> sqlx::Result<JobRow>;
    fn queue(self) -> sqlx::Result<QueueRow>;
}

pub(crate) enum Argument {
    Integer(i64),
    Integers(Vec<i64>),
    Text(String),
    Texts(Vec<String>),
    Time(Timestamp),
}

/// The values of a statement's parameters, in order.
#[derive(Default)]
pub(crate) struct Arguments(pub(crate) Vec<Argument>);

impl Arguments {
    /// Adds a value, and returns its parameter.
    pub(crate) fn add(&mut self, value: Argument) -> String {
        self.0.push(value);
        format!("${}", self.0.len())
    }

    pub(crate) fn text(&mut self, value: impl Into<String>) -> String {
        self.add(Argument::Text(value.into()))
    }

    /// Adds a value, and returns `fragment` with its parameter filled in.
    pub(crate) fn fill(&mut self, fragment: &str, value: Argument) -> String {
        fragment.replace("{}", &self.add(value))
    }
}

impl Session<'_> {
    fn dialect(&self) -> &'static Dialect {
        on_database!(&self.link, Link(link) => link.dialect())
    }
}
