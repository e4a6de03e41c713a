//! How the segments of one worker share the machine's cores.
//!
//! Each has one thread to itself, so that none can starve another, and they share as many more as let
//! any one of them use every core. More would only take more memory.

use std::sync::{Arc, LazyLock};

use tokio::sync::{OwnedSemaphorePermit, Semaphore, SemaphorePermit};

/// The threads that one segment may have at once.
pub(super) fn cores() -> usize {
    static CORES: LazyLock<usize> =
        LazyLock::new(|| std::thread::available_parallelism().map_or(2, usize::from));
    CORES.max(2)
}

pub(super) async fn permit_of(semaphore: &Arc<Semaphore>) -> OwnedSemaphorePermit {
    let permit = semaphore.clone().acquire_owned().await;
    permit.expect("no semaphore is closed")
}

pub(super) struct Cores {
    own: Vec<Arc<Semaphore>>,
    spare: Arc<Semaphore>,
    /// The inputs of each segment that may wait in memory for their first thread.
    waiting: Vec<Arc<Semaphore>>,
}

impl Cores {
    pub(super) fn new(segments: usize) -> Self {
        let semaphore = |permits| Arc::new(Semaphore::new(permits));
        Self {
            own: (0..segments).map(|_| semaphore(1)).collect(),
            spare: semaphore(cores() - 1),
            waiting: (0..segments).map(|_| semaphore(cores())).collect(),
        }
    }

    /// Waits until one more input of `segment` is worth having. Drop this once that has a thread.
    pub(super) async fn reserve_input(&self, segment: u32) -> OwnedSemaphorePermit {
        permit_of(&self.waiting[segment as usize]).await
    }

    /// Waits until `segment` may have one more thread.
    pub(super) async fn acquire(&self, segment: u32) -> OwnedSemaphorePermit {
        tokio::select! {
            biased;
            own = permit_of(&self.own[segment as usize]) => own,
            spare = permit_of(&self.spare) => spare,
        }
    }

    /// Keeps a core from the stages, if they have left one free and so are ahead.
    pub(super) fn reserve_core(&self) -> Option<SemaphorePermit<'_>> {
        self.spare.try_acquire().ok()
    }
}
