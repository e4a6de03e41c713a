//! The only way from an actor to the database. Actors have a [`Database`], and never its store.
//!
//! Each call is admitted, then runs as a task of its own with a label and a deadline. So a
//! restarted actor or a dropped future never abandons a commit halfway, and closing waits for what
//! is really under way. Every call leaves evidence, which one receiver turns into metrics and logs.
//! A call that finds the queue or the inbox full tries again, with growing pauses.

use std::fmt;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::Duration;

use braidway_admission::{
    self as admission, Call, Endpoint, Guard, Inbox, InboxOptions, Options, Outcome, Request,
    Runtime,
};
use braidway_store::{Access, Listener, Session, Store};
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout, timeout_at};
use tokio_util::sync::CancellationToken;

use crate::telemetry::catalog::{DATABASE_CALL_FAILURES, DATABASE_CALL_SECONDS};
use crate::telemetry::{Watch, shielded};
use crate::{Backoff, Error, catch_panic};

/// How long a call may usually take.
pub(crate) const DEADLINE: Duration = Duration::from_secs(30);

/// How long closing waits for the connections.
const GOODBYE: Duration = Duration::from_secs(1);

/// Calls that may wait their turn. An actor has at most a few in flight for each queue.
const MAX_QUEUED: usize = 4096;

/// What is declared for each call. Worker slots, not these, bound the rows that calls carry.
const WORK_BYTES: u64 = 64 * 1024;
const EVIDENCE_BYTES: u64 = 256;

/// The evidence of a call is how long it took.
type Elapsed = Duration;

/// Admits calls to connections of its own, while it is [served](Self::serve). Clones share them.
#[derive(Clone)]
pub(crate) struct Database {
    store: Store,
    runtime: Arc<Runtime>,
    inbox: Inbox<Elapsed>,
    endpoint: Endpoint<Elapsed>,
    deadline: Duration,
    siblings: Arc<Siblings>,
}

/// What the databases of one presence have in common.
struct Siblings {
    /// The application's pool.
    store: Store,
    runtimes: Mutex<Vec<Weak<Runtime>>>,
    /// The calls that were admitted and began, each of which takes one connection. Closing cancels
    /// one that was admitted a moment ago.
    admitted: AtomicU64,
}

impl Database {
    /// Makes the first of a presence. It connects at its first call, on that call's tokio runtime.
    pub(crate) fn new(
        store: &Store,
        name: &str,
        connections: u32,
        deadline: Duration,
    ) -> Result<Self, admission::Error> {
        let siblings = Arc::new(Siblings {
            store: store.admitted_by_caller(),
            runtimes: Mutex::default(),
            admitted: AtomicU64::new(0),
        });
        let store = siblings.store.dedicated(connections);
        Self::among(&siblings, store, name, connections, deadline)
    }

    /// Makes another, whose calls and connections neither wait for this one's nor delay them.
    pub(crate) fn sibling(
        &self,
        name: &str,
        connections: u32,
        deadline: Duration,
    ) -> Result<Self, admission::Error> {
        let store = self.siblings.store.dedicated(connections);
        Self::among(&self.siblings, store, name, connections, deadline)
    }

    fn among(
        siblings: &Arc<Siblings>,
        store: Store,
        name: &str,
        connections: u32,
        deadline: Duration,
    ) -> Result<Self, admission::Error> {
        let options = Options {
            name: name.to_owned(),
            max_active: connections as usize,
            max_queued: MAX_QUEUED,
            max_queued_bytes: MAX_QUEUED as u64 * WORK_BYTES,
            ..Options::default()
        };
        let runtime = Arc::new(Runtime::new(&CancellationToken::new(), options)?);
        let inbox = Inbox::new(InboxOptions {
            capacity: 2 * MAX_QUEUED,
            ..InboxOptions::default()
        })?;
        let mut runtimes = siblings.runtimes.lock();
        runtimes.retain(|runtime| runtime.strong_count() > 0);
        runtimes.push(Arc::downgrade(&runtime));
        Ok(Self {
            store,
            endpoint: Endpoint::new(&runtime, &inbox),
            runtime,
            inbox,
            deadline,
            siblings: siblings.clone(),
        })
    }

