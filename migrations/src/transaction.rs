//! The end of a migration's transaction, which is also the end of its lock.

use sqlx::{Database, Transaction};

use crate::{MigrateError, Migration, Plan};

/// Commits if `outcome` is a step that was taken, and otherwise rolls back.
pub(crate) async fn finish(
    transaction: Transaction<'_, impl Database>,
    plan: Plan,
    outcome: Result<Option<Migration>, MigrateError>,
) -> Result<Option<Migration>, MigrateError> {
    if let Ok(Some(migration)) = outcome {
        let committed = transaction.commit().await;
        committed.map_err(plan.failed_at(migration))?;
    } else {
        // Dropping it would keep the lock until the connection's next use. If the rollback fails,
        // the transaction is gone already, and `outcome` is the better account of why.
        let _ = transaction.rollback().await;
    }
    outcome
}
