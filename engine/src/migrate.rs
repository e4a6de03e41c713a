//! Creating, checking and removing the tables, without an [`Engine`](crate::Engine).
//!
//! By default an engine migrates its database when it opens. To do that as a step of deployment
//! instead, run a [`Migrator`] there, and open engines with
//! [`Migrations::Check`](crate::Migrations::Check).
//!
//! ```
//! use braidway::migrate::{Line, Migrator, Plan};
//!
//! # #[tokio::main]
//! # async fn main() -> Result<(), braidway::BoxError> {
//! # let folder = tempfile::tempdir()?;
//! # std::env::set_current_dir(&folder)?;
//! let migrator = Migrator::open("sqlite://shop.db").await?;
//! print!("{}", migrator.sql(Plan::up()).await?);
//! for migration in migrator.run(Plan::up()).await? {
//!     println!("applied {migration}");
//! }
//! migrator.validate().await?;
//!
//! migrator.run(Plan::down().to(Line::River, 0)).await?;
//! assert!(migrator.applied().await?.is_empty());
//! # Ok(())
//! # }
//! ```

#[doc(inline)]
pub use braidway_store::migrations::{
    Dialect, Direction, Line, Loss, MigrateError, Migration, Plan, Schema,
};
use braidway_store::{Access, Session, Store};

use crate::{Database, DatabaseError, Error};

/// Migrates one database, which River may have made, at any version.
///
/// Each step commits together with its record, under a lock. So migrators may run at once, and one
/// that is dropped or killed leaves the rest to the next. River's migrators do not take that lock.
///
/// A [`MigrateError`] arrives as [`DatabaseError::Migrate`], within [`Error::Database`].
#[derive(Debug)]
pub struct Migrator(Store);

impl Migrator {
    /// Connects, and changes no table. Fails within 10 s if the database does not answer.
    pub async fn open(database: impl Into<Database>) -> Result<Self, Error> {
        Ok(Self(Store::open(database).await?))
    }

    /// Follows `plan`, and returns the migrations that this call applied or reverted, in order.
    /// A missing PostgreSQL schema is created, and never dropped.
    pub async fn run(&self, plan: Plan) -> Result<Vec<Migration>, Error> {
        let mut session = self.0.session(Access::Write).await?;
        session.migrator().run(plan).await.map_err(failed)
    }

    /// The migrations that [`Self::run`] would apply or revert now, in order.
    pub async fn dry_run(&self, plan: Plan) -> Result<Vec<Migration>, Error> {
        let mut session = self.reader().await?;
        session.migrator().dry_run(plan).await.map_err(failed)
    }

    /// The tables whose rows [`Self::run`] would remove now, by name. It counts every row of them.
    pub async fn losses(&self, plan: Plan) -> Result<Vec<Loss>, Error> {
        let mut session = self.reader().await?;
        session.migrator().losses(plan).await.map_err(failed)
    }

    /// What [`Self::run`] would do now, as a script with a transaction for each step. It does not
    /// create a PostgreSQL schema. [`Migration::sql`] gives one step, and needs no database.
    pub async fn sql(&self, plan: Plan) -> Result<String, Error> {
        let mut session = self.reader().await?;
        let mut migrator = session.migrator();
        let steps = migrator.dry_run(plan).await.map_err(failed)?;
        Ok(Migration::script(
            &steps,
            plan.direction(),
            &migrator.dialect(),
        ))
    }

    /// The migrations of this release that the database has, in order.
    pub async fn applied(&self) -> Result<Vec<Migration>, Error> {
        let mut session = self.reader().await?;
        session.migrator().applied().await.map_err(failed)
    }

    /// Checks that the database has recorded every migration, and none of a later Braidway. It
    /// does not inspect the tables, and accepts versions of River's line that it does not know.
    pub async fn validate(&self) -> Result<(), Error> {
        Ok(self.0.validate().await?)
    }

    /// Closes the connections that it opened. A pool that the application gave it stays open.
    pub async fn close(self) {
        self.0.close().await;
    }

    async fn reader(&self) -> Result<Session<'static>, Error> {
        Ok(self.0.session(Access::Read).await?)
    }
}

fn failed(cause: MigrateError) -> Error {
    DatabaseError::from(cause).into()
}
