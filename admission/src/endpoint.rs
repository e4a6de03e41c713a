//! Submission: validate, reserve evidence, take capacity, then run the producer.
//!
//! Each step yields a value whose `Drop` undoes it, so a refusal or a dropped future leaves
//! nothing behind.

use std::{fmt, sync::Arc};

use tokio::runtime::Handle;

use crate::{
    Call, Cancellation, Error, Inbox, Observer, Reason, Receipt, Request, Runtime,
    dispatch::{Dispatch, Producing},
    family::{AnyOperation, ParentLink},
    operation::{Operation, Taken},
    records::{Custody, Reservation},
    request::Terms,
};

/// Where an adapter submits operations: one runtime's capacity, one inbox's custody.
///
/// A *producer* does the work and resolves its [`Call`]. If it panics or returns an error, that
/// becomes the primary error, or a cleanup error once an outcome is published. If all the work
/// ends unresolved, the outcome is [`Reason::MissingOutcome`]. If the call is cancelled before the
/// producer begins, the producer is dropped and the outcome is [`Reason::Closed`].
pub struct Endpoint<T> {
    runtime: Runtime,
    /// `None` only behind a [`Limiter`](crate::Limiter), whose caller is its receiver.
    inbox: Option<Inbox<T>>,
    observer: Option<Observer>,
    tokio: Option<Handle>,
}

impl<T: Send + Sync + 'static> Endpoint<T> {
    /// Binds the two. Endpoints may share a runtime, and runtimes an inbox.
    pub fn new(runtime: &Runtime, inbox: &Inbox<T>) -> Self {
        Self {
            inbox: Some(inbox.clone()),
            ..Self::unrecorded(runtime)
        }
    }

    pub(crate) fn unrecorded(runtime: &Runtime) -> Self {
        Self {
            runtime: runtime.clone(),
            inbox: None,
            observer: None,
            tokio: None,
        }
    }

    /// Reports each phase of this endpoint's operations to `observer`.
    #[must_use]
    pub fn observed_by(self, observer: &Observer) -> Self {
        Self {
            observer: Some(observer.clone()),
            ..self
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
    /// | [`Reason::LimitExceeded`] | there is no room to run or to wait, or in the family |
    /// | [`Reason::InvalidHandle`] | the parent belongs to another runtime |
    /// | [`Reason::WaitInterrupted`] | one of the request's tokens is cancelled |
    /// | [`Reason::Closed`] | the runtime is closing, the inbox is sealed, an ancestor is cancelled or the parent has ended |
    ///
    /// # Cancel safety
    ///
    /// Dropping the future before acceptance gives back all it reserved. Afterwards it drops the
    /// producer, which counts as its return.
    pub async fn run<R, P, F>(&self, request: Request<R>, producer: P) -> Result<Receipt<T>, Error>
    where
        R: Send + Sync + 'static,
        P: FnOnce(Call<T, R>) -> F,
        F: Future<Output = Result<(), Error>>,
    {
        let dispatch = self.accept(request, producer).await?;
        let receipt = dispatch.producing.receipt();
        dispatch.run().await;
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
    pub fn start<R, P, F>(
        &self,
        request: Request<R>,
        producer: P,
    ) -> impl Future<Output = Result<Receipt<T>, Error>> + Send + use<T, R, P, F>
    where
        R: Send + Sync + 'static,
        P: FnOnce(Call<T, R>) -> F + Send + 'static,
        F: Future<Output = Result<(), Error>> + Send + 'static,
    {
        let mut endpoint = self.clone();
        async move {
            let tokio = endpoint.tokio.take().or_else(|| Handle::try_current().ok());
            let tokio = tokio.ok_or_else(|| {
                let detail = "call `start` within a tokio runtime, or name one with `spawning_on`";
                Error::explained(Reason::InvalidHandle, detail)
            })?;
            let dispatch = endpoint.accept(request, producer).await?;
            let receipt = dispatch.producing.receipt();
            tokio.spawn(dispatch.run());
            Ok(receipt)
        }
    }

    async fn accept<R, P>(
        &self,
        request: Request<R>,
        producer: P,
    ) -> Result<Dispatch<T, R, P>, Error> {
        let valid = request.validate();
        let Request { mut terms, supply } = request;
        let admitted = match valid {
            Ok(()) => self.admit(&mut terms).await,
            Err(error) => Err(error),
        };
        if admitted.as_ref().is_err_and(Error::is_overload) {
            self.runtime.registry.count_refusal();
        }
        let producing = admitted.map_err(|error| match &terms.parent {
            Some(parent) => error.under(parent.identity().number),
            None => error,
        })?;
        Ok(Dispatch {
            producer,
            supply,
            setup: terms.setup,
            producing,
        })
    }

    async fn admit(&self, terms: &mut Terms) -> Result<Producing<T>, Error> {
        let registry = &self.runtime.registry;
        if let Some(parent) = &terms.parent
            && !Arc::ptr_eq(&parent.identity().options, &registry.options)
        {
            let detail = "the scope belongs to another runtime; submit the child to its parent's";
            return Err(Error::explained(Reason::InvalidHandle, detail));
        }
        // Early too, so that a caller who should give up is never told that something is full.
        registry.check(terms)?;
        terms
            .parent
            .as_deref()
            .map(AnyOperation::check_live)
            .transpose()?;
        let reservation = self
            .inbox
            .as_ref()
            .map(|inbox| inbox.0.reserve(terms.evidence_bytes));
        let reservation = reservation.transpose()?;
        let parent = terms.parent.as_ref().map(ParentLink::new).transpose()?;
        let (registration, identity) = registry.admit(terms).await?;

        let lifetime = std::mem::take(&mut terms.lifetime);
        let cancellation = match &terms.parent {
            Some(parent) => parent.cancellation().child(lifetime),
            None => Cancellation::root(&registry.closing, lifetime),
        };
        let custody = reservation
            .as_ref()
            .map_or_else(Custody::none, Reservation::custody);
        let taken = Taken {
            registration,
            parent,
            lease: None,
        };
        let operation = Operation::new(
            identity,
            cancellation,
            custody,
            self.observer.clone(),
            taken,
        );
        if let Some(reservation) = reservation {
            reservation.fill(&operation, &operation.custody);
        }
        Ok(Producing(operation))
    }
}

impl<T> Clone for Endpoint<T> {
    fn clone(&self) -> Self {
        Self {
            runtime: self.runtime.clone(),
            inbox: self.inbox.clone(),
            observer: self.observer.clone(),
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
