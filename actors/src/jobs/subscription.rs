//! Events, and those who listen to them.

use std::num::NonZeroUsize;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};

use braidway_store::JobRow;
use futures_util::Stream;
use parking_lot::Mutex;
use tokio::sync::{Semaphore, mpsc};

/// The stored result of an attempt that this engine made.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Event {
    /// What happened.
    pub kind: EventKind,
    /// The job, as that result left it.
    pub job: Arc<JobRow>,
}

/// What an [`Event`] reports.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum EventKind {
    /// The attempt succeeded.
    Completed,
    /// The attempt failed. The job's state says whether it will run again.
    Failed,
    /// The job was cancelled while it ran.
    Cancelled,
    /// The engine stopped the attempt, which does not count.
    Interrupted,
}

/// The subscriptions of one engine. Clones share them.
#[derive(Clone, Debug, Default)]
pub struct Subscribers(Arc<Mutex<Vec<Subscriber>>>);

#[derive(Debug)]
struct Subscriber {
    events: mpsc::Sender<Event>,
    missed: Arc<AtomicU64>,
}

impl Subscribers {
    /// Adds a subscription that holds up to `buffer` unread events.
    pub fn subscribe(&self, buffer: NonZeroUsize) -> Subscription {
        let (events, receiver) = mpsc::channel(buffer.get().min(Semaphore::MAX_PERMITS));
        let missed = Arc::<AtomicU64>::default();
        let subscription = Subscription {
            events: receiver,
            missed: missed.clone(),
        };
        self.0.lock().push(Subscriber { events, missed });
        subscription
    }

    /// Whether anybody listens. Forgets those who have stopped.
    pub(crate) fn any(&self) -> bool {
        let mut subscribers = self.0.lock();
        subscribers.retain(|subscriber| !subscriber.events.is_closed());
        !subscribers.is_empty()
    }

    pub(crate) fn publish(&self, events: &[Event]) {
        for subscriber in &*self.0.lock() {
            let refused = |event: &&Event| subscriber.events.try_send((*event).clone()).is_err();
            let missed = events.iter().filter(refused).count();
            subscriber.missed.fetch_add(missed as u64, Relaxed);
        }
    }
}

/// A stream of [`Event`]s, which ends when its engine is gone.
///
/// It never slows the engine: an event that finds its buffer full is dropped and counted.
#[derive(Debug)]
pub struct Subscription {
    events: mpsc::Receiver<Event>,
    missed: Arc<AtomicU64>,
}

impl Subscription {
    /// Waits for the next event. It is cancel safe.
    pub async fn recv(&mut self) -> Option<Event> {
        self.events.recv().await
    }

    /// How many events have been dropped so far.
    pub fn missed(&self) -> u64 {
        self.missed.load(Relaxed)
    }
}

impl Stream for Subscription {
    type Item = Event;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Event>> {
        self.events.poll_recv(cx)
    }
}
