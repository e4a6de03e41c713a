//! An engine's settings. Each feature adds methods to [`Builder`], and keeps what they set in a
//! [part](Builder::part) of it.

use std::any::Any;
use std::fmt;
use std::time::Duration;

use braidway_store::new_engine_id;

use crate::Error;
use crate::bounds::{DAY, require, within};
use crate::type_map::TypeMap;

/// What opening an engine does about the database's schema.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Migrations {
    /// Creates or updates the tables. Several processes may do so at once.
    #[default]
    Apply,
    /// Changes nothing, and fails unless the tables are up to date.
    Check,
}

/// The settings of an [`Engine`](crate::Engine), from [`Engine::builder`](crate::Engine::builder).
/// [`Self::open`] checks them.
#[must_use = "a builder does nothing until it is opened"]
pub struct Builder {
    pub(crate) id: String,
    pub(crate) lease: Duration,
    pub(crate) migrations: Migrations,
    pub(crate) parts: TypeMap,
}

impl Builder {
    pub(crate) fn new() -> Self {
        Self {
            id: new_engine_id(),
            lease: Duration::from_secs(15),
            migrations: Migrations::default(),
            parts: TypeMap::default(),
        }
    }

    /// Sets the id that the engine's attempts record: 1 to 100 bytes, and not that of another
    /// engine that runs at the same time. By default each engine makes up its own, which ends with
    /// `@braidway`. That ending lets other engines recover its jobs even if its row in
    /// `braidway_process` has been removed.
    pub fn id(mut self, id: impl Into<String>) -> Self {
        self.id = id.into();
        self
    }

    /// Sets how long this engine keeps its jobs once PostgreSQL stops hearing from it: 15 s by
    /// default, and at least 1 s. It renews the lease five times in that time.
    ///
    /// SQLite needs no lease, and neither do processes on one machine: a file lock tells them at
    /// once that the other has died.
    pub fn lease(mut self, lease: Duration) -> Self {
        self.lease = lease;
        self
    }

    /// Sets what [`Self::open`] does about the schema.
    pub fn migrations(mut self, migrations: Migrations) -> Self {
        self.migrations = migrations;
        self
    }

    /// The settings of one feature.
    pub(crate) fn part<T: Any + Default + Send + Sync>(&mut self) -> &mut T {
        self.parts.get_mut()
    }

    /// Checks the settings that belong to no feature.
    pub(crate) fn check(&self) -> Result<(), Error> {
        let id = &self.id;
        require(
            (1..=100).contains(&id.len()) && !id.contains('\0'),
            || format!("the engine id {id:?}"),
            "must be 1 to 100 bytes, without a NUL",
        )?;
        within("lease", self.lease, Duration::from_secs(1)..=DAY)
    }
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut builder = f.debug_struct("Builder");
        builder.field("id", &self.id).finish_non_exhaustive()
    }
}
