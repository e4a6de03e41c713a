//! What a run has for one worker to do.

use std::collections::BTreeMap;

use sqlx::{ColumnIndex, Decode, FromRow, Type};

use super::columns::Stored;
use super::worker::{living, open_to, unclaimed};
use super::{Runs, Splits};
use crate::dialect::Dialect;
use crate::{Error, PartKind, RunId, RunRow, StageStatus, WorkerId};

/// A run and its work, as one worker sees them.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RunStatus {
    /// The run.
    pub run: RunRow,
    /// Whether this worker lives.
    pub is_living: bool,
    /// Whether it has the least id among those that do.
    pub is_first: bool,
    /// The workers that live.
    pub workers: u64,
    /// Those of them that read.
    pub readers: u64,
    /// Whether any split has not ended.
    pub has_splits: bool,
    /// The splits of each source. Those of a joined one are read just after the rest.
    pub sources: Vec<SourceStatus>,
    /// Whether rejects are marked for a retry.
    pub has_retries: bool,
    /// Whether a sink has output to publish.
    pub has_staged: bool,
    /// The chunks before each segment that has any. They are read just after the rest.
    pub edges: BTreeMap<u32, EdgeStatus>,
    /// The keyed stages, by name. They are read last.
    pub stages: BTreeMap<String, StageStatus>,
}

impl<'r, R: sqlx::Row> FromRow<'r, R> for RunStatus
where
    Stored: FromRow<'r, R>,
    &'static str: ColumnIndex<R>,
    i64: Decode<'r, R::Database> + Type<R::Database>,
    bool: Decode<'r, R::Database> + Type<R::Database>,
{
    fn from_row(row: &'r R) -> sqlx::Result<Self> {
        let flag = |column: &'static str| row.try_get::<bool, _>(column);
        let count = |column: &'static str| row.try_get::<i64, _>(column).map(|count| count as u64);
        Ok(Self {
            run: Stored::from_row(row)?.0,
            is_living: flag("is_living")?,
            is_first: flag("is_first")?,
            workers: count("workers")?,
            readers: count("readers")?,
            has_splits: false,
            sources: vec![SourceStatus::from_row(row)?],
            has_retries: flag("has_retries")?,
            has_staged: flag("has_staged")?,
            edges: BTreeMap::new(),
            stages: BTreeMap::new(),
        })
    }
}

/// The splits of one source that have not ended, as one worker sees them.
///
/// A split is *stuck* when every living worker that reads has declined it.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct SourceStatus {
    /// Whether there are any.
    pub has_splits: bool,
    /// The rank of the first split in sequence that this worker could claim.
    pub next_in_sequence: Option<i64>,
    /// Whether the first split in sequence is there, and not stuck.
    pub sequence_moves: bool,
    /// Whether any split in sequence is.
    pub sequence_has_work: bool,
    /// Whether any split was last declined for an error.
    pub has_errors: bool,
    /// Whether one of those is stuck.
    pub has_failed: bool,
    /// The other splits that this worker has not declined. This and the next count up to 8,192.
    pub side_splits: u64,
    /// Those of them that it could claim.
    pub side_free: u64,
    /// Whether it has claimed any of them.
    pub side_claimed: bool,
    /// Whether any of the other splits is not stuck.
    pub side_has_work: bool,
    /// Whether one of them is stuck for an error.
    pub side_failed: bool,
}

impl<'r, R: sqlx::Row> FromRow<'r, R> for SourceStatus
where
    &'static str: ColumnIndex<R>,
    i64: Decode<'r, R::Database> + Type<R::Database>,
    bool: Decode<'r, R::Database> + Type<R::Database>,
{
    fn from_row(row: &'r R) -> sqlx::Result<Self> {
        let flag = |column: &'static str| row.try_get::<bool, _>(column);
        let rank = |column: &'static str| row.try_get::<Option<i64>, _>(column);
        let count = |column| rank(column).map(|count| count.unwrap_or(0) as u64);
        let (first, not_stuck) = (rank("first_in_sequence")?, rank("first_not_stuck")?);
        Ok(Self {
            has_splits: first.is_some() || flag("has_side")?,
            next_in_sequence: rank("next_in_sequence")?,
            sequence_moves: first.is_some() && first == not_stuck,
            sequence_has_work: not_stuck.is_some(),
            side_splits: count("side_splits")?,
            side_free: count("side_free")?,
            has_errors: flag("has_errors")?,
            has_failed: flag("has_failed")?,
            side_claimed: flag("side_claimed")?,
            side_has_work: flag("side_has_work")?,
            side_failed: flag("side_failed")?,
        })
    }
}

/// The chunks before one segment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct EdgeStatus {
    /// How many there are.
    pub chunks: usize,
    /// The id of the first.
    pub first: i64,
    /// The id of the last.
    pub last: i64,
    /// The id of the first that no worker has.
    pub first_free: Option<i64>,
}

/// The condition that some living reader of the run `$1` has not declined a split.
fn not_stuck(dialect: &Dialect) -> String {
    let living = living(dialect);
    format!(
        "EXISTS (SELECT 1 FROM {living} AND w.reads AND {})",
        open_to("w.id")
    )
}