    /// Receives the evidence of calls until `work` ends. Then it refuses new calls, waits for those
    /// under way and for their evidence, and closes the connections.
    pub(crate) async fn serve<T>(&self, work: impl Future<Output = T>) -> T {
        let _watch = self.watch();
        // A set, so that the receiver ends if this is dropped.
        let mut receiver = JoinSet::new();
        receiver.spawn(receive(self.inbox.clone()));
        let output = work.await;
        self.runtime.close().await;
        self.inbox.seal();
        receiver.join_next().await;
        // Saying goodbye over a dead socket could take for ever.
        let _ = timeout(GOODBYE, self.store.close()).await;
        output
    }

    /// Runs `verb` on a session that only reads.
    pub(crate) fn read<T, V>(
        &self,
        label: &'static str,
        verb: V,
    ) -> impl Future<Output = Result<T, Error>>
    where
        T: Send + 'static,
        V: AsyncFnOnce(&mut Session<'static>) -> Result<T, braidway_store::Error>,
        V: for<'s> Verb<'s, T>,
    {
        self.call(label, Access::Read, verb)
    }

    /// Runs `verb` on a session. After an error, what it wrote may or may not have committed.
    ///
    /// # Cancel safety
    ///
    /// Once admitted, the call runs to its end or its deadline even if this future is dropped.
    pub(crate) fn write<T, V>(
        &self,
        label: &'static str,
        verb: V,
    ) -> impl Future<Output = Result<T, Error>>
    where
        T: Send + 'static,
        V: AsyncFnOnce(&mut Session<'static>) -> Result<T, braidway_store::Error>,
        V: for<'s> Verb<'s, T>,
    {
        self.call(label, Access::Write, verb)
    }

    async fn call<T: Send + 'static, V: for<'s> Verb<'s, T>>(
        &self,
        label: &'static str,
        access: Access,
        verb: V,
    ) -> Result<T, Error> {
        let limit = self.deadline;
        let (give_up, mut backoff) = (Instant::now() + limit, Backoff::default());
        // A refusal drops its producer, so the verb is handed over only on acceptance.
        let (receipt, hand_over) = loop {
            let (hand_over, handed) = oneshot::channel::<(V, oneshot::Sender<_>)>();
            let (store, siblings) = (self.store.clone(), self.siblings.clone());
            let producer = move |call: Call<Elapsed>| async move {
                let Ok((verb, reply)) = handed.await else {
                    return Ok(());
                };
                siblings.admitted.fetch_add(1, Relaxed);
                let started = Instant::now();
                let work = Box::pin(perform(&store, access, started + limit, verb));
                let result = match catch_panic(work).await {
                    Ok(Some(result)) => result.map_err(Error::from),
                    Ok(None) => Err(Error::Timeout { call: label, limit }),
                    Err(panic) => Err(Error::CallPanicked { call: label, panic }),
                };
                let evidence = match &result {
                    Ok(_) => Outcome::empty(),
                    Err(error) => Outcome::error(error.clone()),
                };
                let _ = reply.send(result);
                call.resolve(evidence.with_value(started.elapsed()))
            };
            match self.endpoint.start(request(label), producer).await {
                Err(refusal) if refusal.is_overload() && Instant::now() < give_up => {
                    backoff.pause().await;
                }
                admitted => break (admitted?, hand_over),
            }
        };
        let (reply, replied) = oneshot::channel();
        let _ = hand_over.send((verb, reply));
        match replied.await {
            Ok(result) => result,
            Err(_) => {
                let failed = receipt.wait().await.result().err();
                Err(failed
                    .expect("a producer replies before it succeeds")
                    .into())
            }
        }
    }

    /// Begins to listen. Closing waits for the guard, so keep it for as long as the listener.
    pub(crate) async fn listen(&self) -> Result<(Listener, Guard), braidway_store::Error> {
        let guard = self.guard("listener").await?;
        Ok((self.store.listen().await?, guard))
    }

    /// Runs `verb` for the application, in its task and on its pool. It is admitted by a runtime of
    /// its own, so it needs nobody to serve it and can be made after the presence has ended.
    pub(crate) async fn control<T, F: Future<Output = Result<T, braidway_store::Error>>>(
        &self,
        label: &'static str,
        verb: impl FnOnce(Session<'static>) -> F,
    ) -> Result<T, braidway_store::Error> {
        let store = self.siblings.store.clone();
        let control = Self::among(&self.siblings, store, "control", 1, DEADLINE)?;
        let _watch = control.watch();
        let guard = control.guard(label).await?;
        let result = async { verb(control.store.session(Access::Write).await?).await }.await;
        drop(guard);
        control.inbox.seal();
        receive(control.inbox.clone()).await;
        result
    }

    /// The label and age of each call under way, here or in a sibling.
    pub(crate) fn under_way(&self) -> Vec<(String, Duration)> {
        let runtimes = self.siblings.runtimes.lock();
        let calls = runtimes
            .iter()
            .filter_map(Weak::upgrade)
            .flat_map(|runtime| runtime.live());
        calls
            .map(|call| (call.label.to_owned(), call.age))
            .collect()
    }

    /// Admits a use of a connection that lasts as long as the guard.
    async fn guard(&self, label: &'static str) -> Result<Guard, admission::Error> {
        let mut guard = None;
        let kept = &mut guard;
        let producer = move |call: Call<Elapsed>| async move {
            *kept = Some(call.hold()?);
            call.resolve(Outcome::empty())
        };
        let receipt = self.endpoint.run(request(label), producer).await?;
        receipt.snapshot().result()?;
        self.siblings.admitted.fetch_add(1, Relaxed);
        Ok(guard.expect("the producer succeeded"))
    }

    fn watch(&self) -> Watch {
        let name = format!("braidway.{}", self.runtime.options().name);
        Watch::admission(&name, &self.runtime)
    }
}

impl fmt::Debug for Database {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut database = f.debug_struct("Database");
        database
            .field("admitted", &self.siblings.admitted)
            .finish_non_exhaustive()
    }
}

fn request(label: &'static str) -> Request {
    Request::new(label, WORK_BYTES, EVIDENCE_BYTES)
}

/// An async closure whose future is `Send`, which `AsyncFnOnce` alone cannot say.
pub(crate) trait Verb<'s, T>:
    FnOnce(&'s mut Session<'static>) -> Self::Future + Send + 'static
{
    type Future: Future<Output = Result<T, braidway_store::Error>> + Send;
}

impl<'s, T, V, F> Verb<'s, T> for V
where
    V: FnOnce(&'s mut Session<'static>) -> F + Send + 'static,
    F: Future<Output = Result<T, braidway_store::Error>> + Send,
{
    type Future = F;
}

/// `None` if the deadline passed.
async fn perform<T>(
    store: &Store,
    access: Access,
    deadline: Instant,
    verb: impl for<'s> Verb<'s, T>,
) -> Option<Result<T, braidway_store::Error>> {
    let mut session = match timeout_at(deadline, store.session(access)).await.ok()? {
        Ok(session) => session,
        Err(error) => return Some(Err(error)),
    };
    match timeout_at(deadline, verb(&mut session)).await {
        Ok(result) => Some(session.end(result)),
        Err(_) => {
            session.abandon();
            None
        }
    }
}

/// Turns evidence into metrics and logs, until the inbox is closed and empty.
async fn receive(inbox: Inbox<Elapsed>) {
    while let Some(delivery) = inbox.next_released().await {
        let evidence = delivery.snapshot();
        let call = evidence.label();
        // The recorder and the subscriber are the application's. If a panic of theirs ended this
        // task, the inbox would fill, and no call would ever be admitted again.
        shielded(|| {
            let (labels, error) = ([("call", call)], evidence.primary_error());
            if let Some(&elapsed) = evidence.value() {
                DATABASE_CALL_SECONDS.with(&labels).record(elapsed);
            }
            let failures = DATABASE_CALL_FAILURES.with(&labels);
            failures.increment(error.is_some().into());
            if let Some(error) = error {
                tracing::warn!(call, %error, "a database call failed");
            }
        });
        delivery.ack().expect("the record was released");
    }
}

#[cfg(test)]
mod tests;
