//! What the application asks to read, and what the database says of its columns.

use std::fmt;
use std::sync::Arc;

use crate::dialect::quote;
use crate::{Parameter, Query, TableColumn};

type Bind = dyn for<'a> Fn(Query<'a>) -> Query<'a> + Send + Sync;

/// A query with its parameters, and the names of its key's columns.
#[derive(Clone)]
pub struct Keyed {
    /// The `SELECT`.
    pub sql: String,
    /// The columns. With none, they are those of the table's primary key.
    pub key: Vec<String>,
    /// The name of the table, if it is all of one. A pager finds out what that stands for.
    pub(super) table: Option<String>,
    parameters: Vec<Arc<Bind>>,
}

impl Keyed {
    /// The rows of `sql`, by the column `key`.
    pub fn query(sql: &str, key: &str) -> Self {
        Self {
            sql: sql.to_owned(),
            key: vec![key.to_owned()],
            table: None,
            parameters: Vec::new(),
        }
    }

    /// The rows of `table` or `schema.table`, by its primary key.
    pub fn table(name: &str) -> Self {
        Self {
            sql: format!("SELECT * FROM {}", quote(name)),
            key: Vec::new(),
            table: Some(name.to_owned()),
            parameters: Vec::new(),
        }
    }

    /// Gives the next parameter its value.
    pub fn bind<As: 'static>(&mut self, value: impl Parameter<As> + Clone + Send + Sync + 'static) {
        let bind: Arc<Bind> = Arc::new(move |query| query.bind(value.clone()));
        self.parameters.push(bind);
    }

    pub(super) fn parameters(&self) -> usize {
        self.parameters.len()
    }

    /// Binds its parameters, which come first in every statement that contains it.
    pub(super) fn bound<'a>(&self, query: Query<'a>) -> Query<'a> {
        (self.parameters.iter()).fold(query, |query, bind| bind(query))
    }

    /// The query as a table named `page`.
    pub(super) fn as_table(&self) -> String {
        let sql = self.sql.trim_end().trim_end_matches(';');
        format!("(\n{sql}\n) AS page")
    }
}

impl fmt::Debug for Keyed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Keyed")
            .field("sql", &self.sql)
            .field("key", &self.key)
            .finish_non_exhaustive()
    }
}

/// A column of the query's result.
#[derive(Clone, Debug)]
pub(super) struct Column {
    pub(super) name: String,
    /// The expression that gives it in a type which has a [`Value`](super::value::Value).
    pub(super) as_value: String,
    /// The type that a value's text is cast to for a comparison, where values are not bound as they are.
    pub(super) cast: Option<String>,
    /// The table and the column that it is taken from unchanged, as the catalog knows them.
    pub(super) origin: Option<(String, String)>,
    pub(super) described: TableColumn,
}

/// Unqualified, SQLite would take a misspelt name for a string.
pub(super) fn qualified(column: &str) -> String {
    format!("page.{}", quote(column))
}
