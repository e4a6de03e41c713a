//! Space for a second set of tables beside the application's, which is removed afterwards.
//!
//! Its owner takes a lock before it makes anything, and the system frees that lock however the owner
//! ends. So whatever has a scratch name and a free lock is a leftover, and may be removed.

#[cfg(feature = "postgres")]
mod postgres;
#[cfg(feature = "sqlite")]
mod sqlite;
mod token;

use std::fmt;

use crate::connection::{Pool, Purpose};
use crate::{Database, Error};

per_database!(enum Space);

/// An empty schema in a PostgreSQL database, or an empty file beside an SQLite one. An engine that
/// is opened on it shares the server or the disk with the application, and nothing else.
///
/// If it is dropped, or its process is killed, the next one that is created there removes it.
pub struct Scratch {
    space: Space,
    database: Database,
}

impl Scratch {
    /// Removes leftovers, and makes space. It needs the right to create a schema in the database,
    /// or a file in its folder.
    pub async fn beside(database: impl Into<Database>) -> Result<Self, Error> {
        let database = database.into();
        let pool = Pool::open(database.clone(), Purpose::Use).await?;
        let made = on_database!(&pool, Pool(pool) => {
            let made = pool.scratch(database).await;
            made.map(|(space, database)| (space.into(), database))
        });
        pool.close().await;
        let (space, database) = made?;
        Ok(Self { space, database })
    }

    /// What to open an engine on.
    pub fn database(&self) -> Database {
        self.database.clone()
    }

    /// Removes it with all that it holds. Stop and close its engines first.
    pub async fn remove(self) -> Result<(), Error> {
        on_database!(self.space, Space(space) => space.remove().await)
    }
}

impl fmt::Debug for Scratch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scratch").finish_non_exhaustive()
    }
}
