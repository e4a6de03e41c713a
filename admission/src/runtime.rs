//! The owner's handle: limits, usage and close.

use std::{fmt, sync::Arc};

use tokio_util::sync::CancellationToken;

use crate::{Error, Live, Options, Reason, Statistics, Usage, registry::Registry, wait};

/// Admits operations within its [`Options`], and knows when their work has ended.
///
/// It starts no task of its own. Clones share one state, and dropping them closes nothing.
#[derive(Clone)]
pub struct Runtime {
    pub(crate) registry: Arc<Registry>,
}

impl Runtime {
    /// Makes a runtime that begins to close when `owner` is cancelled.
    ///
    /// # Errors
    ///
    /// [`Reason::InvalidOptions`], or [`Reason::Closed`] if `owner` is already cancelled.
    pub fn new(owner: &CancellationToken, options: Options) -> Result<Self, Error> {
        let options = options.validated()?;
        if owner.is_cancelled() {
            return Err(Error::explained(
                Reason::Closed,
                "the owner is already cancelled",
            ));
        }
        Ok(Self {
            registry: Arc::new(Registry::new(options, owner.child_token())),
        })
    }

    /// The limits, with defaults filled in.
    pub fn options(&self) -> &Options {
        &self.registry.options
    }

    /// A consistent copy of the usage, which may be stale as soon as it is made.
    pub fn inspect(&self) -> Usage {
        self.registry.usage()
    }

    /// How many requests it has refused, and how long its operations took.
    pub fn statistics(&self) -> Statistics {
        self.registry.statistics()
    }

    /// The operations not yet released, oldest first: what a [`close`](Self::close) is waiting for.
    pub fn live(&self) -> Vec<Live> {
        self.registry.live()
    }

    /// Refuses new operations, fails the waiting ones and cancels the live ones, at once. The
    /// future then waits for their release.
    ///
    /// Work that ignores cancellation runs on, but a producer that has not begun is skipped.
    /// Failures stay in receipts and records, and no inbox is sealed.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future leaves the runtime closing. Call this again to wait again.
    pub fn close(&self) -> impl Future<Output = ()> + Send + use<> {
        let registry = Arc::clone(&self.registry);
        registry.closing.cancel();
        async move { wait::watch(&registry.idle, || registry.usage().closed.then_some(())).await }
    }
}

impl fmt::Debug for Runtime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Runtime")
            .field("options", self.options())
            .field("usage", &self.inspect())
            .finish()
    }
}
