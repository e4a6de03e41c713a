//! A receiver's claim on one record, which ends in an acknowledgement or puts the record back.

use std::{fmt, sync::Arc};

use crate::{Error, Reason, Receipt, Snapshot, operation::Operation, records::Records};

/// The only claim on a record. Dropping it unacknowledged is a [`retry`](Self::retry).
#[must_use = "dropping a delivery puts its record back"]
pub struct Delivery<T> {
    records: Arc<Records<Operation<T>>>,
    receipt: Receipt<T>,
    acknowledged: bool,
}

impl<T> Delivery<T> {
    pub(crate) fn new(records: &Arc<Records<Operation<T>>>, operation: Arc<Operation<T>>) -> Self {
        Self {
            records: Arc::clone(records),
            receipt: Receipt(operation),
            acknowledged: false,
        }
    }

    /// The same facts that the caller sees, and the same waits.
    pub fn receipt(&self) -> &Receipt<T> {
        &self.receipt
    }

    /// What is known now.
    pub fn snapshot(&self) -> Snapshot<T> {
        self.receipt.snapshot()
    }

    /// Frees the record and its bytes.
    ///
    /// # Errors
    ///
    /// Hands the claim back if the operation is not released, which cannot happen to one from
    /// [`Inbox::next_released`](crate::Inbox::next_released).
    pub fn ack(mut self) -> Result<(), Unreleased<T>> {
        if !self.receipt.0.is_released() {
            return Err(Unreleased(self));
        }
        self.acknowledged = true;
        Ok(())
    }

    /// Puts the record at the back of the queue, still charged. The operation does not run again.
    pub fn retry(self) {}
}

impl<T> Drop for Delivery<T> {
    fn drop(&mut self) {
        let operation = &self.receipt.0;
        if self.acknowledged {
            self.records.acknowledge(&operation.custody);
        } else {
            self.records.requeue(operation, &operation.custody);
        }
    }
}

impl<T> fmt::Debug for Delivery<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Delivery").field(&self.receipt.0).finish()
    }
}

/// A claim that was acknowledged too early. As an [`Error`] it is [`Reason::WorkPending`], and the
/// conversion puts the record back.
pub struct Unreleased<T>(pub Delivery<T>);

impl<T> From<Unreleased<T>> for Error {
    fn from(Unreleased(delivery): Unreleased<T>) -> Self {
        Self::explained(Reason::WorkPending, "wait for release before acknowledging")
            .about(&delivery.receipt.0.identity, true)
    }
}

impl<T> fmt::Debug for Unreleased<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Unreleased").field(&self.0).finish()
    }
}
