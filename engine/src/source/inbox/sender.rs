//! The handle through which an application feeds an inbox.
//!
//! A sender touches no row but its own, so a transaction that it keeps open holds up neither other
//! senders nor the run, on PostgreSQL.

use std::fmt;
use std::marker::PhantomData;
use std::time::Duration;

use braidway_store::Access;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::time::{Instant, sleep};

use super::receiver::Receiver;
use super::watch::POLL;
use crate::round_trip;
use crate::source::Source;
use crate::{Connection, Engine, Error, Operation};

/// The size of the largest item, as JSON.
const MAX_ITEM_BYTES: usize = 1 << 20;

/// The endless source of one pipeline: a bounded queue in the database, which any process can feed.
///
/// Items are stored as JSON, of up to 1 MiB each. One that would not read back as it was sent is refused,
/// and one that no longer fits its type is rejected. A field with `#[serde(skip)]` arrives as its default.
///
/// ```
/// # use braidway::{Engine, Inbox, Pipeline, Table};
/// # #[derive(serde::Serialize, serde::Deserialize)]
/// # struct Click { page: String }
/// # async fn example(engine: Engine, click: Click) -> Result<(), braidway::Error> {
/// let clicks = Inbox::<Click>::new(&engine, "clicks");
///
/// let mut tx = engine.begin().await?;
/// clicks.send(&click).tx(&mut tx).await?;
/// tx.commit().await?;
///
/// // Here or elsewhere, until it is stopped.
/// Pipeline::receive(&clicks).write("store", Table::named("clicks")).run(&engine).await?;
/// # Ok(())
/// # }
/// ```
///
/// Items wait whether or not the pipeline is running, and each is removed after the commit that
/// accounts for it. A chunk is whatever has arrived, and never waits for more. An idle pipeline wakes
/// at once for a send through its own engine, and within 50 ms for one that was made elsewhere or in
/// a transaction. An item that was committed before another was sent is read before it.
///
/// Of the processes that run the pipeline, one at a time reads the inbox, and another takes over
/// when it stops or dies. They all share the work after a [durable edge](crate::Pipeline::durable).
pub struct Inbox<T> {
    engine: Engine,
    pipeline: String,
    capacity: usize,
    max_wait: Duration,
    item: PhantomData<fn(T) -> T>,
}

impl<T> Inbox<T> {
    /// The inbox of the pipeline that has this name.
    pub fn new(engine: &Engine, pipeline: &str) -> Self {
        Self {
            engine: engine.clone(),
            pipeline: pipeline.to_owned(),
            capacity: 65_536,
            max_wait: Duration::from_secs(30),
            item: PhantomData,
        }
    }

    /// Sets how many items this handle lets the inbox hold: 65,536 by default. Sends that have not
    /// yet committed do not see each other, so each of them may add to that.
    #[must_use]
    pub fn capacity(mut self, items: usize) -> Self {
        self.capacity = items;
        self
    }

    /// Sets how long a send waits for room: 30 s by default.
    #[must_use]
    pub fn wait_for_room(mut self, limit: Duration) -> Self {
        self.max_wait = limit;
        self
    }
}

impl<T: Serialize + DeserializeOwned> Inbox<T> {
    /// Sends one item. See [`Self::send_many`].
    pub fn send(&self, item: &T) -> Operation<'_, ()> {
        self.send_many(std::slice::from_ref(item))
    }

    /// Sends all the items, in order, or none.
    ///
    /// While there is no room for them it [waits](Self::wait_for_room), and then fails with
    /// [`Error::InboxFull`]. In the caller's transaction it fails at once, since that may hold the
    /// locks which the pipeline needs to make room.
    pub fn send_many(&self, items: &[T]) -> Operation<'_, ()> {
        let items = self.encode(items);
        Operation::new(move |connection| async move {
            let (items, started) = (items?, Instant::now());
            let waits = connection.is_none();
            let mut sent = items.is_empty() || self.try_send(connection, &items).await?;
            while !sent && waits && started.elapsed() < self.max_wait {
                sleep(POLL).await;
                sent = self.try_send(None, &items).await?;
            }
            sent.then_some(()).ok_or_else(|| Error::InboxFull {
                pipeline: self.pipeline.clone(),
                capacity: self.capacity,
            })
        })
    }

    fn encode(&self, items: &[T]) -> Result<Vec<String>, Error> {
        let invalid = |what, problem: String| {
            Error::invalid(format!("{what} for pipeline `{}`", self.pipeline), problem)
        };
        if items.len() > self.capacity {
            let problem = format!("is larger than its inbox of {}; split it", self.capacity);
            return Err(invalid("a batch", problem));
        }
        let one = |item| match round_trip::to_json(item) {
            Ok(json) if json.len() <= MAX_ITEM_BYTES => Ok(json),
            Ok(_) => Err(format!(
                "is over {MAX_ITEM_BYTES} bytes as JSON; send a reference to it"
            )),
            Err(problem) => Err(problem),
        };
        let encoded = items.iter().map(one).collect::<Result<_, _>>();
        encoded.map_err(|problem| invalid("an item", problem))
    }

    async fn try_send(&self, tx: Option<Connection<'_>>, items: &[String]) -> Result<bool, Error> {
        let commits = tx.is_none();
        let mut session = self.engine.store().atomic(tx, Access::Write).await?;
        let sent = session
            .inboxes()
            .send(&self.pipeline, items, self.capacity)
            .await?;
        session.commit().await?;
        if sent && commits {
            self.engine.inboxes().wake(&self.pipeline, None);
        }
        Ok(sent)
    }
}

impl<T: DeserializeOwned + Send + 'static> Inbox<T> {
    /// The name of its pipeline, and the source that reads it.
    pub(crate) fn source(&self) -> (&str, impl Source<Item = T> + use<T>) {
        (&self.pipeline, Receiver::new(&self.engine, &self.pipeline))
    }
}

impl<T> Clone for Inbox<T> {
    fn clone(&self) -> Self {
        Self {
            engine: self.engine.clone(),
            pipeline: self.pipeline.clone(),
            ..*self
        }
    }
}

impl<T> fmt::Debug for Inbox<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Inbox")
            .field("pipeline", &self.pipeline)
            .field("capacity", &self.capacity)
            .finish_non_exhaustive()
    }
}
