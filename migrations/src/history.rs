//! Which migrations a database has.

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

    pub(crate) fn has(&self, migration: &Migration) -> bool {
        self.0.contains(&(migration.line(), migration.version()))
    }

    /// Fails if `line` has a version that this release does not know.
    pub(crate) fn check_known(&self, line: Line) -> Result<(), MigrateError> {
        let versions = self.0.iter().filter(|(of, _)| *of == line);
        let found = versions.map(|(_, version)| *version).max().unwrap_or(0);
        let known = line.newest();
        if found > known {
            return Err(MigrateError::Newer { line, found, known });
        }
        Ok(())
    }
}
