//! The threads on which stages and sources block.
//!
//! They are one pool for the process, which starts a thread when none is idle and ends it after ten
//! idle seconds. Each user takes a permit first, so its own limit bounds its share. Unlike the
//! application's blocking pool, this one does not hold up the exit of a program whose stage is stuck.

use std::panic::resume_unwind;
use std::sync::LazyLock;

use tokio::runtime::{Builder, Handle, Runtime};
use tokio::sync::Semaphore;

static POOL: LazyLock<Runtime> = LazyLock::new(|| {
    let pool = Builder::new_current_thread()
        .thread_name("braidway-pool")
        // The permits are the limit. Under a lower one here, one stage could starve all others.
        .max_blocking_threads(1 << 16)
        .build();
    pool.expect("a runtime without drivers needs nothing of the system")
});

/// The blocking calls of all sources and sinks that run at once.
static BLOCKING: Semaphore = Semaphore::const_new(8);

/// Runs `work` on the pool, within the caller's tokio runtime. A panic is passed on.
pub(crate) async fn run<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    let runtime = Handle::current();
    let task = POOL.spawn_blocking(move || {
        let _entered = runtime.enter();
        work()
    });
    task.await
        .unwrap_or_else(|error| resume_unwind(error.into_panic()))
}

/// Runs blocking `work`, such as reading a file, off tokio's workers.
///
/// Eight such calls run at once in a process, and the others wait in turn. So divide long work into
/// several calls, and wait for no event in one.
///
/// # Cancel safety
///
/// Work that has begun runs to its end, even if the future is dropped.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    let permit = BLOCKING.acquire().await;
    run(move || (work(), permit).0).await
}
