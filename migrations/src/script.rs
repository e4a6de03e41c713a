//! A migration's statements for one database, with those that record it.

#[cfg(feature = "postgres")]
use crate::Schema;
use crate::migration::{BRAIDWAY_HISTORY, Templates};
use crate::{Direction, Line, Migration};

/// The version of River's line that gives `river_migration` its `line` column.
const FIRST_WITH_LINE_COLUMN: i64 = 5;

/// The database that SQL is written for.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Dialect {
    /// PostgreSQL, with the tables in this schema.
    #[cfg(feature = "postgres")]
    Postgres(Schema),
    /// SQLite.
    #[cfg(feature = "sqlite")]
    Sqlite,
}

impl Templates {
    fn of(&self, dialect: &Dialect) -> &'static str {
        match dialect {
            #[cfg(feature = "postgres")]
            Dialect::Postgres(_) => self.postgres,
            #[cfg(feature = "sqlite")]
            Dialect::Sqlite => self.sqlite,
        }
    }
}

impl Migration {
    /// The statements that apply or revert this migration, and record that, for those who migrate
    /// with a tool of their own. Run each migration in a transaction of its own. A PostgreSQL
    /// schema must exist already.
    pub fn sql(&self, direction: Direction, dialect: &Dialect) -> String {
        match dialect {
            #[cfg(feature = "postgres")]
            Dialect::Postgres(schema) => self
                .statements(direction, dialect, "{schema}.")
                .replace("{schema}", schema.quoted()),
            #[cfg(feature = "sqlite")]
            Dialect::Sqlite => self.statements(direction, dialect, ""),
        }
    }

    /// The [SQL](Self::sql) of several migrations as one script, with a transaction for each.
    pub fn script(migrations: &[Self], direction: Direction, dialect: &Dialect) -> String {
        let step =
            |migration: &Self| format!("BEGIN;\n{}COMMIT;\n\n", migration.sql(direction, dialect));
        migrations.iter().map(step).collect()
    }

    /// The text of its file, in which `{schema}` is still to be filled in.
    pub(crate) fn template(&self, direction: Direction, dialect: &Dialect) -> &'static str {
        match direction {
            Direction::Up => self.up.of(dialect),
            Direction::Down => self.down.of(dialect),
        }
    }

    /// `prefix` qualifies a table's name.
    fn statements(&self, direction: Direction, dialect: &Dialect, prefix: &str) -> String {
        use {Direction::*, Line::*};

        let version = self.version();
        let change = self.template(direction, dialect);
        let history = match self.line() {
            River => format!("{prefix}river_migration"),
            Braidway => format!("{prefix}braidway_migration"),
        };
        let record = match (direction, self.line(), version) {
            (Up, River, FIRST_WITH_LINE_COLUMN..) => {
                format!("INSERT INTO {history} (line, version) VALUES ('main', {version});\n")
            }
            (Up, Braidway, 1) => {
                let create = BRAIDWAY_HISTORY.of(dialect);
                format!("{create}INSERT INTO {history} (version) VALUES (1);\n")
            }
            (Up, ..) => format!("INSERT INTO {history} (version) VALUES ({version});\n"),
            // The change itself drops the history.
            (Down, River, 1) => String::new(),
            (Down, Braidway, 1) => format!("DROP TABLE {history};\n"),
            (Down, River, _) if version > FIRST_WITH_LINE_COLUMN => {
                format!("DELETE FROM {history} WHERE line = 'main' AND version = {version};\n")
            }
            (Down, ..) => format!("DELETE FROM {history} WHERE version = {version};\n"),
        };
        format!("-- {self}, {direction}\n{change}\n{record}")
    }
}
