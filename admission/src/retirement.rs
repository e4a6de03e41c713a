//! A retired generation's task, which waits for its last lease and cleans it up.

use std::{sync::Arc, time::Duration};

use futures_util::future::BoxFuture;
use tokio::runtime::Handle;

use crate::{Cause, Error, Reason, Resource, error::cause, panic::catch_panic, wait};

pub(crate) type Callback<A, V> =
    Arc<dyn Fn(Arc<A>) -> BoxFuture<'static, Result<V, Cause>> + Send + Sync>;

/// One attempt at a cleanup. Dropping it records the result, so a lost task leaves it unfinished.
pub(crate) struct Retirement<R> {
    resource: Resource<R>,
    generation: u64,
    result: Option<Result<(), Cause>>,
}

impl<R: Send + Sync + 'static> Retirement<R> {
    pub(crate) fn begin(resource: &Resource<R>, generation: u64, cleanup: &Callback<R, ()>) {
        let retirement = Self {
            resource: resource.clone(),
            generation,
            result: None,
        };
        if let Ok(tokio) = Handle::try_current() {
            tokio.spawn(retirement.run(Arc::clone(cleanup)));
        }
    }

    async fn run(mut self, cleanup: Callback<R, ()>) {
        let shared = &self.resource.0;
        let instance = wait::watch(&shared.changed, || {
            let mut state = shared.state.lock();
            let entry = state.entry(self.generation);
            (entry.leases == 0).then(|| Arc::clone(&entry.instance))
        })
        .await;
        let limit = Duration::from_millis(shared.options.cleanup_timeout_ms);
        let result = tokio::time::timeout(limit, invoke(&cleanup, instance)).await;
        self.result = Some(result.unwrap_or_else(|_| {
            let detail = "the cleanup ran past `cleanup_timeout_ms`";
            Err(cause(Error::explained(Reason::LimitExceeded, detail)))
        }));
    }
}

impl<R> Drop for Retirement<R> {
    fn drop(&mut self) {
        let result = self.result.take().unwrap_or_else(|| {
            let detail = "the cleanup needs a running tokio runtime with timers";
            Err(cause(Error::explained(Reason::InvalidHandle, detail)))
        });
        self.resource.update(|state| match result {
            Ok(()) => state.generations.remove(&self.generation),
            Err(error) => {
                state.entry(self.generation).unfinished = Some(error);
                None
            }
        });
    }
}

/// Runs user code, whose panic becomes its error.
pub(crate) async fn invoke<A, V>(callback: &Callback<A, V>, argument: Arc<A>) -> Result<V, Cause> {
    let called = catch_panic(async { callback(argument).await }).await;
    called.map_err(cause)?
}
