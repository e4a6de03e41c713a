//! Rejects that are to be tried again.
//!
//! A retry only marks a reject. The commit that takes it through the pipeline deletes it, so a reject
//! is there until its item has another fate.

use super::reject::BATCH_BYTES;
use super::{Rejects, restart_clock};
use crate::dialect::Dialect;
use crate::json::to_json;
use crate::{Counts, Error, Query, Reject, RunId, RunState, diagnostic};

/// The most rejects that are read at once.
const PAGE: i64 = 256;

/// The order of the source.
const ORDER: &str = "split_id, coalesce(file, ''), line, id";

/// A reject, with what makes its item again.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct StoredReject {
    /// Its row.
    pub id: i64,
    /// The part that rejected it.
    pub stage: String,
    /// The durable edge that began that part's segment, or nothing.
    pub edge: String,
    /// The row of its split, or 0 if that is not known.
    pub split: i64,
    /// The run's revision when it was marked.
    pub marked: Option<i64>,
    /// Whether its retry may overwrite rows.
    pub overwrite: bool,
    /// What its segment needs.
    pub retry_input: Vec<u8>,
}

/// Which of a run's rejects to mark.
#[derive(Clone, Copy, Debug)]
pub enum Marking<'a> {
    /// All of them.
    All,
    /// These rows, each with new content and a new retry input, which begins at the source.
    Mended(&'a [(i64, String, Vec<u8>)]),
}

impl Rejects<'_, '_> {
    /// Marks rejects for a retry, and returns how many. A finished run is then running again.
    /// Returns `None` if the run is cancelled or deleted.
    pub async fn mark_rejects(
        self,
        run: RunId,
        which: Marking<'_>,
        overwrite: bool,
    ) -> Result<Option<u64>, Error> {
        let dialect = self.dialect();
        let schema = &dialect.schema;
        let restart_clock = restart_clock(&dialect);
        let mut tx = self.session.begin().await?;
        let locked = tx.runs().lock_run(run).await?;
        let Some(row) = locked.filter(|run| run.state != RunState::Cancelled) else {
            return Ok(None);
        };
        let mark = format!("UPDATE {schema}.braidway_reject SET retry = $2, overwrite = $3");
        let mut marked = 0;
        match which {
            Marking::All => {
                let query = tx.query(&format!("{mark} WHERE run_id = $1")).bind(run.0);
                marked = query.bind(row.revision).bind(overwrite).execute().await?;
            }
            Marking::Mended(rejects) => {
                let sql = format!(
                    "{mark}, content = $5, replay = $6, edge = '' WHERE id = $4 AND run_id = $1"
                );
                for (id, content, retry_input) in rejects {
                    let query = tx
                        .query(&sql)
                        .bind(run.0)
                        .bind(row.revision)
                        .bind(overwrite);
                    let query = query.bind(*id).bind(diagnostic::escape(content));
                    marked += query.bind(&**retry_input).execute().await?;
                }
            }
        }
        if marked > 0 {
            let reopen = format!(
                "UPDATE {schema}.braidway_run AS run SET {restart_clock},
                     state = CASE state WHEN 'finished' THEN 'running' ELSE state END
                       WHERE id = $1"
            );
            // Their files must not be read anew as well.
            let keep = format!(
                "UPDATE {schema}.braidway_split SET all_rejected = false
                 WHERE run_id = $1 AND all_rejected AND coalesce(part_of, name) IN (
                     SELECT coalesce(part_of, name) FROM {schema}.braidway_split WHERE id IN (
                         SELECT split_id FROM {schema}.braidway_reject
                         WHERE run_id = $1 AND retry IS NOT NULL))"
            );
            let void = format!(
                "UPDATE {schema}.braidway_split SET version = version + 1
                 WHERE run_id = $1 AND all_rejected"
            );
            tx.runs().on_run(run, [reopen, void, keep]).await?;
        }
        tx.commit().await?;
        Ok(Some(marked))
    }

    /// The first few hundred marked rejects in the order of the source, or fewer once they take 4 MiB.
    pub async fn marked_rejects(mut self, run: RunId) -> Result<Vec<StoredReject>, Error> {
        let dialect = self.dialect();
        let sql = page(&dialect, "retry IS NOT NULL", ORDER);
        fetch(self.query(&sql).bind(run.0)).await
    }

