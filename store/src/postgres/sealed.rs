//! Connections that return to the pool only if they are known to be sound.
//!
//! A transaction that is dropped may be in the middle of a `COPY`. sqlx then loses count of the
//! server's replies, and the connection's next user would read those of another's statements.

use std::sync::Arc;

use sqlx::pool::PoolConnection;
use sqlx::{Database, Pool, SqlStr};
use sqlx_core::transaction::TransactionManager;

use super::progress::Call;

pub(crate) const OPEN: &str = "the connection is taken only when the transaction ends";

/// A connection of a watched call. The pool would wait without limit for one that has fallen silent.
pub(crate) struct Watched<DB: Database>(
    pub(crate) Option<PoolConnection<DB>>,
    pub(super) Arc<Call>,
);

impl<DB: Database> Drop for Watched<DB> {
    fn drop(&mut self) {
        if self.1.is_silent() {
            drop(self.0.take().map(PoolConnection::detach));
        }
    }
}

/// A transaction, whose connection is sound if it commits.
pub(crate) struct Sealed<DB: Database>(pub(crate) Option<PoolConnection<DB>>);

impl<DB: Database> Sealed<DB> {
    pub(super) async fn begin(pool: &Pool<DB>, statement: SqlStr) -> sqlx::Result<Self> {
        let mut sealed = Self(Some(pool.acquire().await?));
        DB::TransactionManager::begin(sealed.0.as_mut().expect(OPEN), Some(statement)).await?;
        Ok(sealed)
    }

    pub(crate) async fn commit(mut self) -> sqlx::Result<()> {
        DB::TransactionManager::commit(self.0.as_mut().expect(OPEN)).await?;
        self.0 = None;
        Ok(())
    }
}

impl<DB: Database> Drop for Sealed<DB> {
    /// Hanging up rolls the transaction back.
    fn drop(&mut self) {
        drop(self.0.take().map(PoolConnection::detach));
    }
}
