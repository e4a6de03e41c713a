//! A connection to either database, and what the tests ask of it.

use std::error::Error;
use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use braidway_migrations::{MigrateError, Migration, Migrator, Schema};
use braidway_testbed::TestDatabase;
use sqlx::sqlite::{SqliteConnectOptions, SqliteJournalMode};
use sqlx::{AssertSqlSafe, Connection, Executor, PgConnection, Row, SqliteConnection};

pub(crate) enum Session {
    Postgres(PgConnection, Schema),
    Sqlite(SqliteConnection),
}

impl Session {
    pub(crate) async fn open(url: &str) -> Self {
        if url.starts_with("postgres") {
            let mut connection = PgConnection::connect(url).await.unwrap();
            let name = sqlx::query_scalar::<_, String>("SELECT current_schema()::text");
            let schema = Schema::new(name.fetch_one(&mut connection).await.unwrap());
            return Self::Postgres(connection, schema.unwrap());
        }
        let options = (url.parse::<SqliteConnectOptions>().unwrap())
            .create_if_missing(true)
            .journal_mode(SqliteJournalMode::Wal)
            .busy_timeout(Duration::from_secs(120));
        Self::Sqlite(SqliteConnection::connect_with(&options).await.unwrap())
    }

    pub(crate) async fn migrated(database: &TestDatabase) -> Self {
        let mut session = Self::open(database.url()).await;
        session.up().await.unwrap();
        session
    }

    /// A database that has River's line up to `version`, made without the migrator.
    pub(crate) async fn at_river_version(database: &TestDatabase, version: usize) -> Self {
        let mut session = Self::open(database.url()).await;
        for (version, file) in (1..=version).zip(files(database, "river")) {
            let record = match version {
                ..5 => format!("INSERT INTO river_migration (version) VALUES ({version})"),
                _ => format!(
                    "INSERT INTO river_migration (line, version) VALUES ('main', {version})"
                ),
            };
            let sql = fs::read_to_string(file).unwrap().replace("{schema}.", "");
            session.run(&format!("{sql}\n{record}")).await;
        }
        session
    }

    pub(crate) fn migrator(&mut self) -> Migrator<'_> {
        match self {
            Self::Postgres(connection, schema) => Migrator::postgres(connection, schema),
            Self::Sqlite(connection) => Migrator::sqlite(connection),
        }
    }

    pub(crate) async fn up(&mut self) -> Result<Vec<Migration>, MigrateError> {
        self.migrator().up().await
    }

    pub(crate) async fn validate(&mut self) -> Result<(), MigrateError> {
        self.migrator().validate().await
    }

    /// Runs statements, and returns the first column of their rows, which must be text.
    pub(crate) async fn try_run(&mut self, sql: &str) -> sqlx::Result<Vec<String>> {
        let sql = AssertSqlSafe(sql);
        Ok(match self {
            Self::Postgres(c, _) => c.fetch_all(sql).await?.iter().map(|r| r.get(0)).collect(),
            Self::Sqlite(c) => c.fetch_all(sql).await?.iter().map(|r| r.get(0)).collect(),
        })
    }

    pub(crate) async fn run(&mut self, sql: &str) -> Vec<String> {
        let rows = self.try_run(sql).await;
        rows.unwrap_or_else(|error| panic!("{sql}: {error}"))
    }

    /// The definitions of the tables and indexes, without the schema's name.
    pub(crate) async fn catalogue(&mut self) -> Vec<String> {
        let Self::Postgres(_, schema) = self else {
            // SQLite's own tables cannot be dropped.
            let sql = "SELECT sql FROM sqlite_schema WHERE name NOT GLOB 'sqlite_*' ORDER BY name";
            return self.run(sql).await;
        };
        let name = schema.name().to_owned();
        let sql = "
            SELECT concat_ws(' ', table_name, ordinal_position, column_name, udt_name,
                is_nullable, column_default)
            FROM information_schema.columns WHERE table_schema = current_schema()
            UNION ALL
            SELECT indexdef FROM pg_indexes WHERE schemaname = current_schema()
            ORDER BY 1";
        let rows = self.run(sql).await;
        rows.iter().map(|row| row.replace(&name, "")).collect()
    }
}

/// Another empty database of the same kind.
pub(crate) async fn another(database: &TestDatabase) -> TestDatabase {
    if database.is_postgres() {
        TestDatabase::postgres().await
    } else {
        TestDatabase::sqlite().await
    }
}

/// The files of a line's migrations, in order.
pub(crate) fn files(database: &TestDatabase, line: &str) -> Vec<PathBuf> {
    let kind = if database.is_postgres() {
        "postgres"
    } else {
        "sqlite"
    };
    let folder = format!("{}/sql/{kind}/{line}", env!("CARGO_MANIFEST_DIR"));
    let entries = fs::read_dir(folder).unwrap();
    let mut files: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
    files.retain(|file| file.to_string_lossy().ends_with(".up.sql"));
    files.sort();
    files
}

/// The database's own words for a failure.
pub(crate) fn cause(error: &MigrateError) -> String {
    error.source().expect("a cause").to_string()
}
