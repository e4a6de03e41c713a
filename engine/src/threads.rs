//! The threads on which stages and sources block.
//!
//! Each kind has one pool for the process. Each user takes a permit first, so its own limit bounds its
//! share. An allocator keeps for each thread the most memory that it has needed. So the kinds are apart,
//! and work goes to the oldest thread that is idle, where tokio's pool would take them all in turn.
//! Unlike that pool, these also do not hold up the exit of a program whose stage is stuck.

use std::collections::BTreeMap;
use std::panic::resume_unwind;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use braidway_actors::catch_panic_in;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::{Semaphore, oneshot};

/// How long a thread waits for work before it ends.
const KEEP_ALIVE: Duration = Duration::from_secs(10);

/// It calls its argument once it is done, and before it says so to whoever may have more.
type Work = Box<dyn FnOnce(&dyn Fn()) + Send>;

/// Threads that do one kind of work.
pub(crate) struct Pool {
    name: &'static str,
    /// How many it has started. It orders nothing.
    started: AtomicU64,
    /// By the number that each had among those.
    idle: Mutex<BTreeMap<u64, mpsc::Sender<Work>>>,
}

pub(crate) static STAGES: Pool = Pool::new("braidway-stage");
static IO: Pool = Pool::new("braidway-io");

/// The blocking calls of all sources and sinks that run at once.
static BLOCKING: Semaphore = Semaphore::const_new(8);

impl Pool {
    const fn new(name: &'static str) -> Self {
        Self {
            name,
            started: AtomicU64::new(0),
            idle: Mutex::new(BTreeMap::new()),
        }
    }

    /// Runs `work` within the caller's tokio runtime. A panic is passed on, with its message.
    pub(crate) async fn run<T: Send + 'static>(
        &'static self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> T {
        let (runtime, (reply, result)) = (Handle::current(), oneshot::channel());
        let work: Work = Box::new(move |list_as_idle| {
            let _entered = runtime.enter();
            let outcome = catch_panic_in(work);
            list_as_idle();
            // If nobody waits, the result is dropped here, and that may panic too.
            drop(catch_panic_in(|| drop(reply.send(outcome))));
        });
        let idle = self.idle.lock().pop_first();
        if let Some((_, thread)) = idle {
            thread.send(work).expect("an idle thread waits for work");
        } else {
            let thread = thread::Builder::new().name(self.name.to_owned());
            let started = thread.spawn(move || self.serve(work));
            started.expect("the system has no room for another thread");
        }
        let outcome = result.await.expect("all work replies");
        outcome.unwrap_or_else(|panic| resume_unwind(Box::new(panic.message().to_owned())))
    }

    fn serve(&self, first: Work) {
        let (id, (own, given)) = (self.started.fetch_add(1, Relaxed), mpsc::channel());
        let mut next = Some(first);
        while let Some(work) = next {
            work(&|| drop(self.idle.lock().insert(id, own.clone())));
            next = given.recv_timeout(KEEP_ALIVE).ok().or_else(|| {
                // Unless it is still listed, it has just been taken, and its work is on the way.
                let is_taken = self.idle.lock().remove(&id).is_none();
                is_taken.then(|| given.recv().ok()).flatten()
            });
        }
    }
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
    IO.run(move || (work(), permit)).await.0
}
