//! What an operator or a deploy does to a run.
//!
//! Each change is made under the run's lock, at which every commit checks the state and the shape.
//! So once one has returned, no commit goes against it.

use super::{Counts, Part, PartKind, RESTART_CLOCK, RunId, RunRow, Terms, row};
use crate::queue::to_json;
use crate::{Error, Session};

/// Removes a run's unfinished work, in the order in which a commit locks it.
const DROP_WORK: [&str; 2] = [
    "DELETE FROM {schema}.river_job WHERE id IN (
         SELECT job_id FROM {schema}.braidway_chunk WHERE run_id = $1
         UNION ALL SELECT source_job_id FROM {schema}.braidway_run WHERE id = $1)",
    "DELETE FROM {schema}.braidway_chunk WHERE run_id = $1",
];

impl RunRow {
    /// The first source, stage, branch or sink that `shape` has on the other side of `edge`.
    pub fn moved_across(&self, edge: &str, shape: &[Part]) -> Option<&str> {
        let is_before = |shape: &[Part], name: &str| {
            let at = |name: &str| shape.iter().position(|part| part.name == name);
            Some(at(name)? < at(edge)?)
        };
        let parts = self
            .terms
            .shape
            .iter()
            .filter(|part| part.kind != PartKind::Edge);
        parts.map(|part| &*part.name).find(|name| {
            let sides = is_before(&self.terms.shape, name).zip(is_before(shape, name));
            sides.is_some_and(|(was, is)| was != is)
        })
    }
}

