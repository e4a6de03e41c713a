//! Reading a source on a thread of its own, a bounded distance ahead of the commits.

use std::panic::{AssertUnwindSafe, catch_unwind};

use braidway_actors::panic_message;
use braidway_graph::Emitter;
use braidway_store::Place;
use tokio::sync::{mpsc, oneshot};

use super::chunk::guarded;
use super::replay::Retries;
use super::seal::{seal_text, unseal_text};
use super::segment::{Errand, Parcel, Reply};
use crate::Error;
use crate::source::{Identity, Input, Reader, Records, Source, SourceError};

/// One read of a source.
pub(super) struct Read {
    /// What the first segment makes of the records; `None` at the end of the input.
    pub(super) reply: Option<Reply>,
    /// Where the source stands after them.
    pub(super) place: Place,
}

/// A source and the first segment's input, without their types. Every method blocks.
pub(super) trait Feed: Send + Sync {
    fn check(&self) -> Result<Input, SourceError>;

    fn identify(&self) -> Result<Identity, SourceError>;

    /// Whether the input is unchanged up to `position`, which has been unsealed.
    fn leads_to(&self, position: &str) -> Result<bool, SourceError>;

    /// Feeds the segment a chunk of retried rejects.
    fn retry(&self, errand: &Errand, payload: &[u8]) -> Result<Reply, SourceError>;

    /// Feeds the segment from `position`, and sends each read to `reads`, in order, until the input
    /// ends or nobody listens.
    fn feed(
        &self,
        errand: &Errand,
        input: &Input,
        position: Option<&str>,
        reads: mpsc::Sender<Read>,
    ) -> Result<(), SourceError>;
}

/// What the first segment takes in.
pub(super) enum Intake<R: Records> {
    Records(R),
    Retries(Retries<R::Item>),
}

pub(super) struct SourceFeed<S: Source> {
    pub(super) source: S,
    pub(super) parcels: Emitter<Parcel<Intake<<S::Reader as Reader>::Records>>>,
}

impl<S: Source> Feed for SourceFeed<S> {
    fn check(&self) -> Result<Input, SourceError> {
        self.source.check()
    }

    fn leads_to(&self, position: &str) -> Result<bool, SourceError> {
        let position = serde_json::from_str(position).ok();
        position.map_or(Ok(false), |position| self.source.leads_to(position))
    }

    fn identify(&self) -> Result<Identity, SourceError> {
        self.source.identify()
    }

    fn retry(&self, errand: &Errand, payload: &[u8]) -> Result<Reply, SourceError> {
        let retries = Retries::decode(payload, |file, record| {
            let record = String::from_utf8_lossy(record).into_owned();
            (guarded(|| self.source.reparse(file, &record)), record)
        })?;
        let (parcel, reply) = Parcel::new(Intake::Retries(retries), errand);
        // A graph that has failed drops the parcel, and the reply then gives the cause.
        let _ = self.parcels.blocking_send(parcel);
        Ok(reply)
    }

    fn feed(
        &self,
        errand: &Errand,
        input: &Input,
        position: Option<&str>,
        reads: mpsc::Sender<Read>,
    ) -> Result<(), SourceError> {
        let damaged = || {
            format!(
                "the stored position in {} is damaged; restore it in `braidway_run` from a backup \
                 and run again, or cancel the run",
                input.name
            )
        };
        let position = position
            .map(|sealed| unseal_text(sealed).ok_or_else(damaged))
            .transpose()?
            .map(serde_json::from_str)
            .transpose()
            .map_err(|error| {
                format!(
                    "the stored position in {} is not one of this source: {error}",
                    input.name
                )
            })?;
        let mut reader = self.source.open(input, position)?;
        loop {
            let records = reader.read(errand.chunk)?;
            if reads.is_closed() {
                return Ok(());
            } else if records.as_ref().is_some_and(|records| records.count() == 0) {
                continue;
            }
            let reply = records.map(|records| {
                let count = records.count();
                let (parcel, reply) = Parcel::new(Intake::Records(records), errand);
                parcel.ticket.marker.enter(&errand.shape[0].name, count);
                // A graph that has failed drops the parcel, and the reply then gives the cause.
                let _ = self.parcels.blocking_send(parcel);
                reply
            });
            let ended = reply.is_none();
            let position = seal_text(&serde_json::to_string(&reader.position())?);
            let place = Place {
                position,
                progress: reader.progress(),
                ended,
            };
            if reads.blocking_send(Read { reply, place }).is_err() || ended {
                return Ok(());
            }
        }
    }
}

/// Starts a source's blocking `work` on a new thread.
///
/// Unlike tokio's blocking pool, such a thread does not hold up the exit of a program that has been
/// told to stop while a large file is being hashed.
pub(super) fn on_thread<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, SourceError> + Send + 'static,
) -> impl Future<Output = Result<T, Error>> {
    let (send, result) = oneshot::channel();
    let runtime = tokio::runtime::Handle::current();
    let spawned = std::thread::Builder::new()
        .name("braidway-source".into())
        .spawn(move || {
            let _entered = runtime.enter();
            let result = catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
                Err(format!("the source panicked: {}", panic_message(&*panic)).into())
            });
            let _ = send.send(result);
        });
    let done = async {
        spawned?;
        result.await?
    };
    async { done.await.map_err(Error::Source) }
}
