//! The threads on which stages and sources block.
//!
//! The process has a pool for each, which starts a thread when none is idle and ends it after ten
//! idle seconds. Each user takes a permit first, so its own limit bounds its share. Unlike the
//! application's blocking pool, these do not hold up the exit of a program whose stage is stuck.

use std::panic::resume_unwind;
use std::sync::LazyLock;

use tokio::runtime::{Builder, Handle, Runtime};
use tokio::sync::Semaphore;

/// The blocking calls of all sources and sinks that run at once.
const CALLS: usize = 8;

// The permits are the limit. Under a lower one here, one stage could starve all others.
static STAGES: LazyLock<Runtime> = LazyLock::new(|| pool(1 << 16));
static BLOCKING: LazyLock<Runtime> = LazyLock::new(|| pool(CALLS));
static PERMITS: Semaphore = Semaphore::const_new(CALLS);

fn pool(threads: usize) -> Runtime {
    let pool = Builder::new_current_thread()
        .thread_name("braidway-pool")
        .max_blocking_threads(threads)
        .build();
    pool.expect("a runtime without drivers needs nothing of the system")
}

/// Runs a stage's `work`, within the caller's tokio runtime. A panic is passed on.
pub(crate) async fn run<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    run_on(&STAGES, work).await
}

async fn run_on<T: Send + 'static>(pool: &Runtime, work: impl FnOnce() -> T + Send + 'static) -> T {
    let runtime = Handle::current();
    let task = pool.spawn_blocking(move || {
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
    let permit = PERMITS.acquire().await;
    run_on(&BLOCKING, move || (work(), permit).0).await
}
