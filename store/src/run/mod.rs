//! A run: one pipeline over one input.
//!
//! Every commit of a run ends by updating the run's row. That lock orders the commits, keeps the
//! account balanced, and lets the last of them see that the run has finished.

mod control;
mod counts;
mod files;
mod row;

use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub use self::counts::{Counts, PartCounts};
pub use self::files::{InputFile, Overlap, Skipped};
use crate::queue::to_json;
use crate::{Account, Error, JobId, Session, diagnostic};

/// The id of a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RunId(pub i64);

impl fmt::Display for RunId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Whether a run has work left.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RunState {
    /// It has, whether or not a process is doing it now.
    Running,
    /// Nothing commits until it is resumed.
    Paused,
    /// It was given up for good. The items that it held are gone, and still counted as held.
    Cancelled,
    /// The source has ended and no item is held.
    Finished,
    /// It stopped for this reason, and goes on when it is resumed or run again.
    Failed(String),
}

impl fmt::Display for RunState {
    /// One word, without a failure's reason.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Running => "running",
            Self::Paused => "paused",
            Self::Cancelled => "cancelled",
            Self::Finished => "finished",
            Self::Failed(_) => "failed",
        })
    }
}

/// One named part of a pipeline.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Part {
    /// The name that it was declared with.
    pub name: String,
    /// What it does.
    pub kind: PartKind,
    /// The index in the shape of the part whose items it takes. Only the source has none.
    pub fed_by: Option<usize>,
}

/// What a part of a pipeline does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum PartKind {
    /// It reads the input.
    Source,
    /// It changes, drops or multiplies items.
    Stage,
    /// It holds items in the database, and begins a segment.
    Edge,
    /// It leads items to stages and sinks of their own.
    Branch,
    /// It writes items.
    Sink,
}

/// A run as it was stored when it was read.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct RunRow {
    /// The run's id.
    pub id: RunId,
    /// The pipeline's name.
    pub pipeline: String,
    /// See [`NewRun::input_name`].
    pub input_name: String,
    /// See [`NewRun::input_size`].
    pub input_size: Option<u64>,
    /// See [`NewRun::reject_limit`].
    pub reject_limit: f64,
    /// Whether it has work left.
    pub state: RunState,
    /// What it reads, and what it stores on the way.
    pub terms: Terms,
    /// Where its source resumes; `None` is the start.
    pub position: Option<String>,
    /// How much of the input lies before `position`.
    pub progress: u64,
    /// Whether all of the input has been read.
    pub source_ended: bool,
    /// What became of its items.
    pub account: Account,
    /// What its parts did with them.
    pub counts: PartCounts,
    /// When it was first opened.
    pub created_at: Timestamp,
    /// When a process last declared its shape.
    pub opened_at: Timestamp,
    /// When it was last opened or resumed.
    pub resumed_at: Timestamp,
    /// [`Account::settled`] at that time.
    pub resumed_from: u64,
    /// When it last finished, or was cancelled. Retrying its rejects leaves this as it is.
    pub finished_at: Option<Timestamp>,
    /// The database's clock when the row was read.
    pub seen_at: Timestamp,
}

/// What every process that works on a run must agree on. Opening a run can change these, and
/// those who still have the old ones can then commit no more to it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Terms {
    /// What identifies the input's content.
    pub fingerprint: String,
    /// The names of the pipeline's durable edges.
    pub edges: Vec<String>,
    /// The pipeline's parts, in the order of their declaration.
    pub shape: Vec<Part>,
}

impl Terms {
    /// The name of the edge at which `segment` begins. It is empty for the source's segment.
    pub fn edge(&self, segment: u32) -> &str {
        segment
            .checked_sub(1)
            .map_or("", |edge| &self.edges[edge as usize])
    }

    /// The reverse of [`Self::edge`].
    pub fn segment(&self, edge: &str) -> Option<u32> {
        (0..=self.edges.len() as u32).find(|&segment| self.edge(segment) == edge)
    }
}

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

/// A move of a run's source.
#[derive(Clone, Debug)]
pub struct SourceStep<'a> {
    /// Those under which the records were read.
    pub terms: &'a Terms,
    /// The job that read the records.
    pub job: JobId,
    /// [`Account::read`] before the move. It makes the move apply at most once.
    pub from: u64,
    /// Where the source stands afterwards.
    pub to: Place,
}

/// Where a source stands.
#[derive(Clone, Debug)]
pub struct Place {
    /// See [`RunRow::position`].
    pub position: String,
    /// See [`RunRow::progress`].
    pub progress: u64,
    /// See [`RunRow::source_ended`].
    pub ended: bool,
}

