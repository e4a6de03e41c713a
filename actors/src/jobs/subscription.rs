//! Those who listen to events. Each has a buffer of its own, and none of their code runs in the
//! engine, so one that is slow or has failed holds up nobody.

use std::collections::VecDeque;
use std::fmt;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Waker};

use futures_util::Stream;
use parking_lot::Mutex;

use crate::{Event, EventKind, QueueEvent, QueueEventKind};

/// Unread events that a subscription buffers, unless it is told otherwise.
const BUFFER: usize = 1000;

/// The subscriptions of one engine. Clones share them, and they end with the last clone.
#[derive(Clone, Debug, Default)]
pub struct Subscribers {
    pub(crate) jobs: Arc<Topic<Event>>,
    pub(crate) queues: Arc<Topic<QueueEvent>>,
}

impl Subscribers {
    /// Adds a subscription to the results of attempts.
    pub fn subscribe(&self) -> Subscription {
        self.jobs.subscribe()
    }

    /// Adds a subscription to the changes to queues.
    pub fn subscribe_queues(&self) -> Subscription<QueueEvent> {
        self.queues.subscribe()
    }

    /// Whether anybody listens to the results of attempts.
    pub(crate) fn any(&self) -> bool {
        let inboxes = self.jobs.0.lock();
        inboxes.iter().any(|inbox| inbox.strong_count() > 0)
    }
}

/// The subscriptions to one type of event.
#[derive(Debug)]
pub(crate) struct Topic<E>(Mutex<Vec<Weak<Mutex<Inbox<E>>>>>);

type Filter<E> = Box<dyn Fn(&E) -> bool + Send>;

struct Inbox<E> {
    unread: VecDeque<E>,
    limit: usize,
    wanted: Filter<E>,
    missed: u64,
    ended: bool,
    reader: Option<Waker>,
}

impl<E> Topic<E> {
    fn subscribe(&self) -> Subscription<E> {
        let inbox = Arc::new(Mutex::new(Inbox {
            unread: VecDeque::new(),
            limit: BUFFER,
            wanted: Box::new(|_| true),
            missed: 0,
            ended: false,
            reader: None,
        }));
        let mut inboxes = self.0.lock();
        inboxes.retain(|inbox| inbox.strong_count() > 0);
        inboxes.push(Arc::downgrade(&inbox));
        Subscription(inbox)
    }

    /// Changes every inbox, and then wakes their readers, outside the locks.
    fn tell(&self, change: impl Fn(&mut Inbox<E>)) {
        let tell = |inbox: Arc<Mutex<Inbox<E>>>| {
            let mut inbox = inbox.lock();
            change(&mut inbox);
            let has_news = inbox.ended || !inbox.unread.is_empty();
            inbox.reader.take_if(|_| has_news)
        };
        let inboxes = self.0.lock();
        let readers = Vec::from_iter(inboxes.iter().filter_map(Weak::upgrade).filter_map(tell));
        drop(inboxes);
        readers.into_iter().for_each(Waker::wake);
    }
}

impl<E: Clone> Topic<E> {
    pub(crate) fn publish(&self, events: &[E]) {
        self.tell(|inbox| {
            for event in events.iter().filter(|event| (inbox.wanted)(event)) {
                if inbox.unread.len() < inbox.limit {
                    inbox.unread.push_back(event.clone());
                } else {
                    inbox.missed += 1;
                }
            }
        });
    }
}

impl<E> Default for Topic<E> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<E> Drop for Topic<E> {
    fn drop(&mut self) {
        self.tell(|inbox| inbox.ended = true);
    }
}

/// A stream of [`Event`]s or [`QueueEvent`]s, which ends when its engine is gone. Dropping it
/// unsubscribes.
///
/// It never slows the engine: an event that finds its buffer full is dropped and counted.
#[must_use = "dropping this unsubscribes"]
pub struct Subscription<E = Event>(Arc<Mutex<Inbox<E>>>);

impl Subscription<Event> {
    /// Keeps only events of these kinds. Others take no room in the buffer.
    pub fn only(self, kinds: impl IntoIterator<Item = EventKind>) -> Self {
        let kinds = Vec::from_iter(kinds);
        self.keep(Box::new(move |event| kinds.contains(&event.kind)))
    }
}

impl Subscription<QueueEvent> {
    /// Keeps only events of these kinds. Others take no room in the buffer.
    pub fn only(self, kinds: impl IntoIterator<Item = QueueEventKind>) -> Self {
        let kinds = Vec::from_iter(kinds);
        self.keep(Box::new(move |event| kinds.contains(&event.kind)))
    }
}

impl<E> Subscription<E> {
    /// Sets how many unread events are buffered: 1,000 by default, and 1 if `events` is 0. Memory is
    /// taken only as they arrive.
    pub fn buffer(self, events: usize) -> Self {
        self.0.lock().limit = events.max(1);
        self
    }

    /// Waits for the next event. It is cancel safe.
    pub async fn recv(&mut self) -> Option<E> {
        poll_fn(|cx| Pin::new(&mut *self).poll_next(cx)).await
    }

    /// How many events have been dropped so far because the buffer was full.
    pub fn missed(&self) -> u64 {
        self.0.lock().missed
    }

    fn keep(self, wanted: Filter<E>) -> Self {
        let mut inbox = self.0.lock();
        inbox.unread.retain(&wanted);
        inbox.wanted = wanted;
        drop(inbox);
        self
    }
}

impl<E> Stream for Subscription<E> {
    type Item = E;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<E>> {
        let mut inbox = self.0.lock();
        if inbox.unread.is_empty() && !inbox.ended {
            inbox.reader = Some(cx.waker().clone());
            return Poll::Pending;
        }
        Poll::Ready(inbox.unread.pop_front())
    }
}

impl<E> fmt::Debug for Subscription<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut subscription = f.debug_struct("Subscription");
        subscription
            .field("missed", &self.missed())
            .finish_non_exhaustive()
    }
}
