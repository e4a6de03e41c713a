//! The state of a run's keyed aggregations, which changes in the transactions of its chunks.

use std::collections::BTreeMap;

use super::Sinks;
use crate::{Error, RunId};

/// The most keys in one statement.
const BATCH: usize = 256;

/// Each key's state, if it has one. Every transaction locks keys in this order.
type States = BTreeMap<String, Option<Vec<u8>>>;

impl Sinks<'_, '_> {
    /// Locks `keys` until the transaction ends, even those that are new, and returns their states.
    pub async fn lock_states(
        mut self,
        run: RunId,
        aggregate: &str,
        keys: impl IntoIterator<Item = String>,
    ) -> Result<States, Error> {
        let keys = keys.into_iter().map(|key| (key, None)).collect();
        let keep = "stored.state RETURNING key, state";
        self.upsert_states(run, aggregate, &keys, keep).await
    }

    /// Replaces the states of keys that [`Self::lock_states`] has locked.
    pub async fn save_states(
        mut self,
        run: RunId,
        aggregate: &str,
        states: &States,
    ) -> Result<(), Error> {
        let saved = self.upsert_states(run, aggregate, states, "excluded.state");
        saved.await.map(drop)
    }

    async fn upsert_states(
        &mut self,
        run: RunId,
        aggregate: &str,
        states: &States,
        new_state: &str,
    ) -> Result<States, Error> {
        let (mut rest, mut returned) = (states.iter(), States::new());
        let schema = self.dialect().schema;
        while rest.len() > 0 {
            // Powers of two keep the prepared statements few.
            let count = BATCH.min(1 << rest.len().ilog2());
            let row = |n| format!("($1, $2, ${}, ${})", 2 * n + 3, 2 * n + 4);
            let sql = format!(
                "INSERT INTO {schema}.braidway_aggregate AS stored (run_id, name, key, state)
                 VALUES {} ON CONFLICT (run_id, name, key) DO UPDATE SET state = {new_state}",
                Vec::from_iter((0..count).map(row)).join(", "),
            );
            let mut query = self.query(&sql).bind(run.0).bind(aggregate);
            for (key, state) in rest.by_ref().take(count) {
                query = query.bind(key.as_str()).bind(state.clone());
            }
            returned.extend(query.fetch::<(String, Option<Vec<u8>>)>().await?);
        }
        Ok(returned)
    }

    /// The first `limit` keys that the database sorts after `after`, with their states.
    pub async fn states(
        mut self,
        run: RunId,
        aggregate: &str,
        after: &str,
        limit: u32,
    ) -> Result<Vec<(String, Vec<u8>)>, Error> {
        let schema = self.dialect().schema;
        let sql = format!(
            "SELECT key, state FROM {schema}.braidway_aggregate
             WHERE run_id = $1 AND name = $2 AND key > $3 AND state IS NOT NULL
             ORDER BY key LIMIT $4"
        );
        let query = self.query(&sql).bind(run.0).bind(aggregate).bind(after);
        query.bind(i64::from(limit)).fetch().await
    }
}