/// The columns of a [`SourceStatus`], for the run `$1` and the worker `$2`.
fn source_columns(dialect: &Dialect, source: u32) -> String {
    let (schema, living) = (&dialect.schema, living(dialect));
    let splits = format!("FROM {schema}.braidway_split WHERE run_id = $1 AND NOT ended");
    let sequence = format!("{splits} AND in_sequence = true AND source = {source}");
    let side = format!("{splits} AND in_sequence = false AND source = {source}");
    // The sum keeps the planner to the index of errors.
    let errors = format!("{splits} AND error IS NOT NULL AND source + 0 = {source}");
    // Statistics that were taken in mid-run promise such splits at every turn of the table. Only
    // the order keeps the planner from reading all of it to find none.
    let has_side = format!("(SELECT rank {side} ORDER BY rank LIMIT 1) IS NOT NULL");
    let has_reader = format!("EXISTS (SELECT 1 FROM {living} AND w.reads)");
    let (unclaimed, mine, not_stuck) = (unclaimed(dialect), open_to("$2"), not_stuck(dialect));
    format!(
        "(SELECT rank {sequence} ORDER BY rank LIMIT 1) AS first_in_sequence,
         CASE WHEN {has_reader} THEN (SELECT rank {sequence} AND {not_stuck}
           ORDER BY rank LIMIT 1) END
             AS first_not_stuck,
         (SELECT rank {sequence} AND {mine} AND {unclaimed}
           ORDER BY rank LIMIT 1) AS next_in_sequence,
         {has_side} AS has_side,
         CASE WHEN {has_side} THEN (SELECT count(*) FROM (
             SELECT 1 {side} AND {mine}
               ORDER BY rank LIMIT 8192) AS own) END AS side_splits,
         CASE WHEN {has_side} THEN (SELECT count(*) FROM (
             SELECT 1 {side} AND {mine} AND {unclaimed}
               ORDER BY rank LIMIT 8192) AS free) END AS side_free,
         (SELECT rank {side} AND worker = $2
           ORDER BY rank LIMIT 1) IS NOT NULL AS side_claimed,
         {has_reader} AND (SELECT rank {side} AND {not_stuck}
           ORDER BY rank LIMIT 1) IS NOT NULL
             AS side_has_work,
         EXISTS (SELECT 1 {errors}) AS has_errors,
         EXISTS (SELECT 1 {errors} AND NOT {not_stuck}) AS has_failed,
         EXISTS (SELECT 1 {errors} AND NOT in_sequence AND NOT {not_stuck}) AS side_failed"
    )
}

impl Runs<'_, '_> {
    /// Reads a run's status, unless it has been deleted.
    pub async fn run_status(
        mut self,
        run: RunId,
        worker: WorkerId,
    ) -> Result<Option<RunStatus>, Error> {
        let dialect = self.dialect();
        let schema = &dialect.schema;
        let living = living(&dialect);
        let sql = format!(
            "SELECT {columns},
                 EXISTS (SELECT 1 FROM {living} AND w.id = $2) AS is_living,
                 NOT EXISTS (SELECT 1 FROM {living} AND w.id < $2) AS is_first,
                 (SELECT count(*) FROM {living}) AS workers,
                 (SELECT count(*) FROM {living} AND w.reads) AS readers,
                 {first_source},
                 EXISTS (SELECT 1 FROM {schema}.braidway_reject
                         WHERE run_id = $1 AND retry IS NOT NULL) AS has_retries,
                 EXISTS (SELECT 1 FROM {schema}.braidway_staged WHERE run_id = $1) AS has_staged
             FROM {schema}.braidway_run WHERE id = $1",
            columns = dialect.run_columns(),
            first_source = source_columns(&dialect, 0),
        );
        let query = self.query(&sql).bind(run.0).bind(worker.0);
        let Some(mut status) = query.fetch::<RunStatus>().await?.pop() else {
            return Ok(None);
        };
        let parts = status.run.terms.shape.iter();
        for source in 1..parts.filter(|part| part.kind == PartKind::Source).count() as u32 {
            let sql = format!("SELECT {}", source_columns(&dialect, source));
            let query = self.query(&sql).bind(run.0).bind(worker.0);
            status.sources.extend(query.fetch::<SourceStatus>().await?);
        }
        status.has_splits = status.sources.iter().any(|source| source.has_splits);
        if status.run.account.held > 0 {
            let unclaimed = unclaimed(&dialect);
            let sql = format!(
                "SELECT segment, count(*), min(id), max(id), min(CASE WHEN {unclaimed} THEN id END)
                 FROM {schema}.braidway_chunk WHERE run_id = $1 GROUP BY segment"
            );
            let rows: Vec<(i32, i64, _, _, _)> = self.query(&sql).bind(run.0).fetch().await?;
            for (segment, chunks, first, last, first_free) in rows {
                let edge = EdgeStatus {
                    chunks: chunks as usize,
                    first,
                    last,
                    first_free,
                };
                status.edges.insert(segment as u32, edge);
            }
        }
        if (status.run.terms.shape.iter()).any(|part| part.kind == PartKind::Keyed) {
            let stages = self.session.stages().stage_statuses(run, Some(worker));
            status.stages = stages.await?;
        }
        Ok(Some(status))
    }
}

impl Splits<'_, '_> {
    /// Why the first `limit` of a run's stuck splits were declined, where that was for an error.
    pub async fn split_errors(mut self, run: RunId, limit: usize) -> Result<Vec<String>, Error> {
        let dialect = self.dialect();
        let schema = &dialect.schema;
        let sql = format!(
            "SELECT error FROM {schema}.braidway_split
             WHERE run_id = $1 AND NOT ended AND error IS NOT NULL AND NOT {}
             GROUP BY error ORDER BY min(rank) LIMIT $2",
            not_stuck(&dialect)
        );
        let rows = self
            .query(&sql)
            .bind(run.0)
            .bind(limit as i64)
            .fetch()
            .await?;
        Ok(rows.into_iter().map(|(error,)| error).collect())
    }
}