impl Session<'_> {
    /// Pauses a run, if it is running.
    pub async fn pause_run(&mut self, id: RunId) -> Result<(), Error> {
        let sql = "UPDATE {schema}.braidway_run SET state = 'paused'
                   WHERE id = $1 AND state = 'running'";
        self.on_run(id, [sql]).await.map(drop)
    }

    /// Lets a run go on, if it is paused or failed.
    pub async fn resume_run(&mut self, id: RunId) -> Result<(), Error> {
        let sql = format!(
            "UPDATE {{schema}}.braidway_run AS run
             SET state = 'running', error = NULL, {RESTART_CLOCK}
             WHERE id = $1 AND state IN ('paused', 'failed')"
        );
        self.on_run(id, [&*sql]).await.map(drop)
    }

    /// Ends a run that has work left, and removes its chunks and their jobs. Its counts stay.
    pub async fn cancel_run(&mut self, id: RunId) -> Result<(), Error> {
        let cancel = "UPDATE {schema}.braidway_run
                      SET state = 'cancelled', error = NULL, finished_at = {now}
                      WHERE id = $1 AND state NOT IN ('finished', 'cancelled')";
        let mut tx = self.begin().await?;
        tx.on_run(id, DROP_WORK).await?;
        if tx.on_run(id, [cancel]).await? == 1 {
            // Commits that got to the run's lock first have stored more.
            tx.on_run(id, DROP_WORK).await?;
            tx.commit().await?;
        }
        Ok(())
    }

    /// Removes a run, with its chunks, its rejects and its unfinished jobs. Returns whether it existed.
    pub async fn delete_run(&mut self, id: RunId) -> Result<bool, Error> {
        let rest = [
            "DELETE FROM {schema}.braidway_reject WHERE run_id = $1",
            "DELETE FROM {schema}.braidway_file WHERE run_id = $1",
            "DELETE FROM {schema}.braidway_run WHERE id = $1",
        ];
        let mut tx = self.begin().await?;
        tx.on_run(id, DROP_WORK).await?;
        let deleted = tx.on_run(id, rest).await?;
        tx.commit().await?;
        Ok(deleted == 1)
    }

    /// Gives a run other edges and another shape, and returns it as that leaves it. A chunk follows
    /// its edge's name, and is left without a job if that moves it to another segment.
    ///
    /// Changes nothing if an edge that holds items is not among `edges`, or if a part has
    /// [moved across](RunRow::moved_across) it.
    pub async fn reshape(
        &mut self,
        id: RunId,
        edges: &[String],
        shape: &[Part],
    ) -> Result<Option<RunRow>, Error> {
        let mut tx = self.begin().await?;
        let lock = format!(
            "UPDATE {{schema}}.braidway_run SET state = state WHERE id = $1 RETURNING {}",
            tx.run_columns()
        );
        let Some(run) = row::one(tx.query(&lock).bind(id.0)).await? else {
            return Ok(None);
        };
        let old = &run.terms;
        let new = Terms {
            edges: edges.to_vec(),
            ..old.clone()
        };
        for from in tx.backlogs(id).await?.into_keys() {
            match new.segment(old.edge(from)) {
                None => return Ok(Some(run)),
                Some(_) if run.moved_across(old.edge(from), shape).is_some() => {
                    return Ok(Some(run));
                }
                Some(to) if to == from => {}
                Some(to) => tx.move_chunks(id, from, to).await?,
            }
        }
        let land = "UPDATE {schema}.braidway_chunk SET segment = -segment
                    WHERE run_id = $1 AND segment < 0";
        tx.on_run(id, [land]).await?;

        let renamed = old.edges.iter().zip(edges).filter(|(from, to)| {
            old.edges.len() == edges.len() && !edges.contains(from) && !old.edges.contains(to)
        });
        for (from, to) in renamed.collect::<Vec<_>>() {
            let sql =
                "UPDATE {schema}.braidway_reject SET edge = $3 WHERE run_id = $1 AND edge = $2";
            tx.query(sql)
                .bind(id.0)
                .bind(&**from)
                .bind(&**to)
                .execute()
                .await?;
        }

        let sql = format!(
            "UPDATE {{schema}}.braidway_run SET edges = $2, shape = $3, opened_at = {{now}}
             WHERE id = $1 RETURNING {}",
            tx.run_columns()
        );
        let query = tx.query(&sql).bind(id.0).bind(to_json(&edges));
        let run = row::one(query.bind(to_json(&shape))).await?;
        tx.commit().await?;
        Ok(run)
    }

    /// The new segment is stored negated for now, so that no chunk is moved twice.
    async fn move_chunks(&mut self, id: RunId, from: u32, to: u32) -> Result<(), Error> {
        let sql = "DELETE FROM {schema}.river_job WHERE id IN (
                       SELECT job_id FROM {schema}.braidway_chunk WHERE run_id = $1 AND segment = $2)";
        self.query(sql)
            .bind(id.0)
            .bind(from as i32)
            .execute()
            .await?;
        let sql =
            "UPDATE {schema}.braidway_chunk SET segment = $3 WHERE run_id = $1 AND segment = $2";
        let query = self.query(sql).bind(id.0).bind(from as i32);
        query.bind(-(to as i32)).execute().await.map(drop)
    }

    /// Counts as held again one rejected item for each of `stages`. Returns `false` if the run is
    /// cancelled, or no longer has the edges of `run`.
    pub(crate) async fn hold_again(
        &mut self,
        run: &RunRow,
        stages: &[String],
    ) -> Result<bool, Error> {
        let mut rejected = Counts::default();
        stages.iter().for_each(|stage| rejected.add(stage, -1));
        let sql = format!(
            "UPDATE {{schema}}.braidway_run SET rejected = rejected - $2, held = held + $2, {},
                 state = CASE state WHEN 'finished' THEN 'running' ELSE state END,
                 resumed_at = {{now}}, resumed_from = written + rejected + filtered - $2
             WHERE id = $1 AND edges = $3 AND state <> 'cancelled'",
            self.add_counts("rejected_by_part", "$4")
        );
        let query = self.query(&sql).bind(run.id.0).bind(stages.len() as i64);
        let query = query.bind(to_json(&run.terms.edges));
        Ok(query.bind(to_json(&rejected)).execute().await? == 1)
    }

    /// Runs statements that take only a run's id, and returns how many rows the last one changed.
    pub(super) async fn on_run<const N: usize>(
        &mut self,
        id: RunId,
        all: [&str; N],
    ) -> Result<u64, Error> {
        let mut changed = 0;
        for sql in all {
            changed = self.query(sql).bind(id.0).execute().await?;
        }
        Ok(changed)
    }
}
