//! A scope under its lock, and the form of the statements made there.
//!
//! In each of them `$1` is the scope, `$2` the path of the key and `$3` the kinds. A batch follows
//! as JSON in `$4`, and then any numbers.

use std::collections::HashMap;
use std::time::Duration;

use serde::Serialize;

use super::Limits;
use crate::json::to_json;
use crate::{Error, Query, Session};

/// The least that a scope's clock advances, in nanoseconds. The turns of new keys fit in between.
pub(super) const TICK: i64 = 10_000;

/// A database clock that is this many nanoseconds behind a scope's has been set back. The scope's
/// then runs on from where it was, since standing still would stop every rate for as long.
const STEP: i64 = 1_000_000_000;

/// A transaction that has the lock of a scope.
pub(super) struct Scope<'a> {
    pub(super) tx: Session<'a>,
    pub(super) name: String,
    pub(super) now: i64,
    path: String,
    kinds: String,
}

impl Limits<'_, '_> {
    /// Opens a transaction whose statements keep to the indexes.
    pub(super) async fn begin_on_limits(&mut self) -> Result<Session<'_>, Error> {
        let dialect = self.dialect();
        let mut tx = self.session.begin().await?;
        if let Some(settings) = dialect.limit_settings() {
            tx.query(settings).execute().await?;
        }
        Ok(tx)
    }

    pub(super) async fn lock_scope(&mut self, name: String) -> Result<Scope<'_>, Error> {
        let dialect = self.dialect();
        let schema = &dialect.schema;
        let mut tx = self.begin_on_limits().await?;
        let clock = dialect.nanos();
        let greatest = dialect.greatest();
        let sql = format!(
            "INSERT INTO {schema}.braidway_limit AS old (scope, clock) VALUES ($1, {clock})
             ON CONFLICT (scope) DO UPDATE SET
                 clock = {greatest}(({clock}) + old.shift, old.clock + $2),
                 shift = CASE WHEN ({clock}) + old.shift < old.clock - $3
                              THEN old.clock - ({clock}) ELSE old.shift END
             RETURNING clock"
        );
        let query = tx.query(&sql).bind(&name).bind(TICK).bind(STEP);
        let rows: Vec<(i64,)> = query.fetch().await?;
        Ok(Scope {
            tx,
            name,
            now: rows[0].0,
            path: String::new(),
            kinds: String::new(),
        })
    }
}

impl Scope<'_> {
    /// Says which jobs the statements are about, and where those have their key.
    pub(super) fn over(mut self, kinds: &[String], path: &str) -> Self {
        self.path = self.tx.dialect().key_path(path);
        self.kinds = to_json(&kinds);
        self
    }

    pub(super) fn query(&mut self, sql: &str, batch: &impl Serialize) -> Query<'_> {
        let query = self.tx.query(sql).bind(&self.name).bind(&self.path);
        query.bind(&self.kinds).bind(to_json(batch))
    }

    /// How long it is until `time`.
    pub(super) fn until(&self, time: i64) -> Duration {
        Duration::from_nanos((time - self.now).max(0).unsigned_abs())
    }

    /// When each of these keys has rested. One that is missing has.
    pub(super) async fn rates(&mut self, keys: &[&str]) -> Result<HashMap<String, i64>, Error> {
        if keys.is_empty() {
            return Ok(HashMap::new());
        }
        let dialect = self.tx.dialect();
        let schema = &dialect.schema;
        let is_given = dialect.is_among_texts("lane", "$4");
        let sql = format!(
            "SELECT lane, rested_at FROM {schema}.braidway_rate
             WHERE {is_given}"
        );
        Ok(HashMap::from_iter(self.query(&sql, &keys).fetch().await?))
    }

    pub(super) async fn set_rates(&mut self, rates: &HashMap<&str, i64>) -> Result<(), Error> {
        let dialect = self.tx.dialect();
        let schema = &dialect.schema;
        let members = dialect.members("$4");
        if !rates.is_empty() {
            let sql = format!(
                "INSERT INTO {schema}.braidway_rate (lane, rested_at)
                 SELECT key, CAST(value AS bigint) FROM {members} WHERE TRUE
                 ON CONFLICT (lane) DO UPDATE SET rested_at = excluded.rested_at"
            );
            self.query(&sql, rates).execute().await?;
        }
        Ok(())
    }
}
