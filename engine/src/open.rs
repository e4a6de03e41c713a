//! Opening an engine. Every feature's settings are checked here, before the database is touched.

use braidway_store::Store;

use crate::batch::{BatchWorkers, TransactionalWorkers};
use crate::job::{InsertSettings, StagedLimit, Workers};
use crate::maintenance::Maintenance;
use crate::periodic::InitialJobs;
use crate::queue::InitialQueues;
use crate::replay::StepLimits;
use crate::type_map::TypeMap;
use crate::{Builder, Database, Engine, Error, Migrations, extension};

impl Engine {
    /// Opens a [`Database`] with the default settings, creating or updating Braidway's tables.
    pub async fn open(database: impl Into<Database>) -> Result<Self, Error> {
        Self::builder().open(database).await
    }
}

impl Builder {
    /// Checks the settings, and connects. Fails within 10 s if the database does not answer.
    ///
    /// [`Database::schema`] puts the engine's tables in another PostgreSQL schema.
    pub async fn open(mut self, database: impl Into<Database>) -> Result<Engine, Error> {
        self.check()?;
        check_features(&self.parts)?;
        *self.part() = InitialQueues::check(&self.parts)?;
        extension::install(&mut self.parts);

        let store = Store::open(database).await?;
        match self.migrations {
            Migrations::Apply => store.migrate().await?,
            Migrations::Check => store.validate().await?,
        }
        Ok(Engine::new(store, self))
    }
}

fn check_features(parts: &TypeMap) -> Result<(), Error> {
    let workers: &Workers = parts.get_or_default();
    let maintenance: &Maintenance = parts.get_or_default();
    workers.check()?;
    parts.get_or_default::<BatchWorkers>().check(workers)?;
    parts.get_or_default::<TransactionalWorkers>().check()?;
    parts.get_or_default::<StepLimits>().check()?;
    parts.get_or_default::<StagedLimit>().check()?;
    parts.get_or_default::<InsertSettings>().check()?;
    maintenance.check(workers)?;
    let periodic: &InitialJobs = parts.get_or_default();
    periodic.check(maintenance.leads()).map(drop)
}
