//! The owner's side of a resource: building, replacing and cleaning up its instances.
//!
//! One build runs at a time, in the task that submitted the configuration. Callbacks run under no
//! lock.

use std::{error::Error as StdError, fmt, sync::Arc};

use futures_util::FutureExt;
use parking_lot::Mutex;

use crate::{
    Binding, Error, Reason, Resource, ResourceOptions,
    error::cause,
    request::is_label,
    resource::{Generation, State},
    retirement::{Callback, Retirement, invoke},
    wait,
};

/// What came of submitting a configuration.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Configured {
    /// New borrowers now get this generation.
    Built(u64),
    /// It equals the current one, or the binding is fixed.
    Unchanged,
    /// A later one was submitted before its build began.
    Superseded,
}

/// Builds instances `R` from configurations `C`, and cleans each up after its last lease.
///
/// Clones share one state. Dropping them cleans up nothing: call [`close`](Self::close).
pub struct Owner<C, R> {
    resource: Resource<R>,
    /// That of the current generation. Only whoever has the [`Turn`] touches it.
    configuration: Arc<Mutex<Option<Arc<C>>>>,
    build: Callback<C, R>,
    cleanup: Callback<R, ()>,
}

impl<C, R> Owner<C, R>
where
    C: PartialEq + Send + Sync + 'static,
    R: Send + Sync + 'static,
{
    /// Makes an owner with no instance yet. `name` follows the rules of a label. `cleanup` may be
    /// called again on an instance for which it failed.
    ///
    /// # Errors
    ///
    /// [`Reason::InvalidOptions`].
    pub fn new<B, D, BE, DE>(
        name: &'static str,
        options: ResourceOptions,
        build: impl Fn(Arc<C>) -> B + Send + Sync + 'static,
        cleanup: impl Fn(Arc<R>) -> D + Send + Sync + 'static,
    ) -> Result<Self, Error>
    where
        B: Future<Output = Result<R, BE>> + Send + 'static,
        D: Future<Output = Result<(), DE>> + Send + 'static,
        BE: Into<Box<dyn StdError + Send + Sync>>,
        DE: Into<Box<dyn StdError + Send + Sync>>,
    {
        if !is_label(name) {
            let detail =
                "the name must be up to 64 bytes of dot-separated parts, each `[a-z][a-z0-9_-]*`";
            return Err(Error::explained(Reason::InvalidOptions, detail));
        }
        Ok(Self {
            resource: Resource::new(name, options.validated()?),
            configuration: Arc::default(),
            build: Arc::new(move |from| build(from).map(|built| built.map_err(cause)).boxed()),
            cleanup: Arc::new(move |old| cleanup(old).map(|done| done.map_err(cause)).boxed()),
        })
    }

    /// The handle for borrowers.
    pub fn resource(&self) -> &Resource<R> {
        &self.resource
    }

    /// Builds a generation from `configuration`, and retires the previous one, whose borrowers keep
    /// it. At [`max_generations`](ResourceOptions::max_generations) it first waits for a cleanup to
    /// succeed. Retiring needs a tokio runtime with timers.
    ///
    /// # Errors
    ///
    /// [`Reason::SourceUnavailable`] if the build fails or panics, which leaves the last good
    /// instance in use, and [`Reason::Closed`] once close has begun.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future drops the build. Configurations that it superseded stay so.
    pub async fn configure(&self, configuration: C) -> Result<Configured, Error> {
        let options = self.resource.options();
        let submission = self.resource.update(|state| {
            state.submitted += 1;
            state.submitted
        });
        let take_turn = |state: &mut State<R>| !std::mem::replace(&mut state.building, true);
        if !self.wait_as(submission, take_turn).await? {
            return Ok(Configured::Superseded);
        }
        let _turn = Turn(&self.resource);
        let current = self.configuration.lock().clone();
        if current
            .is_some_and(|current| options.binding == Binding::Fixed || *current == configuration)
        {
            return Ok(Configured::Unchanged);
        }
        if !self
            .wait_as(submission, |state| {
                state.generations.len() < options.max_generations
            })
            .await?
        {
            return Ok(Configured::Superseded);
        }

        let configuration = Arc::new(configuration);
        let instance = invoke(&self.build, Arc::clone(&configuration))
            .await
            .map_err(|error| {
                Error::explained(Reason::SourceUnavailable, "its build failed").caused_by([error])
            })?;
        let _previous = self.configuration.lock().replace(configuration);
        let (built, retired) = self.resource.update(|state| {
            state.built += 1;
            let entry = Generation {
                instance: Arc::new(instance),
                leases: 0,
                unfinished: None,
            };
            state.generations.insert(state.built, entry);
            if state.closing {
                (Err(closed()), Some(state.built))
            } else {
                (
                    Ok(Configured::Built(state.built)),
                    state.current.replace(state.built),
                )
            }
        });
        self.retire(retired);
        built
    }

    /// Tries each unfinished cleanup once more, and waits for those.
    ///
    /// # Errors
    ///
    /// [`Reason::OperationFailed`], with the cause of each cleanup that is still unfinished.
    ///
    /// # Cancel safety
    ///
    /// The cleanups go on if the future is dropped.
    pub async fn retry_cleanup(&self) -> Result<(), Error> {
        let (retried, _causes): (Vec<_>, Vec<_>) = self.resource.update(|state| {
            let entries = state.generations.iter_mut();
            entries
                .filter_map(|(&generation, entry)| Some((generation, entry.unfinished.take()?)))
                .unzip()
        });
        self.retire(retried.iter().copied());
        self.settled(|state| {
            let mut left = retried
                .iter()
                .filter_map(|generation| state.generations.get(generation));
            left.all(|entry| entry.unfinished.is_some())
        })
        .await
    }

    /// Refuses new leases and configurations, then waits for every lease and cleanup.
    ///
    /// # Errors
    ///
    /// Those of [`retry_cleanup`](Self::retry_cleanup), which may still be called.
    ///
    /// # Cancel safety
    ///
    /// Once polled, dropping the future leaves the owner closing. Call this again to wait again.
    pub async fn close(&self) -> Result<(), Error> {
        self.retire(self.resource.update(|state| {
            state.closing = true;
            state.current.take()
        }));
        self.settled(|state| !state.building && state.failures().count() == state.generations.len())
            .await
    }

    /// Waits until `ready`, or gives `false` once `submission` is superseded.
    async fn wait_as(
        &self,
        submission: u64,
        ready: impl Fn(&mut State<R>) -> bool,
    ) -> Result<bool, Error> {
        wait::watch(&self.resource.0.changed, || {
            let mut state = self.resource.0.state.lock();
            if state.closing {
                Some(Err(closed()))
            } else if state.submitted != submission {
                Some(Ok(false))
            } else {
                ready(&mut state).then_some(Ok(true))
            }
        })
        .await
    }

    /// Waits until `done`, then reports the unfinished cleanups.
    async fn settled(&self, done: impl Fn(&State<R>) -> bool) -> Result<(), Error> {
        let failures: Vec<_> = wait::watch(&self.resource.0.changed, || {
            let state = self.resource.0.state.lock();
            done(&state).then(|| state.failures().cloned().collect())
        })
        .await;
        if failures.is_empty() {
            return Ok(());
        }
        let detail = "a cleanup is unfinished; call `retry_cleanup`";
        Err(Error::explained(Reason::OperationFailed, detail).caused_by(failures))
    }

    fn retire(&self, generations: impl IntoIterator<Item = u64>) {
        for generation in generations {
            Retirement::begin(&self.resource, generation, &self.cleanup);
        }
    }
}

impl<C, R> Clone for Owner<C, R> {
    fn clone(&self) -> Self {
        Self {
            resource: self.resource.clone(),
            configuration: Arc::clone(&self.configuration),
            build: Arc::clone(&self.build),
            cleanup: Arc::clone(&self.cleanup),
        }
    }
}

impl<C, R> fmt::Debug for Owner<C, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Owner").field(&self.resource).finish()
    }
}

/// The right to build.
struct Turn<'a, R>(&'a Resource<R>);

impl<R> Drop for Turn<'_, R> {
    fn drop(&mut self) {
        self.0.update(|state| state.building = false);
    }
}

fn closed() -> Error {
    Error::explained(Reason::Closed, "the resource's owner is closing")
}
