//! The files that a run's sinks write, and how much of each is committed.

use super::{Runs, Sinks};
use crate::{Error, RunId};

const ENDED: &str = "state IN ('finished', 'cancelled')";

/// The committed part of a file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Extent {
    /// In bytes.
    pub length: u64,
    /// What tells the file from any other.
    pub proof: String,
    /// Whether its run has finished since the file last grew.
    pub complete: bool,
}

impl Sinks<'_, '_> {
    /// Gives the empty file at `path` to a sink, unless that has committed part of a file that is
    /// not complete. Returns `false` if the path is that of another sink whose run has not ended.
    pub async fn claim_file(
        self,
        run: RunId,
        sink: &str,
        path: &str,
        proof: &str,
    ) -> Result<bool, Error> {
        let schema = self.dialect().schema;
        let mut tx = self.session.begin().await?;
        let release = format!(
            "DELETE FROM {schema}.braidway_file WHERE path = $2 AND run_id <> $1
             AND run_id IN (SELECT id FROM {schema}.braidway_run WHERE {ENDED})"
        );
        tx.query(&release).bind(run.0).bind(path).execute().await?;
        for sql in [
            format!(
                "INSERT INTO {schema}.braidway_file (run_id, sink, path, proof)
                 VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING"
            ),
            format!(
                "UPDATE {schema}.braidway_file
                     SET path = $3, proof = $4, length = 0, complete = false
                 WHERE run_id = $1 AND sink = $2 AND (length = 0 OR complete) AND NOT EXISTS (
                     SELECT 1 FROM {schema}.braidway_file
                     WHERE path = $3 AND (run_id <> $1 OR sink <> $2))"
            ),
        ] {
            let query = tx.query(&sql).bind(run.0).bind(sink);
            query.bind(path).bind(proof).execute().await?;
        }
        let others = format!(
            "SELECT run_id FROM {schema}.braidway_file
             WHERE path = $3 AND (run_id <> $1 OR sink <> $2)"
        );
        let query = tx.query(&others).bind(run.0).bind(sink).bind(path);
        let others: Vec<(i64,)> = query.fetch().await?;
        tx.commit().await?;
        Ok(others.is_empty())
    }

    /// What a sink has committed of its file, if it has claimed one. It stays so, and the run cannot
    /// finish, until the transaction ends.
    pub async fn lock_extent(mut self, run: RunId, sink: &str) -> Result<Option<Extent>, Error> {
        let schema = self.dialect().schema;
        let sql = format!(
            "UPDATE {schema}.braidway_file SET length = length
             WHERE run_id = $1 AND sink = $2 RETURNING length, proof, complete"
        );
        let mut rows = self.query(&sql).bind(run.0).bind(sink).fetch().await?;
        Ok(rows
            .pop()
            .map(|(length, proof, complete): (i64, _, _)| Extent {
                length: length as u64,
                proof,
                complete,
            }))
    }

    /// Stores how far a sink's file now goes. Call it after [`Self::lock_extent`].
    pub async fn save_extent(
        mut self,
        run: RunId,
        sink: &str,
        extent: &Extent,
    ) -> Result<(), Error> {
        let schema = self.dialect().schema;
        let sql = format!(
            "UPDATE {schema}.braidway_file SET length = $3, proof = $4, complete = $5
             WHERE run_id = $1 AND sink = $2"
        );
        let query = self.query(&sql).bind(run.0).bind(sink);
        let query = query.bind(extent.length as i64).bind(&*extent.proof);
        query.bind(extent.complete).execute().await.map(drop)
    }
}

impl Runs<'_, '_> {
    /// Whether a run is finished, cancelled or deleted, so that it has nothing to commit.
    pub async fn has_ended(mut self, run: RunId) -> Result<bool, Error> {
        let schema = self.dialect().schema;
        let sql = format!("SELECT id FROM {schema}.braidway_run WHERE id = $1 AND NOT {ENDED}");
        let open: Vec<(i64,)> = self.query(&sql).bind(run.0).fetch().await?;
        Ok(open.is_empty())
    }
}
