//! The source that pages through a query. No transaction stays open between two pages.

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;

use braidway_store::{Access, Key, Keyed, Store};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_128;

use super::lines::parse_json;
use super::{Batch, ChunkLimits, Record, Records, Source, Split, Splits};
use crate::{BoxError, Engine, Row};

/// The rows of a query on the engine's database, read a page at a time in the order of a key.
///
/// ```
/// # fn example(engine: &braidway::Engine) {
/// let sql = "SELECT id, email FROM users WHERE active";
/// let users = braidway::Keyset::<(i64, String)>::new(engine, "active users, May", sql, "id");
/// # }
/// ```
///
/// The key is an integer or text column of the result, and should have an index. A null or a
/// repeated key fails the run before any row is skipped, as does a row that does not decode to `T`.
/// A reject's line is its row's number in the order, and its content is the row as JSON.
///
/// # Which run it is
///
/// The input is known by its name, and not by its rows. The run has finished when no row has a key
/// greater than the last one read, and running it again then does nothing: to read the rows anew,
/// use another name. Under a name that has been read from, another query or key is refused.
///
/// It is no snapshot. A row is read as it is when its page is, and one that appears behind the
/// last key read is not read. So a sink must not add rows to the query ahead of it, or change keys.
pub struct Keyset<T> {
    store: Store,
    name: String,
    query: Keyed,
    page_rows: usize,
    item: PhantomData<fn() -> T>,
}

impl<T> Keyset<T> {
    /// The input `name`: the rows of `sql`, a `SELECT` with no parameters, by its column `key`.
    pub fn new(engine: &Engine, name: &str, sql: &'static str, key: &str) -> Self {
        let (sql, key) = (sql.to_owned(), key.to_owned());
        Self {
            store: engine.store().clone(),
            name: name.to_owned(),
            query: Keyed { sql, key },
            page_rows: 1024,
            item: PhantomData,
        }
    }

    /// Sets the rows of a page, from 1 to those of a chunk: 1,024 by default. Several pages are in
    /// memory at once, so lower it for very large rows.
    #[must_use]
    pub fn page_rows(mut self, rows: usize) -> Self {
        self.page_rows = rows.max(1);
        self
    }

    /// It is stored with the split, so it must stay the same from release to release.
    fn fingerprint(&self) -> String {
        let identity = [&*self.name, &self.query.sql, &self.query.key].join("\0");
        format!("input:{:032x}", xxh3_128(identity.as_bytes()))
    }

    fn failed(&self, cause: BoxError) -> BoxError {
        let name = self.name.clone();
        QueryError { name, cause }.into()
    }

    async fn check_nulls(&self) -> Result<(), BoxError> {
        let mut tx = self.store.begin(Access::Read).await?;
        let nulls = self
            .store
            .join(&mut tx)?
            .tables()
            .count_key(&self.query, None)
            .await?;
        tx.commit().await?;
        if nulls > 0 {
            let key = &self.query.key;
            return Err(
                format!("its key `{key}` is null in some rows; leave them out of it").into(),
            );
        }
        Ok(())
    }
}

impl<T: Row + Serialize + Send> Keyset<T> {
    /// Up to `limit` rows, with `position` moved past them.
    async fn page(&self, position: &mut KeysetPosition, limit: usize) -> Result<Page<T>, BoxError> {
        // In a transaction, a slow query is told from a dead connection.
        let mut tx = self.store.begin(Access::Read).await?;
        let mut session = self.store.join(&mut tx)?;
        let page = session
            .tables()
            .page::<T>(&self.query, position.after.as_ref(), limit);
        let (mut keys, rows): (Vec<_>, Vec<_>) = page.await?.into_iter().unzip();
        let pair = keys.windows(2).find(|pair| pair[0] == pair[1]);
        let repeated = match (pair, keys.last()) {
            (Some(pair), _) => Some(&pair[0]),
            // The next page starts above the last key, and would skip its equals.
            (None, Some(last))
                if session.tables().count_key(&self.query, Some(last)).await? > 1 =>
            {
                Some(last)
            }
            _ => None,
        };
        drop(session);
        tx.commit().await?;
        if let Some(value) = repeated {
            let key = &self.query.key;
            let cause = format!("several rows have {value} as their `{key}`; use a unique key");
            return Err(cause.into());
        }
        let contents = rows.iter().map(serde_json::to_string);
        let page = Page {
            first: position.rows + 1,
            contents: contents.collect::<Result<_, _>>()?,
            rows: Mutex::new(rows.into_iter().map(Some).collect()),
        };
        position.rows += keys.len() as u64;
        position.after = keys.pop().or(position.after.take());
        Ok(page)
    }
}

