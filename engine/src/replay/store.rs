//! Where records are kept.

use std::collections::HashMap;
use std::future::ready;
use std::sync::Arc;

use braidway_store::{Access, RecordOwner};
use futures_util::future::BoxFuture;
use parking_lot::Mutex;

use super::Record;
use crate::{BoxError, Engine};

/// A call to a [`Store`]. `Box::pin(async move { .. })` makes one.
pub type Call<'a, T> = BoxFuture<'a, Result<T, BoxError>>;

/// Records by scope and key. Both compare byte for byte, and are 1 to 1,100 bytes without a NUL.
///
/// A store that cannot answer must fail, and never say that there is no record. A durable store's
/// write survives a crash once it has returned. Test yours with [`check`](super::conformance::check).
pub trait Store: Send + Sync + 'static {
    /// Reads a record.
    fn get<'a>(&'a self, scope: &'a str, key: &'a str) -> Call<'a, Option<Record>>;

    /// Writes a record in place of any that its key has. Steps and gates never do: it is for repairs.
    fn set<'a>(&'a self, scope: &'a str, key: &'a str, record: &'a Record) -> Call<'a, ()>;

    /// Writes a record if its key has none, and says whether it did. Of racing calls, exactly one does.
    fn try_add<'a>(&'a self, scope: &'a str, key: &'a str, record: &'a Record) -> Call<'a, bool>;

    /// Reads a scope's keys and records, in the order in which the keys were first written.
    fn list<'a>(&'a self, scope: &'a str) -> Call<'a, Vec<(String, Record)>>;

    /// Deletes a scope's records.
    fn delete<'a>(&'a self, scope: &'a str) -> Call<'a, ()>;
}

/// A store that ends with the process, for tests and for work with no effect outside it. Clones are
/// the same store.
#[derive(Clone, Debug, Default)]
pub struct MemoryStore(Arc<Mutex<HashMap<String, Records>>>);

/// Each record, after the number of those written before it.
type Records = HashMap<String, (usize, Record)>;

impl MemoryStore {
    /// An empty store.
    pub fn new() -> Self {
        Self::default()
    }

    fn write(&self, scope: &str, key: &str, record: &Record, replace: bool) -> bool {
        let mut scopes = self.0.lock();
        let records = scopes.entry(scope.to_owned()).or_default();
        let next = records.len();
        let (earlier, kept) = (records.entry(key.to_owned())).or_insert((next, record.clone()));
        if replace {
            *kept = record.clone();
        }
        *earlier == next
    }
}

impl Store for MemoryStore {
    fn get<'a>(&'a self, scope: &'a str, key: &'a str) -> Call<'a, Option<Record>> {
        let scopes = self.0.lock();
        let found = scopes.get(scope).and_then(|records| records.get(key));
        Box::pin(ready(Ok(found.map(|(_, record)| record.clone()))))
    }

    fn set<'a>(&'a self, scope: &'a str, key: &'a str, record: &'a Record) -> Call<'a, ()> {
        self.write(scope, key, record, true);
        Box::pin(ready(Ok(())))
    }

    fn try_add<'a>(&'a self, scope: &'a str, key: &'a str, record: &'a Record) -> Call<'a, bool> {
        Box::pin(ready(Ok(self.write(scope, key, record, false))))
    }

    fn list<'a>(&'a self, scope: &'a str) -> Call<'a, Vec<(String, Record)>> {
        let mut records = Vec::from_iter(self.0.lock().get(scope).cloned().unwrap_or_default());
        records.sort_unstable_by_key(|(_, (earlier, _))| *earlier);
        let records = records.into_iter().map(|(key, (_, record))| (key, record));
        Box::pin(ready(Ok(records.collect())))
    }

    fn delete<'a>(&'a self, scope: &'a str) -> Call<'a, ()> {
        self.0.lock().remove(scope);
        Box::pin(ready(Ok(())))
    }
}

/// A durable store in an engine's database, SQLite or PostgreSQL. Its scopes are apart from those
/// of jobs, and are kept until they are deleted.
#[derive(Clone, Debug)]
pub struct DatabaseStore(Engine);

impl DatabaseStore {
    /// The store in this engine's database.
    pub fn new(engine: &Engine) -> Self {
        Self(engine.clone())
    }
}

impl Store for DatabaseStore {
    fn get<'a>(&'a self, scope: &'a str, key: &'a str) -> Call<'a, Option<Record>> {
        Box::pin(async move {
            let mut session = self.0.store().session(Access::Read).await?;
            Ok(session
                .workflows()
                .find_record(RecordOwner::Scope(scope), key)
                .await?)
        })
    }

    fn set<'a>(&'a self, scope: &'a str, key: &'a str, record: &'a Record) -> Call<'a, ()> {
        Box::pin(async move {
            let mut session = self.0.store().session(Access::Write).await?;
            Ok(session
                .workflows()
                .set_record(RecordOwner::Scope(scope), key, record)
                .await?)
        })
    }

    fn try_add<'a>(&'a self, scope: &'a str, key: &'a str, record: &'a Record) -> Call<'a, bool> {
        Box::pin(async move {
            let mut session = self.0.store().session(Access::Write).await?;
            Ok(session
                .workflows()
                .add_record(RecordOwner::Scope(scope), key, record)
                .await?)
        })
    }

    fn list<'a>(&'a self, scope: &'a str) -> Call<'a, Vec<(String, Record)>> {
        Box::pin(async move {
            let mut session = self.0.store().session(Access::Read).await?;
            Ok(session
                .workflows()
                .records(RecordOwner::Scope(scope))
                .await?)
        })
    }

    fn delete<'a>(&'a self, scope: &'a str) -> Call<'a, ()> {
        Box::pin(async move {
            let mut session = self.0.store().session(Access::Write).await?;
            Ok(session
                .workflows()
                .delete_records(RecordOwner::Scope(scope))
                .await?)
        })
    }
}
