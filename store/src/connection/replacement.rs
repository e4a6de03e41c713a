//! Replacing the pool of an open store with one that leads to the same database.

use std::io;
use std::time::Duration;

use tokio::time::timeout;

use super::pool::Pool;
use super::{Access, Purpose};
use crate::{Database, Error, Session, Store};

/// How long a replacement has to answer, and then to find room among the generations.
const PATIENCE: Duration = Duration::from_secs(10);

impl Store {
    /// Takes every later connection from `database`, for this store and all that share its pool.
    /// Changes nothing unless that answers, is the same database and schema, and can write
    /// if the first could.
    pub async fn replace(&self, mut database: Database) -> Result<(), Error> {
        let (model, generations) = (&self.shared.model, &self.shared.generations);
        drop(self.turn().await?);
        let named = on_database!(model, Pool(pool) => pool.named_schema());
        database.schema = database.schema.or(named);
        let pool = Pool::open(database, Purpose::Replacement).await?;
        let pool = pool.in_place_of(model)?;
        patiently("the replacement did not answer", pool.probe()).await??;

        let _turn = self.turn().await?;
        let superseded = self.current()?.superseded.clone();
        let crowded = "transactions are still open on 15 earlier pools, and none ended";
        patiently(crowded, generations.configure(pool.clone())).await??;
        on_database!(&pool, Pool(pool) => pool.take_over());
        superseded.cancel();
        Ok(())
    }

    /// The turn to replace the current generation.
    async fn turn(&self) -> Result<tokio::sync::MutexGuard<'_, bool>, Error> {
        let closed = self.shared.closed.lock().await;
        if *closed {
            Err(Error::Closed)
        } else {
            Ok(closed)
        }
    }
}

impl Pool {
    fn in_place_of(self, open: &Self) -> Result<Self, Error> {
        let successor = match (self, open) {
            #[cfg(feature = "postgres")]
            (Self::Postgres(new), Self::Postgres(open)) => new.in_place_of(open).map(Self::from),
            #[cfg(feature = "sqlite")]
            (Self::Sqlite(new), Self::Sqlite(open)) => new.in_place_of(open).map(Self::from),
            #[cfg(all(feature = "postgres", feature = "sqlite"))]
            _ => Err("another kind of database".to_owned()),
        };
        successor.map_err(|difference| Error::OtherDatabase { difference })
    }

    /// Reads one of our tables over a new connection. Those that a pool already has prove nothing
    /// about its credentials.
    async fn probe(&self) -> Result<(), Error> {
        let fresh = self.dedicated(1);
        let mut session = Session::borrowing(fresh.acquire(Access::Read).await?);
        let schema = session.dialect().schema;
        let sql = format!("SELECT token FROM {schema}.braidway_process");
        session.query(&sql).execute().await?;
        drop(session);
        fresh.close().await;
        Ok(())
    }
}

async fn patiently<T>(problem: &str, step: impl Future<Output = T>) -> Result<T, Error> {
    let late = |_| {
        io::Error::new(
            io::ErrorKind::TimedOut,
            format!("{problem} within {PATIENCE:?}"),
        )
    };
    Ok(timeout(PATIENCE, step)
        .await
        .map_err(late)
        .map_err(sqlx::Error::Io)?)
}