impl<T: Row + Serialize + DeserializeOwned + Send + 'static> Source for Keyset<T> {
    type Item = T;
    type Position = KeysetPosition;
    type Reader = KeysetPosition;

    fn name(&self) -> String {
        format!("the query {:?}", self.name)
    }

    async fn splits(&self, splits: &mut Splits<KeysetPosition>) -> Result<(), BoxError> {
        let fingerprint = self.fingerprint();
        let split = Split::new("", KeysetPosition::default()).fingerprint(&fingerprint);
        match splits.with_ids(&[String::new()]).await?.pop() {
            None => splits.add(split),
            Some(known) if known.fingerprint == Some(fingerprint) => {}
            Some(known) if known.read > 0 => {
                let reason = format!(
                    "{} has changed its statement or its key since run {} read {} of its rows, so \
                     going on could load some twice; restore it, give it another name, or remove \
                     what was loaded and delete that run",
                    self.name(),
                    known.run,
                    known.read,
                );
                return Err(reason.into());
            }
            // That call would go on to read the split with its own query.
            Some(known) if splits.is_shared(&[]).await? => {
                let reason = format!(
                    "{} has changed its statement or its key while another call works on run {}; \
                     stop that call first",
                    self.name(),
                    known.run,
                );
                return Err(reason.into());
            }
            Some(known) => splits.update(&known, split),
        }
        Ok(())
    }

    async fn open(&self, _: &str, position: KeysetPosition) -> Result<KeysetPosition, BoxError> {
        let checked = self.store.watched(self.check_nulls()).await;
        checked.map_err(|cause| self.failed(cause))?;
        Ok(position)
    }

    async fn read(
        &self,
        position: &mut KeysetPosition,
        limits: ChunkLimits,
    ) -> Result<Batch<T, KeysetPosition>, BoxError> {
        let limit = self.page_rows.min(limits.records).max(1);
        let page = self.store.watched(self.page(position, limit)).await;
        let page = page.map_err(|cause| self.failed(cause))?;
        let last = page.count() < limit;
        Ok(Batch::of(page, position.clone()).last(last))
    }

    fn parse(&self, record: Record<'_>) -> Result<T, BoxError> {
        Ok(parse_json(str::from_utf8(record.bytes)?)?)
    }
}

#[derive(Debug, thiserror::Error)]
#[error("the query {name:?} cannot be read")]
struct QueryError {
    name: String,
    #[source]
    cause: BoxError,
}

/// A point between two rows of a [`Keyset`].
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeysetPosition {
    after: Option<Key>,
    rows: u64,
}

struct Page<T> {
    first: u64,
    /// Each is handed over as it was decoded, since JSON would lose a NaN.
    rows: Mutex<Vec<Option<T>>>,
    contents: Vec<String>,
}

impl<T: DeserializeOwned + Send + 'static> Records for Page<T> {
    type Item = T;

    fn count(&self) -> usize {
        self.contents.len()
    }

    fn size(&self) -> usize {
        self.contents.iter().map(String::len).sum()
    }

    fn parse(&self, index: usize) -> Result<T, BoxError> {
        let row = self.rows.lock()[index].take();
        Ok(row.map_or_else(|| parse_json(&self.contents[index]), Ok)?)
    }

    fn line(&self, index: usize) -> u64 {
        self.first + index as u64
    }

    fn bytes(&self, index: usize) -> Cow<'_, [u8]> {
        self.contents[index].as_bytes().into()
    }
}

impl<T> fmt::Debug for Keyset<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Keyset")
            .field("name", &self.name)
            .field("query", &self.query)
            .finish_non_exhaustive()
    }
}
