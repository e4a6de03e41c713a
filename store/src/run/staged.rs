//! The tokens of output that has committed and is not yet published.

use super::Sinks;
use crate::{Error, RunId};

impl Sinks<'_, '_> {
    /// Stores a sink's token. Call it under the run's lock, so that the ids follow the commits.
    pub async fn stage(mut self, run: RunId, sink: &str, token: &[u8]) -> Result<(), Error> {
        let schema = self.dialect().schema;
        let sql = format!(
            "INSERT INTO {schema}.braidway_staged (run_id, sink, token) VALUES ($1, $2, $3)"
        );
        let query = self.query(&sql).bind(run.0).bind(sink);
        query.bind(token).execute().await.map(drop)
    }

    /// The id, sink and token that is to be published next.
    pub async fn first_staged(
        mut self,
        run: RunId,
    ) -> Result<Option<(i64, String, Vec<u8>)>, Error> {
        let schema = self.dialect().schema;
        let sql = format!(
            "SELECT id, sink, token FROM {schema}.braidway_staged
             WHERE run_id = $1 ORDER BY id LIMIT 1"
        );
        Ok(self.query(&sql).bind(run.0).fetch().await?.pop())
    }

    /// The tokens that one sink has yet to publish, in order.
    pub async fn staged_tokens(mut self, run: RunId, sink: &str) -> Result<Vec<Vec<u8>>, Error> {
        let schema = self.dialect().schema;
        let sql = format!(
            "SELECT token FROM {schema}.braidway_staged WHERE run_id = $1 AND sink = $2 ORDER BY id"
        );
        let rows: Vec<(Vec<u8>,)> = self.query(&sql).bind(run.0).bind(sink).fetch().await?;
        Ok(rows.into_iter().map(|(token,)| token).collect())
    }

    /// Forgets a token that has been published.
    pub async fn published(self, run: RunId, id: i64) -> Result<(), Error> {
        let schema = self.dialect().schema;
        let mut tx = self.session.begin().await?;
        tx.runs().lock_run(run).await?;
        let sql = format!("DELETE FROM {schema}.braidway_staged WHERE id = $1");
        tx.query(&sql).bind(id).execute().await?;
        tx.commit().await
    }
}
