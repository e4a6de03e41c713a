//! Where receivers get their evidence. Delivery is at least once.

use std::{error::Error as StdError, fmt, sync::Arc};

use tokio_util::sync::CancellationToken;

use crate::{
    Delivery, Error, InboxOptions, InboxUsage, Reason, Snapshot, error::cause,
    operation::Operation, records::Records, until,
};

/// Keeps a record of each accepted operation until a receiver acknowledges it.
///
/// When it is full, new work is refused. Clones share one state.
pub struct Inbox<T>(pub(crate) Arc<Records<Operation<T>>>);

impl<T> Inbox<T> {
    /// Makes an empty inbox.
    ///
    /// # Errors
    ///
    /// [`Reason::InvalidOptions`].
    pub fn new(options: InboxOptions) -> Result<Self, Error> {
        Ok(Self(Arc::new(Records::new(options.validated()?))))
    }

    /// The limits, with defaults filled in.
    pub fn options(&self) -> &InboxOptions {
        &self.0.options
    }

    /// A consistent copy of the usage, which may be stale as soon as it is made.
    pub fn inspect(&self) -> InboxUsage {
        self.0.usage()
    }

    /// Refuses new reservations, and honours those already made.
    ///
    /// Receivers get `None` once nothing is queued or reserved. A claim made elsewhere may still
    /// come back after that, so a shutdown also checks [`InboxUsage::outstanding`].
    pub fn seal(&self) {
        self.0.seal();
    }

    /// Claims the first queued record, whose work may still be live. It is cancel safe.
    pub async fn next(&self) -> Option<Delivery<T>> {
        Some(Delivery::new(&self.0, self.0.claim_first().await?))
    }

    /// Claims the oldest released record, passing over live ones. It is cancel safe.
    pub async fn next_released(&self) -> Option<Delivery<T>> {
        Some(Delivery::new(&self.0, self.0.claim_released().await?))
    }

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
    let snapshot = until(token, delivery.receipt().wait_released()).await?;
    let identity = &delivery.receipt().0.identity;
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

impl<T> Clone for Inbox<T> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<T> fmt::Debug for Inbox<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Inbox")
            .field("options", self.options())
            .field("usage", &self.inspect())
            .finish()
    }
}