/// The assignments that start a run's rate afresh.
const RESTART_CLOCK: &str =
    "resumed_at = {now}, resumed_from = run.written + run.rejected + run.filtered";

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

    /// Reads one run.
    pub async fn run(&mut self, id: RunId) -> Result<Option<RunRow>, Error> {
        let columns = self.run_columns();
        let sql = format!("SELECT {columns} FROM {{schema}}.braidway_run WHERE id = $1");
        row::one(self.query(&sql).bind(id.0)).await
    }

    /// The newest `limit` runs that are older than `before`, of one pipeline or of all.
    pub async fn runs(
        &mut self,
        pipeline: Option<&str>,
        before: RunId,
        limit: u32,
    ) -> Result<Vec<RunRow>, Error> {
        let sql = format!(
            "SELECT {} FROM {{schema}}.braidway_run
             WHERE pipeline = coalesce($1, pipeline) AND id < $2 ORDER BY id DESC LIMIT $3",
            self.run_columns()
        );
        let query = self
            .query(&sql)
            .bind(pipeline.map(str::to_owned))
            .bind(before.0);
        row::all(query.bind(i64::from(limit))).await
    }

    /// The running runs of a pipeline, oldest first.
    pub async fn running_runs(&mut self, pipeline: &str) -> Result<Vec<RunRow>, Error> {
        let sql = format!(
            "SELECT {} FROM {{schema}}.braidway_run
             WHERE pipeline = $1 AND state = 'running' ORDER BY id",
            self.run_columns()
        );
        row::all(self.query(&sql).bind(pipeline)).await
    }

    /// The newest 1,000 runs, of any pipeline, that are running or have failed.
    pub async fn runs_with_work(&mut self) -> Result<Vec<RunRow>, Error> {
        let sql = format!(
            "SELECT {} FROM {{schema}}.braidway_run
             WHERE state IN ('running', 'failed') ORDER BY id DESC LIMIT 1000",
            self.run_columns()
        );
        row::all(self.query(&sql)).await
    }

    /// Marks a running run as failed, unless it has other terms by now. The first reason stands.
    pub async fn fail_run(&mut self, id: RunId, terms: &Terms, reason: &str) -> Result<(), Error> {
        let sql = "UPDATE {schema}.braidway_run SET state = 'failed', error = $2
                   WHERE id = $1 AND state = 'running' AND fingerprint = $3 AND shape = $4";
        let query = self.query(sql).bind(id.0).bind(diagnostic::abridge(reason));
        let query = query.bind(&*terms.fingerprint).bind(to_json(&terms.shape));
        query.execute().await?;
        Ok(())
    }

    /// Moves a run's source. Returns `false` if it is not where `step` starts, or has another job or
    /// other terms.
    pub async fn move_source(&mut self, id: RunId, step: &SourceStep<'_>) -> Result<bool, Error> {
        let sql = "UPDATE {schema}.braidway_run SET position = $4, progress = $5, source_ended = $6
                   WHERE id = $1 AND source_job_id = $2 AND read = $3 AND NOT source_ended
                     AND fingerprint = $7 AND shape = $8";
        let query = self.query(sql).bind(id.0).bind(step.job.0);
        let query = query.bind(step.from as i64).bind(&*step.to.position);
        let query = query.bind(step.to.progress as i64).bind(step.to.ended);
        let query = query
            .bind(&*step.terms.fingerprint)
            .bind(to_json(&step.terms.shape));
        let moved = query.execute().await? == 1;
        if moved && step.terms.fingerprint == crate::INBOX {
            self.take(id, step.to.progress).await?;
        }
        Ok(moved)
    }

    /// Adds one commit's counts to a run, takes `consumed` items off those it holds, and finishes
    /// it if nothing is left. Returns the run as that leaves it, or `None` if the commit must not
    /// happen: the run is paused, cancelled or deleted, or has another shape than `terms`.
    pub async fn record(
        &mut self,
        id: RunId,
        terms: &Terms,
        account: Account,
        counts: &PartCounts,
        consumed: u64,
    ) -> Result<Option<RunRow>, Error> {
        let sql = format!(
            "UPDATE {{schema}}.braidway_run SET
                read = read + $2, added = added + $3, written = written + $4,
                rejected = rejected + $5, filtered = filtered + $6, held = held + $7,
                {}, {},
                state = CASE WHEN source_ended AND held + $7 = 0 THEN 'finished' ELSE state END,
                finished_at =
                    CASE WHEN source_ended AND held + $7 = 0 THEN {{now}} ELSE finished_at END
            WHERE id = $1 AND shape = $8 AND state NOT IN ('paused', 'cancelled')
            RETURNING {}",
            self.add_counts("passed_by_part", "$9"),
            self.add_counts("rejected_by_part", "$10"),
            self.run_columns()
        );
        let Account {
            read,
            added,
            written,
            rejected,
            filtered,
            held,
        } = account;
        let mut query = self.query(&sql).bind(id.0);
        for count in [read, added, written, rejected, filtered] {
            query = query.bind(count as i64);
        }
        let query = query.bind(held as i64 - consumed as i64);
        let query = query.bind(to_json(&terms.shape));
        let query = query.bind(to_json(&counts.passed));
        row::one(query.bind(to_json(&counts.rejected))).await
    }
}
