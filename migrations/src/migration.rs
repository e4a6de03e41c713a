//! Every migration, in the order of application, with its SQL embedded.
//!
//! A migration is one file for each database, `sql/<database>/<line>/<version>_<name>.up.sql`.
//! PostgreSQL's files write `{schema}` for the quoted schema, and only where an identifier may
//! stand: in a string, a comment or a function's body, quoting would not contain the name.

use std::fmt;

/// A sequence of migrations with a numbering and a history of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Line {
    /// The tables shared with River, recorded in `river_migration` under the line `main`.
    River,
    /// Braidway's own tables, recorded in `braidway_migration`.
    Braidway,
}

/// One step in the making of the schema.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Migration {
    line: Line,
    version: i64,
    name: &'static str,
    up: Script,
}

/// The same change, written for each database.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Script {
    #[cfg(feature = "postgres")]
    pub(crate) postgres: &'static str,
    #[cfg(feature = "sqlite")]
    pub(crate) sqlite: &'static str,
}

/// Embeds the file at one path under each database's folder.
macro_rules! script {
    ($($path:expr),+) => {
        Script {
            #[cfg(feature = "postgres")]
            postgres: include_str!(concat!("../sql/postgres/", $($path),+)),
            #[cfg(feature = "sqlite")]
            sqlite: include_str!(concat!("../sql/sqlite/", $($path),+)),
        }
    };
}

macro_rules! migrations {
    ($($line:ident in $folder:literal { $($version:literal $name:literal,)+ })+) => {
        &[$($(Migration {
            line: Line::$line,
            version: $version,
            name: $name,
            up: script!($folder, "/", stringify!($version), "_", $name, ".up.sql"),
        },)+)+]
    };
}

#[expect(clippy::zero_prefixed_literal, reason = "spelt as in the file names")]
pub(crate) static MIGRATIONS: &[Migration] = migrations! {
    River in "river" {
        001 "create_river_migration",
        002 "initial_schema",
        003 "river_job_tags_non_null",
        004 "pending_and_more",
        005 "migration_unique_client",
        006 "bulk_unique",
        007 "notification_outbox_sqlite_jsonb_and_sql_cleanup",
        008 "job_id_autoincrement",
    }
    Braidway in "braidway" {
        001 "processes",
        002 "pipelines",
    }
};

/// Creates `braidway_migration`, if it is absent.
const BRAIDWAY_HISTORY: Script = script!("braidway_migration.sql");

/// The version of River's line that gives `river_migration` its `line` column.
const FIRST_WITH_LINE_COLUMN: i64 = 5;

impl Migration {
    /// The line that this migration belongs to.
    pub fn line(&self) -> Line {
        self.line
    }

    /// Its place in that line, counted from 1.
    pub fn version(&self) -> i64 {
        self.version
    }

    /// What it does, in a few words joined by underscores.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// The statements that make the change and record it. `pick` chooses the database, and
    /// `prefix` qualifies a table's name.
    pub(crate) fn up_sql(&self, pick: fn(Script) -> &'static str, prefix: &str) -> String {
        let version = self.version;
        let record = match self.line {
            Line::River if version < FIRST_WITH_LINE_COLUMN => {
                format!("river_migration (version) VALUES ({version})")
            }
            Line::River => format!("river_migration (line, version) VALUES ('main', {version})"),
            Line::Braidway => format!("braidway_migration (version) VALUES ({version})"),
        };
        let history = match (self.line, version) {
            (Line::Braidway, 1) => pick(BRAIDWAY_HISTORY),
            _ => "",
        };
        let change = pick(self.up);
        format!("{history}{change}\nINSERT INTO {prefix}{record};\n")
    }
}

impl fmt::Display for Migration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let owner = match self.line {
            Line::River => "River",
            Line::Braidway => "Braidway",
        };
        write!(f, "{owner} migration {} ({})", self.version, self.name)
    }
}

impl fmt::Debug for Migration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Migration")
            .field("line", &self.line)
            .field("version", &self.version)
            .field("name", &self.name)
            .finish_non_exhaustive()
    }
}
