//! The only way from an actor to the database.
//!
//! Each call is admitted, then runs as a task of its own with a label and a deadline. So a
//! restarted actor or a dropped future never abandons a commit halfway, and closing waits for what
//! is really under way. Every call leaves evidence, which one receiver turns into metrics and logs.
//! A call that finds the queue or the inbox full tries again, with growing pauses.

use std::time::Duration;

use braidway_admission::{
    self as admission, Call, Endpoint, Guard, Inbox, InboxOptions, Options, Outcome, Request,
    Runtime,
};
use braidway_store::{Access, Listener, Session, Store};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tokio::time::{Instant, timeout, timeout_at};
use tokio_util::sync::CancellationToken;

use super::gate::{Gate, Registration};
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

/// Admits calls to connections of its own. Clones share them.
#[derive(Clone)]
pub(crate) struct Database {
    store: Store,
    endpoint: Endpoint<Elapsed>,
    deadline: Duration,
}

/// The right to close a [`Database`].
pub(crate) struct Closer {
    store: Store,
    runtime: Runtime,
    inbox: Inbox<Elapsed>,
    receiver: JoinHandle<()>,
    _registration: Registration,
    _watch: Watch,
}

impl Database {
    /// Calls, connections and the receiver all live on the current tokio runtime.
    pub(super) fn open(
        gate: &Gate,
        name: &str,
        store: Store,
        connections: u32,
        deadline: Duration,
    ) -> Result<(Self, Closer), admission::Error> {
        let options = Options {
            name: name.to_owned(),
            max_active: connections as usize,
            max_queued: MAX_QUEUED,
            max_queued_bytes: MAX_QUEUED as u64 * WORK_BYTES,
            ..Options::default()
        };
        let runtime = Runtime::new(&CancellationToken::new(), options)?;
        let inbox = Inbox::new(InboxOptions {
            capacity: 2 * MAX_QUEUED,
            ..InboxOptions::default()
        })?;
        let database = Self {
            store: store.clone(),
            endpoint: Endpoint::new(&runtime, &inbox),
            deadline,
        };
        let receiver = tokio::spawn(receive(inbox.clone()));
        Ok((
            database,
            Closer {
                _registration: gate.register(&runtime),
                _watch: Watch::admission(&format!("braidway.{name}"), &runtime),
                store,
                runtime,
                inbox,
                receiver,
            },
        ))
    }

    /// Runs `verb` on a session. After an error, what it wrote may or may not have committed.
    ///
    /// # Cancel safety
    ///
    /// Once admitted, the call runs to its end or its deadline even if this future is dropped.
    pub(crate) async fn call<T, V>(
        &self,
        label: &'static str,
        access: Access,
        verb: V,
    ) -> Result<T, Error>
    where
        T: Send + 'static,
        V: AsyncFnOnce(&mut Session<'static>) -> Result<T, braidway_store::Error>,
        V: for<'s> Verb<'s, T>,
    {
        let limit = self.deadline;
        let (give_up, mut backoff) = (Instant::now() + limit, Backoff::default());
        // A refusal drops its producer, so the verb is handed over only on acceptance.
        let (receipt, hand_over) = loop {
            let (hand_over, handed) = oneshot::channel::<(V, oneshot::Sender<_>)>();
            let store = self.store.clone();
            let producer = move |call: Call<Elapsed>| async move {
                let Ok((verb, reply)) = handed.await else {
                    return Ok(());
                };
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
        let guard = self.hold("listener").await?;
        Ok((self.store.listen().await?, guard))
    }

    pub(super) async fn hold(&self, label: &'static str) -> Result<Guard, admission::Error> {
        let mut guard = None;
        let held = &mut guard;
        let producer = move |call: Call<Elapsed>| async move {
            *held = Some(call.hold()?);
            call.resolve(Outcome::empty())
        };
        let receipt = self.endpoint.run(request(label), producer).await?;
        receipt.snapshot().result()?;
        Ok(guard.expect("the producer succeeded"))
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

impl Closer {
    /// Waits for the calls under way, and for their evidence to be received.
    pub(crate) async fn close(mut self) {
        self.runtime.close().await;
        self.inbox.seal();
        let _ = (&mut self.receiver).await;
        // Saying goodbye over a dead socket could take for ever.
        let _ = timeout(GOODBYE, self.store.close()).await;
    }
}

impl Drop for Closer {
    /// Lets the receiver end.
    fn drop(&mut self) {
        self.inbox.seal();
    }
}

#[cfg(test)]
mod tests;
