//! River's side of a test's database.

use std::time::Duration;

use braidway_testbed::TestDatabase;
use riverqueue::migrate::{Direction, MigrateOpts, PostgresMigrator, SqliteMigrator};
use riverqueue::{Client, ClientBuilder};
use sqlx::sqlite::{SqliteConnectOptions, SqliteJournalMode};
use sqlx::{PgPool, SqlitePool};

/// The pool that River is given.
pub(crate) enum River {
    Postgres(PgPool),
    Sqlite(SqlitePool),
}

/// River has a migrator of each type.
macro_rules! with_migrator {
    ($river:expr, $migrator:ident => $call:expr) => {
        match $river {
            River::Postgres(pool) => {
                let $migrator = PostgresMigrator::new(pool.clone());
                $call.await.unwrap()
            }
            River::Sqlite(pool) => {
                let $migrator = SqliteMigrator::new(pool.clone());
                $call.await.unwrap()
            }
        }
    };
}

impl River {
    pub(crate) async fn connect(database: &TestDatabase) -> Self {
        if database.is_postgres() {
            return Self::Postgres(PgPool::connect(database.url()).await.unwrap());
        }
        let options = (database.url().parse::<SqliteConnectOptions>().unwrap())
            .create_if_missing(true)
            .journal_mode(SqliteJournalMode::Wal)
            .busy_timeout(Duration::from_secs(120));
        Self::Sqlite(SqlitePool::connect_with(options).await.unwrap())
    }

    /// Version -1 is River's name for no tables at all.
    pub(crate) async fn migrate(&self, direction: Direction, version: i64) {
        let options = MigrateOpts::new().with_target_version(version);
        with_migrator!(self, migrator => migrator.migrate(direction, options));
    }

    /// The versions that River's validation misses.
    pub(crate) async fn unapplied(&self) -> Vec<i64> {
        with_migrator!(self, migrator => migrator.validate(None)).unapplied
    }

    pub(crate) fn builder(&self) -> ClientBuilder {
        match self {
            Self::Postgres(pool) => Client::builder(pool.clone()),
            Self::Sqlite(pool) => Client::builder(pool.clone()),
        }
    }

    /// A client that works no jobs.
    pub(crate) fn client(&self) -> Client {
        self.builder().build().unwrap()
    }
}
