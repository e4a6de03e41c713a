//! A transaction whose connection returns to the pool only if it commits.
//!
//! A transaction that is dropped may be in the middle of a `COPY`. sqlx then loses count of the
//! server's replies, and the connection's next user would read those of another's statements.

use sqlx::pool::PoolConnection;
use sqlx::{Database, Pool, SqlStr};
use sqlx_core::transaction::TransactionManager;

pub(crate) const OPEN: &str = "the connection is taken only when the transaction ends";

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
