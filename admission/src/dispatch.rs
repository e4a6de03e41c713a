//! From acceptance to the producer's return. Whatever fails here becomes the outcome.

use std::sync::Arc;

use tokio_util::sync::CancellationToken;

use crate::{
    Call, Error, Reason, Receipt, family::AnyOperation, operation::Operation, panic::catch_panic,
    request::Supply,
};

/// The producer's reference to its operation.
pub(crate) struct Producing<T: Send + Sync>(pub(crate) Arc<Operation<T>>);

impl<T: Send + Sync> Producing<T> {
    pub(crate) fn receipt(&self) -> Receipt<T> {
        Receipt(Arc::clone(&self.0))
    }
}

impl<T: Send + Sync> Drop for Producing<T> {
    fn drop(&mut self) {
        self.0.leave();
    }
}

/// Fields drop in order, so even in a task that is never polled, whatever the producer owns is
/// gone before the operation is released.
pub(crate) struct Dispatch<T: Send + Sync, R, P> {
    pub(crate) producer: P,
    pub(crate) supply: Supply<R>,
    pub(crate) setup: Vec<CancellationToken>,
    pub(crate) producing: Producing<T>,
}

impl<T: Send + Sync, R: Send + Sync + 'static, P, F> Dispatch<T, R, P>
where
    P: FnOnce(Call<T, R>) -> F,
    F: Future<Output = Result<(), Error>>,
{
    pub(crate) async fn run(self) {
        let Self {
            producer,
            supply,
            setup,
            producing,
        } = self;
        let operation = &producing.0;
        let work = async move {
            let call = prepare(operation, supply, setup);
            producer(call.map_err(|error| error.about(&operation.identity, true))?).await
        };
        match catch_panic(work).await {
            Ok(Ok(())) => {}
            Ok(Err(error)) => operation.fail(error),
            Err(panic) => operation.fail(panic.about(&operation.identity, true)),
        }
    }
}

fn prepare<T, R: Send + Sync + 'static>(
    operation: &Arc<Operation<T>>,
    supply: Supply<R>,
    setup: Vec<CancellationToken>,
) -> Result<Call<T, R>, Error> {
    if let Some(cancelled) = operation.cancellation.error() {
        return Err(cancelled);
    }
    let resource = match supply {
        Supply::Given(instance) => instance,
        Supply::Borrowed(_) if setup.iter().any(CancellationToken::is_cancelled) => {
            return Err(Error::explained(Reason::Closed, "the setup was cancelled"));
        }
        Supply::Borrowed(resource) => {
            let lease = resource.lease()?;
            let instance = Arc::clone(&lease.instance);
            operation.keep(lease);
            instance
        }
    };
    Ok(Call {
        operation: Arc::clone(operation),
        resource,
        setup,
    })
}
