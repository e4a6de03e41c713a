//! Systems that cannot join the transaction, and so get each item at least once.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::time::timeout;

use super::Sink;
use crate::BoxError;
use crate::error::Outage;
use crate::pipeline::IdempotencyKey;
use crate::pipeline::batch::Action;

/// Another system, such as a search index or a message broker, that gets each item at least once.
///
/// Items are sent before their progress is committed, and outside any transaction. So a crash or an
/// outage sends some again, each with the key that it had before.
///
/// If the branch also writes to the database, those writes are first tried and rolled back, so that
/// an item that the database refuses is not sent. Only a change by someone else in between can get
/// an item both sent and rejected.
///
/// ```
/// use braidway::pipeline::{DeliveryError, Destination, IdempotencyKey};
/// # async fn put(_: &str, _: &str) -> std::io::Result<()> { Ok(()) }
///
/// struct Archive;
///
/// impl Destination for Archive {
///     type Item = String;
///
///     async fn send(&self, texts: &[String], keys: &[IdempotencyKey]) -> Result<(), DeliveryError> {
///         for (text, key) in texts.iter().zip(keys) {
///             put(&key.to_string(), text).await?;
///         }
///         Ok(())
///     }
/// }
/// ```
pub trait Destination: Send + Sync + 'static {
    /// What it takes.
    type Item: Send + Sync + 'static;

    /// Sends at least one item, each with the key at its index, and returns once the system has
    /// them all for good. Calls may overlap. A panic stops the run.
    fn send(
        &self,
        items: &[Self::Item],
        keys: &[IdempotencyKey],
    ) -> impl Future<Output = Result<(), DeliveryError>> + Send;

    /// How long a call may take before it is dropped and counts as an outage: 5 minutes by default.
    fn timeout(&self) -> Duration {
        Duration::from_secs(5 * 60)
    }
}

/// Why a [`Destination`] did not take its items. `?` makes an [`Outage`](Self::Outage) of any error.
#[derive(Debug)]
#[non_exhaustive]
pub enum DeliveryError {
    /// It may pass. The call is made again, with growing pauses; after 15 minutes the run stops.
    Outage(BoxError),
    /// It will not pass by itself, as with a wrong password. The run stops, and can be resumed.
    Fatal(BoxError),
}

impl<E: Into<BoxError>> From<E> for DeliveryError {
    fn from(error: E) -> Self {
        Self::Outage(error.into())
    }
}

/// A call that sends any range of a batch's items.
pub(in crate::pipeline) trait Delivery: Send + Sync {
    fn send(&self, items: Range<usize>) -> BoxFuture<'_, Result<(), BoxError>>;
}

struct Consignment<D: Destination> {
    destination: Arc<D>,
    items: Arc<Vec<D::Item>>,
    keys: Vec<IdempotencyKey>,
}

impl<D: Destination> Delivery for Consignment<D> {
    fn send(&self, items: Range<usize>) -> BoxFuture<'_, Result<(), BoxError>> {
        Box::pin(async move {
            let limit = self.destination.timeout();
            let call = self
                .destination
                .send(&self.items[items.clone()], &self.keys[items]);
            match timeout(limit, call).await {
                Ok(Ok(())) => Ok(()),
                Ok(Err(DeliveryError::Fatal(cause))) => {
                    Err(braidway_store::explain(&*cause).into())
                }
                Ok(Err(DeliveryError::Outage(cause))) => Err(Outage(cause).into()),
                Err(_) => Err(Outage(format!("it did not answer within {limit:?}").into()).into()),
            }
        })
    }
}

impl<D: Destination> From<D> for Sink<D::Item> {
    fn from(destination: D) -> Self {
        let destination = Arc::new(destination);
        Self::new(move |offer| {
            let key = |&origin| offer.ledger.key(offer.sink, origin);
            Ok(Action::Send(Box::new(Consignment {
                destination: destination.clone(),
                items: offer.items.clone(),
                keys: offer.origins.iter().map(key).collect(),
            })))
        })
    }
}
