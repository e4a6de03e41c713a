//! Systems that cannot join the transaction, and so get each item at least once.

use std::ops::Range;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::timeout;

use super::{Items, Sink, SinkContext, Slice};
use crate::BoxError;
use crate::error::Outage;
use crate::pipeline::IdempotencyKey;

/// Another system, such as a search index or a message broker, that gets each item at least once.
///
/// Items are sent before their progress is committed, and outside any transaction. So a crash or an
/// outage sends some again, each with the key that it had before.
///
/// If the branch also writes to the database, those writes are first tried and rolled back, so that
/// an item that the database refuses is not sent. Only a change by someone else in between can get
/// an item both sent and rejected, or the refusal of a second destination, declared after this one.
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
    /// The system has every item of the call but these, each given by its index with the reason.
    /// They are rejected, and the others are not sent again.
    Refused(Vec<(usize, String)>),
}

impl<E: Into<BoxError>> From<E> for DeliveryError {
    fn from(error: E) -> Self {
        Self::Outage(error.into())
    }
}

/// Items, and which of them the system has. A commit that is tried again sends only the others.
#[expect(missing_debug_implementations)]
pub struct Delivery<T> {
    items: Items<T>,
    delivered: Mutex<Vec<bool>>,
}

impl<T> Delivery<T> {
    /// The first neighbours within `range` that are still to be sent.
    fn undelivered(&self, range: Range<usize>) -> Option<Range<usize>> {
        let delivered = self.delivered.lock();
        let start = range.clone().find(|&index| !delivered[index])?;
        let end = (start..range.end).find(|&index| delivered[index]);
        Some(start..end.unwrap_or(range.end))
    }
}

impl<D: Destination> Sink<D::Item> for D {
    type Prepared = Delivery<D::Item>;

    const STAGE_IS_FINAL: bool = true;

    fn prepare(&self, _: &SinkContext, items: &Items<D::Item>) -> Result<Self::Prepared, BoxError> {
        Ok(Delivery {
            items: items.clone(),
            delivered: Mutex::new(vec![false; items.len()]),
        })
    }

    async fn stage(
        &self,
        context: &SinkContext,
        slices: &[Slice<'_, Self::Prepared>],
    ) -> Result<Option<Vec<u8>>, BoxError> {
        for slice in slices {
            let (delivery, mut rest) = (slice.prepared, slice.range.clone());
            while let Some(range) = delivery.undelivered(rest.clone()) {
                let items = &delivery.items;
                let keys = Vec::from_iter(range.clone().map(|index| items.key(context, index)));
                let refused = send(self, &items[range.clone()], &keys).await?;
                let mut delivered = delivery.delivered.lock();
                delivered[range.clone()].fill(true);
                for (index, reason) in refused {
                    if std::mem::take(&mut delivered[range.start + index]) {
                        slice.refuse(range.start + index, reason);
                    }
                }
                rest.start = range.end;
            }
        }
        Ok(None)
    }
}

/// Makes one call, and returns its refusals.
async fn send<D: Destination>(
    destination: &D,
    items: &[D::Item],
    keys: &[IdempotencyKey],
) -> Result<Vec<(usize, String)>, BoxError> {
    let (limit, count) = (destination.timeout(), items.len());
    match timeout(limit, destination.send(items, keys)).await {
        Ok(Ok(())) => Ok(Vec::new()),
        Ok(Err(DeliveryError::Refused(refused))) => {
            match refused.iter().find(|(index, _)| *index >= count) {
                None => Ok(refused),
                Some((index, _)) => Err(format!(
                    "it refused item {index} of a call with {count} items; count them from 0"
                )
                .into()),
            }
        }
        Ok(Err(DeliveryError::Fatal(cause))) => Err(braidway_store::explain(&*cause).into()),
        Ok(Err(DeliveryError::Outage(cause))) => Err(Outage(cause).into()),
        Err(_) => Err(Outage::new(format!("it did not answer within {limit:?}")).into()),
    }
}
