//! Which migrations a database has, and so which comes next.

use crate::migration::MIGRATIONS;
use crate::{Line, MigrateError, Migration};

/// A table's name and one of its columns.
pub(crate) type Column = (String, String);

/// The versions that a database has recorded.
#[derive(Debug, Default)]
pub(crate) struct History(Vec<(Line, i64)>);

impl History {
    /// For each line that has a history table among `columns`, the query that lists its versions.
    /// `prefix` qualifies a table's name.
    pub(crate) fn queries(columns: &[Column], prefix: &str) -> Vec<(Line, String)> {
        let has = |table, column| columns.iter().any(|(t, c)| t == table && c == column);
        let select = |rows| format!("SELECT version FROM {prefix}{rows}");
        let mut queries = Vec::new();
        if has("river_migration", "line") {
            queries.push((Line::River, select("river_migration WHERE line = 'main'")));
        } else if has("river_migration", "version") {
            queries.push((Line::River, select("river_migration")));
        }
        if has("braidway_migration", "version") {
            queries.push((Line::Braidway, select("braidway_migration")));
        }
        queries
    }

    pub(crate) fn add(&mut self, line: Line, versions: Vec<i64>) {
        self.0.extend(versions.into_iter().map(|v| (line, v)));
    }

    /// The first migration that is not recorded.
    ///
    /// Unknown versions of River's line pass, as they do with River's own clients: upgrading one
    /// River client must not stop everything else that shares its database.
    pub(crate) fn next(&self) -> Result<Option<Migration>, MigrateError> {
        let key = |migration: &Migration| (migration.line(), migration.version());
        let found = newest_of_braidway(self.0.iter().copied());
        let known = newest_of_braidway(MIGRATIONS.iter().map(key));
        if found > known {
            return Err(MigrateError::Newer { found, known });
        }
        let next = MIGRATIONS.iter().find(|m| !self.0.contains(&key(m)));
        Ok(next.copied())
    }
}

fn newest_of_braidway(versions: impl Iterator<Item = (Line, i64)>) -> i64 {
    let ours = versions.filter(|(line, _)| *line == Line::Braidway);
    ours.map(|(_, version)| version).max().unwrap_or(0)
}
