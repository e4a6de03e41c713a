//! Streams of what an engine does: the results of its attempts, and changes to its queues.
//!
//! Events are local to the engine, in no promised order, and lossy: a subscription that falls behind
//! misses some, and holds up nobody. The rows in the database are the record.
//!
//! ```
//! use braidway::{Engine, EventKind};
//!
//! async fn report_failures(engine: &Engine) {
//!     let mut failures = engine.subscribe().only([EventKind::Failed]).buffer(10_000);
//!     while let Some(event) = failures.recv().await {
//!         println!("job {} failed after {:?}", event.job.id, event.timings.run);
//!     }
//! }
//! ```

use braidway_actors::Subscribers;
pub use braidway_actors::{Event, EventKind, QueueEvent, QueueEventKind, Subscription, Timings};

use crate::Engine;

impl Engine {
    /// Listens to the results of this engine's attempts from now on. See [`event`](crate::event).
    pub fn subscribe(&self) -> Subscription {
        self.part::<Subscribers>().subscribe()
    }

    /// Listens to the changes to the queues that this engine works, from now on.
    pub fn subscribe_queues(&self) -> Subscription<QueueEvent> {
        self.part::<Subscribers>().subscribe_queues()
    }
}