    /// Likewise the rejects that follow the row `after`, marked or not, by file and line.
    pub async fn stored_rejects(
        mut self,
        run: RunId,
        after: (&str, u64, i64),
    ) -> Result<Vec<StoredReject>, Error> {
        let order = "coalesce(file, ''), line, id";
        let dialect = self.dialect();
        let sql = page(&dialect, &format!("({order}) > ($2, $3, $4)"), order);
        let (file, line, id) = after;
        fetch(
            self.query(&sql)
                .bind(run.0)
                .bind(file)
                .bind(line as i64)
                .bind(id),
        )
        .await
    }

    /// Removes rejects that have been retried. Returns `false` unless all were there, and none has
    /// been marked again since the revision `marked`.
    pub async fn remove_rejects(mut self, rejects: &[i64], marked: i64) -> Result<bool, Error> {
        let dialect = self.dialect();
        let schema = &dialect.schema;
        let among = dialect.is_among_numbers("id", "$1");
        let sql = format!("DELETE FROM {schema}.braidway_reject WHERE {among} AND retry <= $2");
        let query = self.query(&sql).bind(to_json(&rejects)).bind(marked);
        Ok(query.execute().await? == rejects.len() as u64)
    }

    /// Takes the mark off the rejects from `edge`, or off one of them.
    pub async fn unmark_rejects(
        mut self,
        run: RunId,
        edge: &str,
        only: Option<i64>,
    ) -> Result<(), Error> {
        let schema = self.dialect().schema;
        let sql = format!(
            "UPDATE {schema}.braidway_reject SET retry = NULL
             WHERE run_id = $1 AND retry IS NOT NULL AND edge = $2 AND id = coalesce($3, id)"
        );
        let query = self.query(&sql).bind(run.0).bind(edge);
        query.bind(only).execute().await.map(drop)
    }

    /// Turns a chunk in which format 1 kept retried rejects into marked rejects, unless it is gone.
    pub async fn reject_chunk(
        self,
        run: RunId,
        chunk: i64,
        rejects: &[Reject],
    ) -> Result<(), Error> {
        let dialect = self.dialect();
        let schema = &dialect.schema;
        let mut tx = self.session.begin().await?;
        let locked = tx.runs().lock_run(run).await?;
        let consume = format!("DELETE FROM {schema}.braidway_chunk WHERE id = $1");
        let (Some(row), 1) = (locked, tx.query(&consume).bind(chunk).execute().await?) else {
            return Ok(());
        };
        let latest = format!("SELECT coalesce(max(id), 0) FROM {schema}.braidway_reject");
        let latest: Vec<(i64,)> = tx.query(&latest).fetch().await?;
        tx.rejects().reject(run, &Vec::from_iter(rejects)).await?;
        let mark =
            format!("UPDATE {schema}.braidway_reject SET retry = $3 WHERE run_id = $1 AND id > $2");
        let query = tx.query(&mark).bind(run.0).bind(latest[0].0);
        query.bind(row.revision).execute().await?;
        let mut counts = Counts::default();
        rejects
            .iter()
            .for_each(|reject| counts.add(&reject.stage, 1));
        let sql = format!(
            "UPDATE {schema}.braidway_run SET held = held - $2, rejected = rejected + $2, {}
             WHERE id = $1",
            dialect.add_counts("rejected_by_part", "$3")
        );
        let query = tx.query(&sql).bind(run.0).bind(rejects.len() as i64);
        query.bind(to_json(&counts)).execute().await?;
        tx.commit().await
    }
}

fn page(dialect: &Dialect, condition: &str, order: &str) -> String {
    let schema = &dialect.schema;
    format!(
        "SELECT id, stage, edge, split_id, retry, overwrite, replay FROM {schema}.braidway_reject
         WHERE id IN (
             SELECT id FROM (
                 SELECT id, sum(size) OVER (ORDER BY {order}) - size AS earlier FROM (
                     SELECT id, split_id, file, line, length(replay) AS size
                       FROM {schema}.braidway_reject
                     WHERE run_id = $1 AND {condition}
                       ORDER BY {order} LIMIT {PAGE}) AS page) AS summed
             WHERE earlier < {BATCH_BYTES})
         ORDER BY {order}"
    )
}

async fn fetch(query: Query<'_>) -> Result<Vec<StoredReject>, Error> {
    let reject = |(id, stage, edge, split, marked, overwrite, retry_input)| StoredReject {
        id,
        stage,
        edge,
        split,
        marked,
        overwrite,
        retry_input,
    };
    Ok(query.fetch().await?.into_iter().map(reject).collect())
}
