//! Room for a second set of tables beside the application's, which is removed afterwards.
//!
//! Its owner takes a lock before it makes anything, and the system frees that lock however the owner
//! ends. So whatever has a scratch name and a free lock is a leftover, and may be removed.

use std::fmt;

use crate::database::Purpose;
use crate::store::Pools;
use crate::{Database, Error};

per_database!(enum Room);

/// An empty schema in a PostgreSQL database, or an empty file beside an SQLite one. An engine that
/// is opened on it shares the server or the disk with the application, and nothing else.
///
/// If it is dropped, or its process is killed, the next one that is created there removes it.
pub struct Scratch {
    room: Room,
    database: Database,
}

impl Scratch {
    /// Removes leftovers, and makes room. It needs the right to create a schema in the database,
    /// or a file in its folder.
    pub async fn beside(database: impl Into<Database>) -> Result<Self, Error> {
        let database = database.into();
        let pools = Pools::open(database.clone(), Purpose::Use).await?;
        let made = on_database!(&pools, Pools(pools) => {
            let made = pools.scratch(database).await;
            made.map(|(room, database)| (room.into(), database))
        });
        pools.close().await;
        let (room, database) = made?;
        Ok(Self { room, database })
    }

    /// What to open an engine on.
    pub fn database(&self) -> Database {
        self.database.clone()
    }

    /// Removes it with all that it holds. Stop and close its engines first.
    pub async fn remove(self) -> Result<(), Error> {
        on_database!(self.room, Room(room) => room.remove().await)
    }
}

impl fmt::Debug for Scratch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scratch").finish_non_exhaustive()
    }
}

/// What tells one room from the others.
#[derive(Clone, Copy)]
pub(crate) struct Token(pub(crate) i64);

impl Token {
    pub(crate) fn new() -> Self {
        Self(crate::process::new_token())
    }

    /// Reads only what `Display` writes.
    pub(crate) fn read(text: &str) -> Option<Self> {
        let token = Self(i64::from_str_radix(text, 16).ok()?);
        (token.to_string() == text).then_some(token)
    }
}

impl fmt::Display for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}
