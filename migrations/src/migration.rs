//! Every migration, in the order of application, with its SQL embedded.
//!
//! A migration is two files for each database, `sql/<database>/<line>/<version>_<name>.up.sql` and
//! `.down.sql`.
//!
//! PostgreSQL's files write `{schema}` for the quoted schema, and only where an identifier may
//! stand: in a string, a comment or a function's body, quoting would not contain the name.

use std::fmt;

/// Whether migrations are applied or reverted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// Applied, oldest first.
    Up,
    /// Reverted, newest first.
    Down,
}

impl fmt::Display for Direction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Up => "up",
            Self::Down => "down",
        })
    }
}

/// A sequence of migrations with a numbering and a history of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Line {
    /// The tables shared with River, recorded in `river_migration` under the line `main`.
    River,
    /// Braidway's own tables, recorded in `braidway_migration`.
    Braidway,
}

impl Line {
    /// The newest version that this release knows.
    pub fn newest(self) -> i64 {
        let own = MIGRATIONS.iter().filter(|migration| migration.line == self);
        own.map(Migration::version).max().unwrap_or(0)
    }
}

impl fmt::Display for Line {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::River => "River",
            Self::Braidway => "Braidway",
        })
    }
}

/// One step in the making of the schema.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Migration {
    line: Line,
    version: i64,
    name: &'static str,
    pub(crate) up: &'static Templates,
    pub(crate) down: &'static Templates,
}

/// The same change, written for each database.
#[derive(PartialEq, Eq)]
pub(crate) struct Templates {
    #[cfg(feature = "postgres")]
    pub(crate) postgres: &'static str,
    #[cfg(feature = "sqlite")]
    pub(crate) sqlite: &'static str,
}

/// Embeds the file at one path under each database's folder.
macro_rules! templates {
    ($($path:expr),+) => {
        Templates {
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
            up: &templates!($folder, "/", stringify!($version), "_", $name, ".up.sql"),
            down: &templates!($folder, "/", stringify!($version), "_", $name, ".down.sql"),
        },)+)+]
    };
}

#[expect(clippy::zero_prefixed_literal, reason = "spelt as in the file names")]
static MIGRATIONS: &[Migration] = migrations! {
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
        003 "periodic",
        004 "records",
        005 "waits",
        006 "claim",
        007 "limits",
        008 "splits",
        009 "compensations",
        010 "claim_ahead",
        011 "state",
    }
};

/// Creates `braidway_migration`, if it is absent.
pub(crate) const BRAIDWAY_HISTORY: Templates = templates!("braidway_migration.sql");

impl Migration {
    /// Every migration of this release, in the order of application: River's, then Braidway's.
    pub fn all() -> &'static [Self] {
        MIGRATIONS
    }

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
}

impl fmt::Display for Migration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} migration {} ({})",
            self.line, self.version, self.name
        )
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
