//! Finding the run of an input, or making one.

use super::{RESTART_CLOCK, RunRow, Terms, row};
use crate::queue::to_json;
use crate::{Error, Session};

/// What identifies a run, and describes it to people.
#[derive(Clone, Copy, Debug)]
pub struct NewRun<'a> {
    /// The pipeline's name.
    pub pipeline: &'a str,
    /// Its input, its edges and its shape.
    pub terms: &'a Terms,
    /// Where the input is.
    pub input_name: &'a str,
    /// Text that changes whenever the input may have.
    pub input_stamp: &'a str,
    /// What [`RunRow::progress`] will be at the end, if that is known.
    pub input_size: Option<u64>,
    /// Whether even a finished run goes on with other content at the same place.
    pub input_grows: bool,
    /// The share of its items that it may reject before it stops.
    pub reject_limit: f64,
}

impl Session<'_> {
    /// The fingerprint of the run of `pipeline` whose input last had this stamp.
    pub async fn fingerprint(
        &mut self,
        pipeline: &str,
        stamp: &str,
    ) -> Result<Option<String>, Error> {
        let sql = "SELECT fingerprint FROM {schema}.braidway_run
                   WHERE pipeline = $1 AND input_stamp = $2 ORDER BY id DESC LIMIT 1";
        let mut rows = self.query(sql).bind(pipeline).bind(stamp).fetch().await?;
        Ok(rows.pop().map(|(fingerprint,)| fingerprint))
    }

    /// Finds or creates a run. A failed one is running again. Its edges and shape are left to
    /// [`Self::reshape`].
    pub async fn open_run(&mut self, run: NewRun<'_>) -> Result<RunRow, Error> {
        let sql = format!(
            "INSERT INTO {{schema}}.braidway_run AS run (pipeline, fingerprint, input_name,
                 input_stamp, input_size, edges, shape, reject_limit)
             VALUES ($1, $2, $3, $4, $5, $6, $7, $8)
             ON CONFLICT (pipeline, fingerprint) DO UPDATE SET
                 input_name = excluded.input_name,
                 input_stamp = excluded.input_stamp,
                 input_size = excluded.input_size,
                 reject_limit = excluded.reject_limit,
                 state = CASE run.state WHEN 'failed' THEN 'running' ELSE run.state END,
                 error = NULL, opened_at = {{now}}, {RESTART_CLOCK}
             RETURNING {}",
            self.run_columns()
        );
        let query = self
            .query(&sql)
            .bind(run.pipeline)
            .bind(&*run.terms.fingerprint);
        let query = query.bind(run.input_name).bind(run.input_stamp);
        let query = query.bind(run.input_size.map(|size| size as i64));
        let query = query.bind(to_json(&run.terms.edges));
        let query = query.bind(to_json(&run.terms.shape)).bind(run.reject_limit);
        Ok(row::one(query).await?.expect("an upsert returns its row"))
    }

    /// A run over other content at the same place, if `run` itself does not exist yet. It is
    /// unfinished, unless the input grows.
    pub async fn predecessor(&mut self, run: NewRun<'_>) -> Result<Option<RunRow>, Error> {
        let sql = format!(
            "SELECT {} FROM {{schema}}.braidway_run
             WHERE pipeline = $1 AND input_name = $2 AND ($4 OR finished_at IS NULL) AND NOT EXISTS (
                 SELECT 1 FROM {{schema}}.braidway_run WHERE pipeline = $1 AND fingerprint = $3)
             ORDER BY id LIMIT 1",
            self.run_columns()
        );
        let query = self.query(&sql).bind(run.pipeline).bind(run.input_name);
        row::one(query.bind(&*run.terms.fingerprint).bind(run.input_grows)).await
    }

    /// Makes `run` the run of another fingerprint, unless its source has moved since it was read.
    /// A source that had ended is read on, and keeps the files that it has read. Returns whether it
    /// did so.
    pub async fn rebind(&mut self, run: &RunRow, fingerprint: &str) -> Result<bool, Error> {
        let sql = "UPDATE {schema}.braidway_run SET fingerprint = $2, input_stamp = '',
                       source_ended = false, finished_at = NULL,
                       state = CASE state WHEN 'finished' THEN 'running' ELSE state END
                   WHERE id = $1 AND read = $3 AND source_ended = $4";
        let query = self.query(sql).bind(run.id.0).bind(fingerprint);
        let query = query.bind(run.account.read as i64).bind(run.source_ended);
        let rebound = query.execute().await? == 1;
        if rebound && run.source_ended {
            let keep = "UPDATE {schema}.braidway_taken_file SET kept = true
                        WHERE run_id = $1 AND NOT kept";
            self.on_run(run.id, [keep]).await?;
        }
        Ok(rebound)
    }
}
