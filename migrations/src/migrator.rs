//! The migrator, which applies one migration after another until none is left.

#[cfg(feature = "sqlite")]
use crate::sqlite;
use crate::{MigrateError, Migration};
#[cfg(feature = "postgres")]
use crate::{Schema, postgres};

/// Checks a database's schema, or brings it up to date.
///
/// It borrows a connection that is not in a transaction, and leaves no settings or locks on it.
#[derive(Debug)]
pub struct Migrator<'c> {
    database: Database<'c>,
}

#[derive(Debug)]
enum Database<'c> {
    #[cfg(feature = "postgres")]
    Postgres(&'c mut sqlx::PgConnection, Schema),
    #[cfg(feature = "sqlite")]
    Sqlite(&'c mut sqlx::SqliteConnection),
}

impl<'c> Migrator<'c> {
    /// A migrator for one schema of a PostgreSQL database.
    ///
    /// While migrating, it waits up to a minute for each lock, and then fails. The connection's
    /// `statement_timeout` does not apply, since indexing a large table takes as long as it takes.
    #[cfg(feature = "postgres")]
    pub fn postgres(connection: &'c mut sqlx::PgConnection, schema: &Schema) -> Self {
        Self {
            database: Database::Postgres(connection, schema.clone()),
        }
    }

    /// A migrator for an SQLite database, which needs SQLite 3.45 or later.
    ///
    /// It waits for another writer as long as the connection's busy timeout, and then fails.
    ///
    /// River's versions 7 and 8 rebuild `river_job`. Its rows and the views on it are kept; indexes
    /// and triggers that the application added are not. If it has rows and a foreign key refers to
    /// it, the rebuild is refused.
    #[cfg(feature = "sqlite")]
    pub fn sqlite(connection: &'c mut sqlx::SqliteConnection) -> Self {
        Self {
            database: Database::Sqlite(connection),
        }
    }

    /// Applies every migration that the database lacks, and returns those that this call applied.
    /// A missing PostgreSQL schema is created.
    ///
    /// On a database that is current this costs three reads, takes no write lock and needs no
    /// right to write.
    ///
    /// # Errors
    ///
    /// [`MigrateError::Newer`] if a later release has migrated the database; otherwise the step
    /// that the database refused.
    ///
    /// # Cancel safety
    ///
    /// Each migration is applied wholly or not at all, and the next call goes on from there. After
    /// dropping the future, use or close the connection: until then it may hold the lock.
    pub async fn up(&mut self) -> Result<Vec<Migration>, MigrateError> {
        let mut applied = Vec::new();
        while self.next().await?.is_some() {
            applied.extend(self.apply_next().await?);
        }
        Ok(applied)
    }

    /// Checks that the database has recorded every migration. It does not inspect the tables.
    ///
    /// # Errors
    ///
    /// [`MigrateError::Missing`] or [`MigrateError::Newer`] if the schema is not this release's.
    /// Versions of River's line above 8 are accepted.
    ///
    /// # Cancel safety
    ///
    /// It only reads.
    pub async fn validate(&mut self) -> Result<(), MigrateError> {
        match self.next().await? {
            Some(first) => Err(MigrateError::Missing { first }),
            None => Ok(()),
        }
    }

    /// Takes no lock, so another migrator may already have applied the answer.
    async fn next(&mut self) -> Result<Option<Migration>, MigrateError> {
        let history = match &mut self.database {
            #[cfg(feature = "postgres")]
            Database::Postgres(connection, schema) => postgres::history(connection, schema).await,
            #[cfg(feature = "sqlite")]
            Database::Sqlite(connection) => sqlite::history(connection).await,
        };
        history.map_err(MigrateError::History)?.next()
    }

    /// Takes the lock, and applies whichever migration is next by then.
    async fn apply_next(&mut self) -> Result<Option<Migration>, MigrateError> {
        match &mut self.database {
            #[cfg(feature = "postgres")]
            Database::Postgres(connection, schema) => {
                postgres::apply_next(connection, schema).await
            }
            #[cfg(feature = "sqlite")]
            Database::Sqlite(connection) => sqlite::apply_next(connection).await,
        }
    }
}
