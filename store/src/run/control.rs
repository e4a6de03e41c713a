//! What an operator or a deploy does to a run.
//!
//! Each change is made under the run's lock, at which every commit checks the state and the shape.
//! So once one has returned, no commit goes against it.

use super::{REVISE, Runs, columns, restart_clock};
use crate::dialect::Dialect;
use crate::json::to_json;
use crate::{Error, Part, PartKind, RunId, RunRow, Terms};

impl Runs<'_, '_> {
    /// Gives a run the limits of a call that is to work on it. A failed one is running again.
    pub async fn open_run(
        mut self,
        id: RunId,
        reject_limit: f64,
        max_rejects: Option<u64>,
    ) -> Result<Option<RunRow>, Error> {
        let dialect = self.dialect();
        let Dialect { schema, now, .. } = &dialect;
        let restart_clock = restart_clock(&dialect);
        let sql = format!(
            "UPDATE {schema}.braidway_run AS run SET reject_limit = $2, max_rejects = $3,
                 state = CASE state WHEN 'failed' THEN 'running' ELSE state END,
                 error = NULL, opened_at = {now}, {restart_clock}, {REVISE}
             WHERE id = $1 RETURNING {}",
            dialect.run_columns()
        );
        let most = max_rejects.map(|most| i64::try_from(most).unwrap_or(i64::MAX));
        columns::one(self.query(&sql).bind(id.0).bind(reject_limit).bind(most)).await
    }

    /// Pauses a run, if it is running.
    pub async fn pause_run(mut self, id: RunId) -> Result<(), Error> {
        let schema = self.dialect().schema;
        let sql = format!(
            "UPDATE {schema}.braidway_run SET state = 'paused', {REVISE}
             WHERE id = $1 AND state = 'running'"
        );
        self.on_run(id, [sql]).await.map(drop)
    }

    /// Lets a run go on, if it is paused or failed.
    pub async fn resume_run(mut self, id: RunId) -> Result<(), Error> {
        let dialect = self.dialect();
        let schema = &dialect.schema;
        let restart_clock = restart_clock(&dialect);
        let sql = format!(
            "UPDATE {schema}.braidway_run AS run
             SET state = 'running', error = NULL, {restart_clock}, {REVISE}
             WHERE id = $1 AND state IN ('paused', 'failed')"
        );
        self.on_run(id, [sql]).await.map(drop)
    }

    /// Ends a run that has work left, and removes its chunks. Its counts and rejects stay.
    pub async fn cancel_run(self, id: RunId) -> Result<(), Error> {
        let Dialect { schema, now, .. } = self.dialect();
        let cancel = format!(
            "UPDATE {schema}.braidway_run
             SET state = 'cancelled', error = NULL, finished_at = {now}, {REVISE}
             WHERE id = $1 AND state NOT IN ('finished', 'cancelled')"
        );
        let drop_work = [
            format!("DELETE FROM {schema}.braidway_chunk WHERE run_id = $1"),
            format!(
                "DELETE FROM {schema}.braidway_shuffle
                 WHERE stage IN (SELECT id FROM {schema}.braidway_stage WHERE run_id = $1)"
            ),
            format!(
                "UPDATE {schema}.braidway_reject SET retry = NULL
                 WHERE run_id = $1 AND retry IS NOT NULL"
            ),
        ];
        let mut tx = self.session.begin().await?;
        tx.sinks().lock_staging(id).await?;
        if tx.runs().on_run(id, [cancel]).await? == 1 {
            tx.runs().on_run(id, drop_work).await?;
            tx.sinks().drop_staging(id).await?;
        }
        tx.commit().await
    }

    /// Removes a run, with all that is stored for it. Returns whether it existed.
    pub async fn delete_run(self, id: RunId) -> Result<bool, Error> {
        let schema = self.dialect().schema;
        let mut tx = self.session.begin().await?;
        tx.sinks().lock_staging(id).await?;
        // A listing that has seen its splits is void.
        let void = format!(
            "UPDATE {schema}.braidway_pipeline SET listings = listings + 1
             WHERE name = (SELECT pipeline FROM {schema}.braidway_run WHERE id = $1)"
        );
        tx.runs().on_run(id, [void]).await?;
        tx.runs().lock_run(id).await?;
        tx.sinks().drop_staging(id).await?;
        for stage in tx.stages().misfits(id, &[]).await? {
            tx.stages().remove_stage(stage.id).await?;
        }
        // An application's own SQLite pool may have foreign keys switched off.
        for table in [
            "chunk",
            "reject",
            "split",
            "staged",
            "worker",
            "file",
            "replacement",
        ] {
            let sql = format!("DELETE FROM {schema}.braidway_{table} WHERE run_id = $1");
            tx.runs().on_run(id, [sql]).await?;
        }
        let delete = format!("DELETE FROM {schema}.braidway_run WHERE id = $1");
        let deleted = tx.runs().on_run(id, [delete]).await?;
        tx.commit().await?;
        Ok(deleted == 1)
    }

