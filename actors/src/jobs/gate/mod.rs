//! What a presence and its executions hold in place of a store.
//!
//! The store is private to this module and [`Database`], so whatever an actor does with a
//! connection has been admitted.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use braidway_admission::{Guard, Runtime};
use braidway_store::{Access, Locks, Session, Store};
use parking_lot::Mutex;

use super::database::{Closer, DEADLINE, Database};
use crate::Error;

/// Opens [`Database`]s, and knows what they have admitted. Clones share that.
#[derive(Clone)]
pub(crate) struct Gate {
    store: Store,
    runtimes: Arc<Mutex<Runtimes>>,
}

#[derive(Default)]
struct Runtimes {
    open: HashMap<u64, Runtime>,
    opened: u64,
    /// The calls that those no longer open had admitted.
    admitted: u64,
}

/// An admitted session.
pub(crate) struct Visit {
    pub(crate) session: Session<'static>,
    _guard: Guard,
    _closer: Closer,
}

/// Keeps a runtime known to its gate.
pub(super) struct Registration {
    number: u64,
    runtimes: Arc<Mutex<Runtimes>>,
}

impl Gate {
    pub(crate) fn new(store: &Store) -> Self {
        Self {
            store: store.admitted_by_caller(),
            runtimes: Arc::default(),
        }
    }

    /// Admits calls to `connections` of their own, which belong to the current tokio runtime.
    pub(crate) fn open(
        &self,
        name: &str,
        connections: u32,
        deadline: Duration,
    ) -> Result<(Database, Closer), Error> {
        let store = self.store.dedicated(connections);
        Ok(Database::open(self, name, store, connections, deadline)?)
    }

    /// Admits one call for the application, which writes in its task and on its pool.
    pub(crate) async fn visit(&self, label: &'static str) -> Result<Visit, braidway_store::Error> {
        let (database, _closer) = Database::open(self, "control", self.store.clone(), 1, DEADLINE)?;
        let _guard = database.hold(label).await?;
        let session = self.store.session(Access::Write).await?;
        Ok(Visit {
            session,
            _guard,
            _closer,
        })
    }

    pub(crate) fn locks(&self) -> Locks {
        self.store.locks()
    }

    /// The label and age of each call under way.
    pub(crate) fn calls(&self) -> Vec<(String, Duration)> {
        let runtimes = self.runtimes.lock();
        let live = runtimes.open.values().flat_map(Runtime::live);
        live.map(|call| (call.label.to_owned(), call.age)).collect()
    }

    /// How many calls have been admitted. Each takes one connection.
    pub(crate) fn admitted(&self) -> u64 {
        let runtimes = self.runtimes.lock();
        let open = runtimes
            .open
            .values()
            .map(|runtime| runtime.inspect().accepted);
        runtimes.admitted + open.sum::<u64>()
    }

    pub(super) fn register(&self, runtime: &Runtime) -> Registration {
        let mut runtimes = self.runtimes.lock();
        runtimes.opened += 1;
        let number = runtimes.opened;
        runtimes.open.insert(number, runtime.clone());
        let runtimes = self.runtimes.clone();
        Registration { number, runtimes }
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        let mut runtimes = self.runtimes.lock();
        if let Some(runtime) = runtimes.open.remove(&self.number) {
            runtimes.admitted += runtime.inspect().accepted;
        }
    }
}

impl fmt::Debug for Gate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut gate = f.debug_struct("Gate");
        gate.field("admitted", &self.admitted())
            .finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests;
