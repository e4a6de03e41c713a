//! The admission of the application's sessions and transactions.
//!
//! Each is admitted once it has its connection, so the pool does the queueing, and holds a guard
//! until it is dropped, in whichever task that is.

use std::collections::HashMap;
use std::thread::{self, ThreadId};
use std::time::Instant;

use braidway_admission::{
    Call, Endpoint, Error, Guard, Inbox, InboxOptions, Options, Outcome, Receipt, Request, Runtime,
};
use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::task::{self, coop};
use tokio_util::sync::CancellationToken;

/// Connections in use at once, and those that may wait beyond that: far above any pool.
const MAX_ACTIVE: usize = 1024;
const MAX_QUEUED: usize = 4096;

pub(crate) struct Guards {
    endpoint: Endpoint<()>,
    inbox: Inbox<()>,
    /// By number, from admission until the evidence is received.
    admitted: Mutex<HashMap<u64, Admitted>>,
}

#[derive(Clone)]
pub(super) struct Admitted {
    pub(super) receipt: Receipt<()>,
    pub(super) since: Instant,
    pub(super) caller: Caller,
}

/// Who asked for a connection.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Caller {
    Task(task::Id),
    /// The future that a runtime blocks on, such as `main`, is no task.
    Thread(ThreadId),
}

impl Caller {
    pub(crate) fn current() -> Self {
        task::try_id().map_or_else(|| Self::Thread(thread::current().id()), Self::Task)
    }
}

impl Guards {
    pub(crate) fn new() -> Result<Self, Error> {
        let options = Options {
            name: "application".to_owned(),
            max_active: MAX_ACTIVE,
            max_queued: MAX_QUEUED,
            ..Options::default()
        };
        let runtime = Runtime::new(&CancellationToken::new(), options)?;
        let inbox = Inbox::new(InboxOptions {
            capacity: 2 * MAX_QUEUED,
            ..InboxOptions::default()
        })?;
        Ok(Self {
            endpoint: Endpoint::new(&runtime, &inbox),
            inbox,
            admitted: Mutex::default(),
        })
    }

    pub(super) async fn admit(&self, label: &'static str) -> Result<Guard, Error> {
        self.receive();
        let mut guard = None;
        let slot = &mut guard;
        let producer = move |call: Call<()>| async move {
            *slot = Some(call.hold()?);
            call.resolve(Outcome::empty())
        };
        let receipt = self
            .endpoint
            .run(Request::new(label, 1, 1), producer)
            .await?;
        let snapshot = receipt.snapshot();
        snapshot.result()?;
        let (since, caller) = (Instant::now(), Caller::current());
        let admitted = Admitted {
            receipt,
            since,
            caller,
        };
        self.admitted.lock().insert(snapshot.number(), admitted);
        Ok(guard.expect("the producer succeeded"))
    }

    /// Each caller tidies up after those before it, so a store needs no task.
    fn receive(&self) {
        while let Some(Some(ended)) = coop::unconstrained(self.inbox.next_released()).now_or_never()
        {
            self.admitted.lock().remove(&ended.snapshot().number());
            ended.ack().expect("the record was released");
        }
    }

    pub(super) fn open(&self) -> Vec<Admitted> {
        self.receive();
        self.admitted.lock().values().cloned().collect()
    }
}
