//! A keyset without the type of its rows: its settings, and its way to the database.

use std::sync::{Arc, OnceLock};

use braidway_store::{Keyed, Pager, Store};
use parking_lot::Mutex;
use tokio::sync::OnceCell;
use xxhash_rust::xxh3::xxh3_128;

use crate::source::Schema;
use crate::{BoxError, Database};

/// The database that has the rows.
pub(super) enum Origin {
    Open(Store),
    /// It is opened when it is first read.
    Given(Database, OnceCell<Store>),
}

pub(super) struct Input {
    origin: Origin,
    pub(super) name: String,
    pub(super) query: Keyed,
    /// The values of its parameters, as JSON.
    pub(super) parameters: Vec<serde_json::Result<String>>,
    pub(super) database_id: Option<String>,
    pub(super) page_rows: usize,
    pub(super) split_rows: u64,
    pub(super) watch: bool,
    pub(super) schema: Option<Arc<Schema>>,
    pager: OnceCell<Pager>,
    /// What its listing has found that its positions must have as their `input`.
    pub(super) identity: OnceLock<u64>,
    /// How many more rows the ranges before the last give than they had when they were cut, once a
    /// listing that watches has found that out.
    pub(super) gained: Mutex<Option<i64>>,
}

impl Input {
    pub(super) fn new(origin: Origin, name: &str, query: Keyed) -> Self {
        Self {
            origin,
            name: name.to_owned(),
            query,
            parameters: Vec::new(),
            database_id: None,
            page_rows: 1024,
            split_rows: 1 << 16,
            watch: false,
            schema: None,
            pager: OnceCell::new(),
            identity: OnceLock::new(),
            gained: Mutex::new(None),
        }
    }

    /// It is stored with the first split, so it must stay the same from release to release.
    pub(super) fn title(&self) -> String {
        format!("the query {:?}", self.name)
    }

    pub(super) fn address(&self) -> Option<String> {
        match &self.origin {
            Origin::Open(store) => Some(store.address()),
            Origin::Given(database, _) => database.address(),
        }
    }

    pub(super) async fn store(&self) -> Result<&Store, BoxError> {
        match &self.origin {
            Origin::Open(store) => Ok(store),
            Origin::Given(database, store) => {
                let open = || Store::open_to_read(database.clone());
                Ok(store.get_or_try_init(open).await?)
            }
        }
    }

    pub(super) async fn pager(&self) -> Result<&Pager, BoxError> {
        let describe =
            || async { Pager::new(self.store().await?.clone(), self.query.clone()).await };
        self.pager.get_or_try_init(describe).await
    }

    /// A hash of all that gives a position its meaning, but for the database. It is stored, so it
    /// must stay the same from release to release.
    pub(super) async fn fingerprint(&self) -> Result<String, BoxError> {
        let mut parts = vec![self.name.clone(), self.query.sql.clone()];
        parts.extend(match self.query.key.is_empty() {
            true => self.pager().await?.key(),
            false => self.query.key.clone(),
        });
        for value in &self.parameters {
            let value = value.as_ref();
            let value = value.map_err(|error| format!("a parameter is not JSON: {error}"))?;
            parts.push(format!("={value}"));
        }
        Ok(format!(
            "input:{:032x}",
            xxh3_128(parts.join("\0").as_bytes())
        ))
    }

    pub(super) fn failed(&self, cause: BoxError) -> BoxError {
        let title = self.title();
        QueryError { title, cause }.into()
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{title} cannot be read")]
struct QueryError {
    title: String,
    #[source]
    cause: BoxError,
}
