//! The source that pages through a query. No transaction stays open between two pages.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use braidway_store::{Access, Key, Keyed, Store};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_128;

use super::lines::parse_json;
use super::{ChunkLimits, Input, Reader, Records, Source, SourceError, wait_for};
use crate::{Engine, Row};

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
/// A reject's line is its row's place in the order, and its content is the row as JSON.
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
    query: Arc<Keyed>,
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
            query: Arc::new(Keyed { sql, key }),
            page_rows: 1024,
            item: PhantomData,
        }
    }

    /// Sets the rows of a page, from 1 to a chunk's 4,096: 1,024 by default. Up to 17 pages are in
    /// memory at once, so lower it for very large rows.
    #[must_use]
    pub fn page_rows(mut self, rows: usize) -> Self {
        self.page_rows = rows.max(1);
        self
    }

    fn identity(&self) -> String {
        let identity = [&*self.name, &self.query.sql, &self.query.key].join("\0");
        format!("{:032x}", xxh3_128(identity.as_bytes()))
    }
}

impl<T: Row + Serialize + DeserializeOwned + Send + 'static> Source for Keyset<T> {
    type Item = T;
    type Reader = KeysetReader<T>;

    fn describe(&self) -> Result<Input, SourceError> {
        Ok(Input {
            name: format!("the query {:?}", self.name),
            stamp: self.identity(),
            size: None,
            grows: true,
            skip: Vec::new(),
        })
    }

    fn fingerprint(&self) -> Result<String, SourceError> {
        Ok(self.identity())
    }

    fn reparse(&self, _: Option<&str>, content: &str) -> Result<T, String> {
        parse_json(content)
    }

    fn open(&self, _: &Input, at: Option<KeysetPosition>) -> Result<Self::Reader, SourceError> {
        let (store, query) = (self.store.clone(), self.query.clone());
        let nulls = wait_for(async move {
            let mut session = store.session(Access::Read).await?;
            session.count_key(&query, None).await
        });
        if nulls.map_err(|cause| failed(&self.name, cause))? > 0 {
            let key = &self.query.key;
            let cause = format!("its key `{key}` is null in some rows; leave them out of it");
            return Err(failed(&self.name, cause.into()));
        }
        Ok(KeysetReader {
            source: Self {
                store: self.store.clone(),
                name: self.name.clone(),
                query: self.query.clone(),
                ..*self
            },
            position: at.unwrap_or_default(),
        })
    }
}

#[derive(Debug, thiserror::Error)]
#[error("the query {name:?} cannot be read")]
struct QueryError {
    name: String,
    #[source]
    cause: SourceError,
}

fn failed(name: &str, cause: SourceError) -> SourceError {
    let name = name.to_owned();
    QueryError { name, cause }.into()
}

/// A place between two rows of a [`Keyset`].
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeysetPosition {
    after: Option<Key>,
    rows: u64,
}

/// One pass over a [`Keyset`].
#[derive(Debug)]
pub struct KeysetReader<T> {
    source: Keyset<T>,
    position: KeysetPosition,
}

impl<T: Row + Serialize + Send + 'static> KeysetReader<T> {
    fn page(&mut self, limit: usize) -> Result<Option<KeysetRecords<T>>, SourceError> {
        let (store, query) = (self.source.store.clone(), self.source.query.clone());
        let after = self.position.after.clone();
        let (page, equals) = wait_for(async move {
            let mut session = store.session(Access::Read).await?;
            let page = session.page::<T>(&query, after.as_ref(), limit).await?;
            // The next page starts above the last key, and would skip its equals.
            let equals = match page.last().map(|(key, _)| key.clone()) {
                Some(last) => session.count_key(&query, Some(&last)).await?,
                None => 0,
            };
            Ok((page, equals))
        })?;
        let (keys, rows): (Vec<_>, Vec<_>) = page.into_iter().unzip();
        let Some(last) = keys.last() else {
            return Ok(None);
        };
        let repeated = keys.windows(2).find(|pair| pair[0] == pair[1]);
        if let Some(value) = repeated
            .map(|pair| &pair[0])
            .or((equals > 1).then_some(last))
        {
            let key = &self.source.query.key;
            return Err(
                format!("several rows have {value} as their `{key}`; use a unique key").into(),
            );
        }
        let contents = rows.iter().map(serde_json::to_string);
        let records = KeysetRecords {
            first: self.position.rows + 1,
            contents: contents.collect::<Result<_, _>>()?,
            rows: Mutex::new(rows.into_iter().map(Some).collect()),
        };
        self.position.rows += keys.len() as u64;
        self.position.after = Some(last.clone());
        Ok(Some(records))
    }
}

impl<T: Row + Serialize + DeserializeOwned + Send + 'static> Reader for KeysetReader<T> {
    type Item = T;
    type Records = KeysetRecords<T>;
    type Position = KeysetPosition;

    fn read(&mut self, limits: ChunkLimits) -> Result<Option<KeysetRecords<T>>, SourceError> {
        let page = self.page(self.source.page_rows.min(limits.records).max(1));
        page.map_err(|cause| failed(&self.source.name, cause))
    }

    fn position(&self) -> KeysetPosition {
        self.position.clone()
    }

    fn progress(&self) -> u64 {
        self.position.rows
    }
}

/// A page of a [`Keyset`].
#[derive(Debug)]
pub struct KeysetRecords<T> {
    first: u64,
    /// Each is handed over as it was decoded, since JSON would lose a NaN.
    rows: Mutex<Vec<Option<T>>>,
    contents: Vec<String>,
}

impl<T: DeserializeOwned + Send + 'static> Records for KeysetRecords<T> {
    type Item = T;

    fn count(&self) -> usize {
        self.contents.len()
    }

    fn parse(&self, index: usize) -> Result<T, String> {
        let row = self.rows.lock()[index].take();
        row.map_or_else(|| parse_json(&self.contents[index]), Ok)
    }

    fn line(&self, index: usize) -> u64 {
        self.first + index as u64
    }

    fn content(&self, index: usize) -> String {
        self.contents[index].clone()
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
