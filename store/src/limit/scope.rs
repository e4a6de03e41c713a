//! A scope under its lock, and the form of the statements made there.
//!
//! In each of them `$1` is the scope, `$2` the path of the key and `$3` the kinds. A batch follows
//! as JSON in `$4`, and then any numbers.

use std::collections::HashMap;
use std::time::Duration;

use serde::Serialize;

use crate::queue::to_json;
use crate::session::Link;
use crate::{Error, Query, Session};

/// How each database writes what the statements on limits leave open.
pub(crate) struct Dialect {
    /// Run first in a transaction.
    pub(crate) settings: Option<&'static str>,
    /// The form in which `{lane}` takes a path of field names.
    pub(crate) path: fn(&str) -> String,
    /// Each placeholder, and its text.
    pub(crate) words: &'static [(&'static str, &'static str)],
}

impl Dialect {
    pub(crate) fn fill(&self, template: &str) -> String {
        let fill = |sql: String, (word, text): &(&str, &str)| sql.replace(word, text);
        self.words.iter().fold(template.to_owned(), fill)
    }
}

/// The least that a scope's clock advances, in nanoseconds. The turns of new lanes fit in between.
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

impl Session<'_> {
    pub(crate) fn limit_dialect(&self) -> &'static Dialect {
        on_database!(&self.link, Link(link) => link.limit_dialect())
    }

    /// Opens a transaction whose statements keep to the indexes.
    pub(super) async fn begin_on_limits(&mut self) -> Result<Session<'_>, Error> {
        let mut tx = self.begin().await?;
        if let Some(settings) = tx.limit_dialect().settings {
            tx.query(settings).execute().await?;
        }
        Ok(tx)
    }

    pub(super) async fn lock_scope(&mut self, name: String) -> Result<Scope<'_>, Error> {
        let mut tx = self.begin_on_limits().await?;
        let sql = tx.limit_dialect().fill(
            "INSERT INTO {schema}.braidway_limit AS old (scope, clock) VALUES ($1, {clock})
             ON CONFLICT (scope) DO UPDATE SET
                 clock = {greatest}(({clock}) + old.shift, old.clock + $2),
                 shift = CASE WHEN ({clock}) + old.shift < old.clock - $3
                              THEN old.clock - ({clock}) ELSE old.shift END
             RETURNING clock",
        );
        let query = tx.query(&sql).bind(&name).bind(TICK).bind(STEP);
        let clock: Vec<(i64,)> = query.fetch().await?;
        Ok(Scope {
            tx,
            name,
            now: clock[0].0,
            path: String::new(),
            kinds: String::new(),
        })
    }
}

impl Scope<'_> {
    /// Says which jobs the statements are about, and where those have their key.
    pub(super) fn over(mut self, kinds: &[String], path: &str) -> Self {
        self.path = (self.tx.limit_dialect().path)(path);
        self.kinds = to_json(&kinds);
        self
    }

    pub(super) fn query(&mut self, template: &str, batch: &impl Serialize) -> Query<'_> {
        let sql = self.tx.limit_dialect().fill(template);
        let query = self.tx.query(&sql).bind(&self.name).bind(&self.path);
        query.bind(&self.kinds).bind(to_json(batch))
    }

    /// How long it is until `time`.
    pub(super) fn until(&self, time: i64) -> Duration {
        Duration::from_nanos((time - self.now).max(0).unsigned_abs())
    }

    /// When each of these lanes has rested. One that is missing has.
    pub(super) async fn rates(&mut self, lanes: &[&str]) -> Result<HashMap<String, i64>, Error> {
        if lanes.is_empty() {
            return Ok(HashMap::new());
        }
        let sql = "SELECT lane, rested_at FROM {schema}.braidway_rate
                   WHERE lane {among} SELECT value FROM {list} {end}";
        Ok(HashMap::from_iter(self.query(sql, &lanes).fetch().await?))
    }

    pub(super) async fn set_rates(&mut self, rates: &HashMap<&str, i64>) -> Result<(), Error> {
        if !rates.is_empty() {
            let sql = "INSERT INTO {schema}.braidway_rate (lane, rested_at)
                       SELECT key, CAST(value AS bigint) FROM {map} WHERE TRUE
                       ON CONFLICT (lane) DO UPDATE SET rested_at = excluded.rested_at";
            self.query(sql, rates).execute().await?;
        }
        Ok(())
    }
}
