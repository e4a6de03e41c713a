//! Observing an operation, with no authority over it.

use std::{fmt, sync::Arc};

use crate::{Snapshot, operation::Operation, wait};

/// Proof that an operation was accepted, which is not to say that it succeeded.
///
/// Dropping a receipt, or a wait on it, changes nothing.
pub struct Receipt<T>(pub(crate) Arc<Operation<T>>);

impl<T> Receipt<T> {
    /// What is known now.
    pub fn snapshot(&self) -> Snapshot<T> {
        self.0.snapshot()
    }

    /// Waits until the outcome is published. It is cancel safe.
    pub async fn wait(&self) -> Snapshot<T> {
        self.wait_for(Snapshot::is_resolved).await
    }

    /// Waits until all the work has ended too, and its capacity is back. It is cancel safe.
    pub async fn wait_released(&self) -> Snapshot<T> {
        self.wait_for(Snapshot::is_released).await
    }

    async fn wait_for(&self, reached: fn(&Snapshot<T>) -> bool) -> Snapshot<T> {
        wait::watch(&self.0.changed, || Some(self.snapshot()).filter(reached)).await
    }
}

impl<T> Clone for Receipt<T> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<T> fmt::Debug for Receipt<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Receipt").field(&self.0).finish()
    }
}
