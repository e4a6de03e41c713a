//! Submission: validate, reserve evidence, take capacity, then run the producer.
//!
//! Each step yields a value whose `Drop` undoes it, so a refusal or a dropped future leaves
//! nothing behind.

use std::{any::Any, fmt, panic::AssertUnwindSafe, sync::Arc};

use futures_util::FutureExt;
use tokio::runtime::Handle;

use crate::{
    Call, Error, Inbox, Reason, Receipt, Request, Runtime,
    error::cause,
    operation::{Held, Holder, Operation},
};

/// Where an adapter submits operations: one runtime's capacity, one inbox's custody.
///
/// A *producer* does the work and resolves its [`Call`]. If it panics or returns an error, that
/// becomes the primary error, or a cleanup error once an outcome is published. If all the work
/// ends unresolved, the outcome is [`Reason::MissingOutcome`]. If the call is cancelled before the
/// producer begins, the producer is dropped and the outcome is [`Reason::Closed`].
pub struct Endpoint<T> {
    runtime: Runtime,
    inbox: Inbox<T>,
    tokio: Option<Handle>,
}

impl<T: Send + Sync + 'static> Endpoint<T> {
    /// Binds the two. Endpoints may share a runtime, and runtimes an inbox.
    pub fn new(runtime: &Runtime, inbox: &Inbox<T>) -> Self {
        Self {
            runtime: runtime.clone(),
            inbox: inbox.clone(),
            tokio: None,
        }
    }

    /// Makes [`start`](Self::start) spawn on `tokio`, not on the caller's tokio runtime.
    #[must_use]
    pub fn spawning_on(self, tokio: Handle) -> Self {
        Self {
            tokio: Some(tokio),
            ..self
        }
    }

    /// Waits for admission, then runs `producer` in the caller's task until it returns.
    ///
    /// # Errors
    ///
    /// An error is a rejection: the producer did not run, and no record exists.
    ///
    /// | Reason | When |
    /// | --- | --- |
    /// | [`Reason::InvalidRequest`] | the request breaks a rule of [`Request`] |
    /// | [`Reason::EvidenceFailed`] | the inbox is full |
    /// | [`Reason::LimitExceeded`] | there is no room to run or to wait |
    /// | [`Reason::WaitInterrupted`] | the request's token is cancelled |
    /// | [`Reason::Closed`] | the runtime is closing, or the inbox is sealed |
    ///
    /// # Cancel safety
    ///
    /// Dropping the future before acceptance gives back all it reserved. Afterwards it drops the
    /// producer, which counts as its return.
    pub async fn run<P, F>(&self, request: Request, producer: P) -> Result<Receipt<T>, Error>
    where
        P: FnOnce(Call<T>) -> F,
        F: Future<Output = Result<(), Error>>,
    {
        let producing = self.accept(request).await?;
        let receipt = producing.receipt();
        Dispatch {
            producer,
            producing,
        }
        .run()
        .await;
        Ok(receipt)
    }

    /// Waits for admission, then runs `producer` in a task of its own, which outlives the caller.
    /// The future borrows nothing, and joins the queue when first polled.
    ///
    /// # Errors
    ///
    /// Those of [`run`](Self::run), and [`Reason::InvalidHandle`] with no tokio runtime to spawn on.
    ///
    /// # Cancel safety
    ///
    /// Acceptance and spawning are one step, in the poll that returns the receipt. Dropping the
    /// future before then gives back all it reserved, and the producer never runs.
    pub fn start<P, F>(
        &self,
        request: Request,
        producer: P,
    ) -> impl Future<Output = Result<Receipt<T>, Error>> + Send + use<T, P, F>
    where
        P: FnOnce(Call<T>) -> F + Send + 'static,
        F: Future<Output = Result<(), Error>> + Send + 'static,
    {
        let mut endpoint = self.clone();
        async move {
            let tokio = endpoint.tokio.take().or_else(|| Handle::try_current().ok());
            let tokio = tokio.ok_or_else(|| {
                let detail = "call `start` within a tokio runtime, or name one with `spawning_on`";
                Error::explained(Reason::InvalidHandle, detail)
            })?;
            let producing = endpoint.accept(request).await?;
            let receipt = producing.receipt();
            tokio.spawn(
                Dispatch {
                    producer,
                    producing,
                }
                .run(),
            );
            Ok(receipt)
        }
    }

    async fn accept(&self, request: Request) -> Result<Producing<T>, Error> {
        let capacity = &self.runtime.capacity;
        request.validate()?;
        // Early too, so that a caller who should give up is never told that something is full.
        capacity.check(&request)?;
        let reservation = self.inbox.reserve(request.evidence_bytes)?;
        let (slot, number) = capacity.admit(&request).await?;
        let operation = Operation::new(
            Arc::clone(capacity),
            request,
            number,
            slot,
            reservation.custody(),
        );
        let operation = Arc::new(operation);
        reservation.fill(Arc::clone(&operation));
        Ok(Producing(operation))
    }
}

impl<T> Clone for Endpoint<T> {
    fn clone(&self) -> Self {
        Self {
            runtime: self.runtime.clone(),
            inbox: self.inbox.clone(),
            tokio: self.tokio.clone(),
        }
    }
}

impl<T> fmt::Debug for Endpoint<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Endpoint")
            .field("runtime", &self.runtime)
            .field("inbox", &self.inbox)
            .finish_non_exhaustive()
    }
}

/// The producer's hold on its operation.
struct Producing<T: Send + Sync>(Arc<Operation<T>>);

impl<T: Send + Sync> Producing<T> {
    fn receipt(&self) -> Receipt<T> {
        Receipt(Arc::clone(&self.0))
    }
}

impl<T: Send + Sync> Drop for Producing<T> {
    fn drop(&mut self) {
        self.0.leave(Holder::Producer);
    }
}

/// Fields drop in order, so even in a task that is never polled, whatever the producer owns is
/// gone before the operation is released.
struct Dispatch<T: Send + Sync, P> {
    producer: P,
    producing: Producing<T>,
}

impl<T: Send + Sync, P, F> Dispatch<T, P>
where
    P: FnOnce(Call<T>) -> F,
    F: Future<Output = Result<(), Error>>,
{
    async fn run(self) {
        let Self {
            producer,
            producing,
        } = self;
        let operation = &producing.0;
        let number = operation.identity.number;
        let work = async move {
            match operation.cancellation.error() {
                Some(cancelled) => Err(cancelled.about(number, true)),
                None => producer(Call(Arc::clone(operation))).await,
            }
        };
        // After a panic only the operation is touched, and no user code runs under its lock.
        match AssertUnwindSafe(work).catch_unwind().await {
            Ok(Ok(())) => {}
            Ok(Err(error)) => operation.fail(error),
            Err(payload) => operation.fail(panicked(&*payload).about(number, true)),
        }
    }
}

/// The panic's message is foreign text, so it becomes the cause.
fn panicked(payload: &(dyn Any + Send)) -> Error {
    let formatted = payload.downcast_ref::<String>().map(String::as_str);
    let message = formatted.or_else(|| payload.downcast_ref::<&str>().copied());
    Error::new(Reason::Panicked).caused_by(message.map(cause))
}
