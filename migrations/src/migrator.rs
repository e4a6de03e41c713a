//! The migrator, which takes one step of a plan after another until none is left.

use crate::history::History;
#[cfg(feature = "sqlite")]
use crate::sqlite;
use crate::{Dialect, Direction, Loss, MigrateError, Migration, Plan};
#[cfg(feature = "postgres")]
use crate::{Schema, postgres};

/// Checks a database's schema, or migrates it up or down.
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

    /// Applies every migration that the database lacks: [`Self::run`] with [`Plan::up`].
    pub async fn up(&mut self) -> Result<Vec<Migration>, MigrateError> {
        self.run(Plan::up()).await
    }

    /// Follows `plan`, and returns the migrations that this call applied or reverted, in order.
    /// A missing PostgreSQL schema is created, and never dropped.
    ///
    /// Going up on a database that is current costs three reads, takes no write lock and needs no
    /// right to write.
    ///
    /// # Errors
    ///
    /// Those of [`Self::dry_run`]; otherwise the step that the database refused.
    ///
    /// # Cancel safety
    ///
    /// Each step is taken wholly or not at all, and the next call goes on from there. After
    /// dropping the future, use or close the connection: until then it may hold the lock.
    pub async fn run(&mut self, plan: Plan) -> Result<Vec<Migration>, MigrateError> {
        let mut taken = Vec::new();
        // Going down, the history may be dropped under a reader who does not hold the lock.
        if plan.direction() == Direction::Up && self.dry_run(plan).await?.is_empty() {
            return Ok(taken);
        }
        while let Some(migration) = self.step(plan.after(taken.len())).await? {
            taken.push(migration);
        }
        Ok(taken)
    }

    /// The migrations that [`Self::run`] would apply or revert now, in order. It only reads, and
    /// takes no lock, so another migrator may change the answer.
    ///
    /// # Errors
    ///
    /// [`MigrateError::UnknownTarget`], or [`MigrateError::Newer`] if a later release has migrated
    /// the database.
    pub async fn dry_run(&mut self, plan: Plan) -> Result<Vec<Migration>, MigrateError> {
        plan.steps_from(&self.history().await?)
    }

    /// The tables whose rows [`Self::run`] would remove now, by name. It only reads, but counts
    /// every row of them. Columns that a step removes from a table that stays are not listed.
    ///
    /// # Errors
    ///
    /// Those of [`Self::dry_run`], or [`MigrateError::Count`].
    pub async fn losses(&mut self, plan: Plan) -> Result<Vec<Loss>, MigrateError> {
        let steps = self.dry_run(plan).await?;
        let mut losses = Vec::new();
        for table in Loss::tables(&steps, plan.direction(), &self.dialect()) {
            let rows = match &mut self.database {
                #[cfg(feature = "postgres")]
                Database::Postgres(connection, schema) => {
                    postgres::rows(connection, schema, table).await
                }
                #[cfg(feature = "sqlite")]
                Database::Sqlite(connection) => sqlite::rows(connection, table).await,
            };
            let rows = rows.map_err(|source| MigrateError::Count { table, source })?;
            losses.extend(rows.map(|rows| Loss { table, rows }));
        }
        Ok(losses)
    }

    /// The migrations of this release that the database has, in order. It only reads.
    pub async fn applied(&mut self) -> Result<Vec<Migration>, MigrateError> {
        let history = self.history().await?;
        let all = Migration::all().iter().copied();
        Ok(all.filter(|migration| history.has(migration)).collect())
    }

    /// What to pass to [`Migration::sql`] for this database.
    pub fn dialect(&self) -> Dialect {
        match &self.database {
            #[cfg(feature = "postgres")]
            Database::Postgres(_, schema) => Dialect::Postgres(schema.clone()),
            #[cfg(feature = "sqlite")]
            Database::Sqlite(_) => Dialect::Sqlite,
        }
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
        match self.dry_run(Plan::up()).await?.first() {
            Some(&first) => Err(MigrateError::Missing { first }),
            None => Ok(()),
        }
    }

    async fn history(&mut self) -> Result<History, MigrateError> {
        let history = match &mut self.database {
            #[cfg(feature = "postgres")]
            Database::Postgres(connection, schema) => postgres::history(connection, schema).await,
            #[cfg(feature = "sqlite")]
            Database::Sqlite(connection) => sqlite::history(connection).await,
        };
        history.map_err(MigrateError::History)
    }

    /// Takes the lock, and then whichever step of `plan` is first by then.
    async fn step(&mut self, plan: Plan) -> Result<Option<Migration>, MigrateError> {
        match &mut self.database {
            #[cfg(feature = "postgres")]
            Database::Postgres(connection, schema) => {
                postgres::step(connection, schema, plan).await
            }
            #[cfg(feature = "sqlite")]
            Database::Sqlite(connection) => sqlite::step(connection, plan).await,
        }
    }
}