    /// Gives a run other edges and another shape, and returns it as that leaves it. A chunk follows
    /// its edge's name.
    ///
    /// Changes nothing if an edge that holds items is not among `edges`, or if a part has
    /// [moved across](RunRow::moved_across) it or across a keyed stage for which items wait. Nor does it
    /// if a stage with state [would not fit](crate::Stages::misfits).
    pub async fn reshape(
        self,
        id: RunId,
        edges: &[String],
        shape: &[Part],
    ) -> Result<Option<RunRow>, Error> {
        let dialect = self.dialect();
        let Dialect { schema, now, .. } = &dialect;
        let mut tx = self.session.begin().await?;
        let Some(run) = tx.runs().lock_run(id).await? else {
            return Ok(None);
        };
        let old = &run.terms;
        // Another process of the same deploy has been first, and may be at work already.
        if old.edges == edges && old.shape == shape {
            return Ok(Some(run));
        }
        let new = Terms {
            edges: edges.to_vec(),
            ..old.clone()
        };
        let mut misfits = tx.stages().misfits(id, shape).await?;
        misfits.retain(|stage| stage.is_in(&old.shape, shape));
        let stages = tx.stages().stage_statuses(id, None).await?;
        let mut awaited = stages.iter().filter(|(_, stage)| stage.backlog().items > 0);
        if misfits.iter().any(|stage| !stage.is_empty)
            || awaited.any(|(name, _)| run.moved_across(name, shape).is_some())
        {
            return Ok(Some(run));
        }
        for stage in misfits {
            tx.stages().remove_stage(stage.id).await?;
        }
        tx.stages().add_stages(id, shape).await?;
        for from in tx.chunks().backlogs(id).await?.into_keys() {
            let is_edge = |part: &Part| part.name == old.edge(from) && part.kind == PartKind::Edge;
            let to = new.segment(old.edge(from));
            match to.filter(|_| from == 0 || shape.iter().any(is_edge)) {
                None => return Ok(Some(run)),
                Some(_) if run.moved_across(old.edge(from), shape).is_some() => {
                    return Ok(Some(run));
                }
                Some(to) if to == from => {}
                Some(to) => tx.runs().move_chunks(id, from, to).await?,
            }
        }
        // Whoever has claimed something under the old shape can no longer commit it.
        let dismiss = format!("DELETE FROM {schema}.braidway_worker WHERE run_id = $1");
        let land = format!(
            "UPDATE {schema}.braidway_chunk SET segment = -segment
             WHERE run_id = $1 AND segment < 0"
        );
        tx.runs().on_run(id, [dismiss, land]).await?;

        let renamed = old.edges.iter().zip(edges).filter(|(from, to)| {
            old.edges.len() == edges.len() && !edges.contains(from) && !old.edges.contains(to)
        });
        for (from, to) in renamed.collect::<Vec<_>>() {
            let sql = format!(
                "UPDATE {schema}.braidway_reject SET edge = $3 WHERE run_id = $1 AND edge = $2"
            );
            tx.query(&sql)
                .bind(id.0)
                .bind(&**from)
                .bind(&**to)
                .execute()
                .await?;
        }

        let sql = format!(
            "UPDATE {schema}.braidway_run SET edges = $2, shape = $3, opened_at = {now}
             WHERE id = $1 RETURNING {}",
            dialect.run_columns()
        );
        let query = tx.query(&sql).bind(id.0).bind(to_json(&edges));
        let run = columns::one(query.bind(to_json(&shape))).await?;
        tx.commit().await?;
        Ok(run)
    }

    /// The new segment is stored negated for now, so that no chunk is moved twice.
    async fn move_chunks(&mut self, id: RunId, from: u32, to: u32) -> Result<(), Error> {
        let schema = self.dialect().schema;
        let sql = format!(
            "UPDATE {schema}.braidway_chunk SET segment = $3 WHERE run_id = $1 AND segment = $2"
        );
        let query = self.query(&sql).bind(id.0).bind(from as i32);
        query.bind(-(to as i32)).execute().await.map(drop)
    }
}
