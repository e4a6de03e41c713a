//! The threads on which requests run.
//!
//! The caller's runtime would not do: it may be the very thread that is waiting, or lack an I/O driver,
//! or end while the connections that it made are still in a pool.

use std::sync::{LazyLock, mpsc};
use std::time::Duration;
use std::{io, thread};

use tokio::runtime::{Builder, Runtime};

const MAX_THREADS: usize = 4;

static RUNTIME: LazyLock<io::Result<Runtime>> = LazyLock::new(|| {
    let cores = thread::available_parallelism().map_or(1, usize::from);
    Builder::new_multi_thread()
        .worker_threads(cores.min(MAX_THREADS))
        .thread_name("braidway-objects")
        .enable_all()
        .build()
});

/// Blocks any thread until `work` is done. It gives `None` if that takes longer than `limit`.
pub(super) fn wait<T: Send + 'static>(
    limit: Duration,
    work: impl Future<Output = T> + Send + 'static,
) -> io::Result<Option<T>> {
    let runtime = RUNTIME.as_ref();
    let runtime = runtime.map_err(|error| io::Error::new(error.kind(), error.to_string()))?;
    let (reply, outcome) = mpsc::sync_channel(1);
    runtime.spawn(async move { drop(reply.send(tokio::time::timeout(limit, work).await.ok())) });
    let outcome = outcome.recv();
    outcome.map_err(|_| io::Error::other("the store's client has panicked"))
}
