//! A receiver's claim on one record. Delivery is at least once.

use std::{error::Error as StdError, fmt, sync::Arc};

use tokio_util::sync::CancellationToken;

use crate::{Error, Inbox, Reason, Receipt, Snapshot, error::cause, operation::Operation, until};

/// The only claim on a record. Dropping it unacknowledged is a [`retry`](Self::retry).
#[must_use = "dropping a delivery puts its record back"]
pub struct Delivery<T> {
    inbox: Inbox<T>,
    receipt: Receipt<T>,
    acknowledged: bool,
}

impl<T> Delivery<T> {
    pub(crate) fn new(inbox: Inbox<T>, operation: Arc<Operation<T>>) -> Self {
        Self {
            inbox,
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
    /// [`Inbox::next_released`].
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
        if self.acknowledged {
            self.inbox.acknowledge(&self.receipt.0);
        } else {
            self.inbox.requeue(Arc::clone(&self.receipt.0));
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

impl<T> Inbox<T> {
    /// Claims as [`next`](Self::next) does, waits for release, calls `sink` and acknowledges.
    /// Returns `false` at the end of the stream.
    ///
    /// A failure after the sink's write brings the record back, so the sink must deduplicate. It
    /// gets `token`, which may be cancelled just as it starts, and must finish in bounded time.
    ///
    /// # Errors
    ///
    /// [`Reason::WaitInterrupted`] if `token` is cancelled before the sink is called, and
    /// [`Reason::EvidenceFailed`] with the sink's error. Either puts the record back.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future, or a panic in the sink, puts the record back.
    pub async fn deliver_one<S, F, E>(
        &self,
        token: &CancellationToken,
        sink: S,
    ) -> Result<bool, Error>
    where
        S: FnOnce(Snapshot<T>, CancellationToken) -> F,
        F: Future<Output = Result<(), E>>,
        E: Into<Box<dyn StdError + Send + Sync>>,
    {
        deliver(self.next(), token, sink).await
    }

    /// [`deliver_one`](Self::deliver_one), claiming as [`next_released`](Self::next_released) does.
    /// Its errors and its cancel safety are the same.
    pub async fn deliver_one_released<S, F, E>(
        &self,
        token: &CancellationToken,
        sink: S,
    ) -> Result<bool, Error>
    where
        S: FnOnce(Snapshot<T>, CancellationToken) -> F,
        F: Future<Output = Result<(), E>>,
        E: Into<Box<dyn StdError + Send + Sync>>,
    {
        deliver(self.next_released(), token, sink).await
    }
}

async fn deliver<T, F, E>(
    claim: impl Future<Output = Option<Delivery<T>>>,
    token: &CancellationToken,
    sink: impl FnOnce(Snapshot<T>, CancellationToken) -> F,
) -> Result<bool, Error>
where
    F: Future<Output = Result<(), E>>,
    E: Into<Box<dyn StdError + Send + Sync>>,
{
    let Some(delivery) = until(token, claim).await? else {
        return Ok(false);
    };
    let snapshot = until(token, delivery.receipt.wait_released()).await?;
    let identity = &delivery.receipt.0.identity;
    if token.is_cancelled() {
        return Err(Error::new(Reason::WaitInterrupted).about(identity, false));
    }
    sink(snapshot, token.clone()).await.map_err(|error| {
        Error::explained(
            Reason::EvidenceFailed,
            "the sink failed, and the record is queued again",
        )
        .about(identity, false)
        .caused_by([cause(error)])
    })?;
    delivery.ack()?;
    Ok(true)
}
