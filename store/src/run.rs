//! A run: one pipeline over one input.
//!
//! Every commit of a run ends by updating the run's row. That lock orders the commits, keeps the
//! account balanced, and lets the last of them see that the run has finished.

use std::fmt;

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
    /// The source has ended and no item is held.
    Finished,
    /// It stopped for this reason, and goes on when it is opened again.
    Failed(String),
}

/// A run as it was stored when it was read.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct RunRow {
    /// The run's id.
    pub id: RunId,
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
}

/// What every process that works on a run must agree on. Opening a run can change these, and
/// those who still have the old ones can then read no more into it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Terms {
    /// What identifies the input's content.
    pub fingerprint: String,
    /// The names of the pipeline's durable edges.
    pub edges: Vec<String>,
}

/// What identifies a run, and describes it to people.
#[derive(Clone, Copy, Debug)]
pub struct NewRun<'a> {
    /// The pipeline's name.
    pub pipeline: &'a str,
    /// Its input and its edges.
    pub terms: &'a Terms,
    /// Where the input is.
    pub input_name: &'a str,
    /// Text that changes whenever the input may have.
    pub input_stamp: &'a str,
    /// What [`RunRow::progress`] will be at the end, if that is known.
    pub input_size: Option<u64>,
    /// Whether even a finished run goes on with other content at the same place.
    pub input_grows: bool,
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

const COLUMNS: &str = "id, state, error, fingerprint, edges, position, progress, source_ended, \
                       read, added, written, rejected, filtered, held";

#[rustfmt::skip]
type Columns = (
    i64, String, Option<String>, String, String, Option<String>, i64, bool,
    i64, i64, i64, i64, i64, i64,
);

fn decode(mut rows: Vec<Columns>) -> Option<RunRow> {
    #[rustfmt::skip]
    let (
        id, state, error, fingerprint, edges, position, progress, source_ended,
        read, added, written, rejected, filtered, held,
    ) = rows.pop()?;
    Some(RunRow {
        id: RunId(id),
        state: match &*state {
            "finished" => RunState::Finished,
            "failed" => RunState::Failed(error.unwrap_or_default()),
            _ => RunState::Running,
        },
        terms: Terms {
            fingerprint,
            edges: crate::job::from_stored_json(Some(&edges)),
        },
        position,
        progress: progress as u64,
        source_ended,
        account: Account {
            read: read as u64,
            added: added as u64,
            written: written as u64,
            rejected: rejected as u64,
            filtered: filtered as u64,
            held: held as u64,
        },
    })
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

    /// Finds or creates a run. A failed one is running again, and one that holds no items takes on
    /// the given edges.
    pub async fn open_run(&mut self, run: NewRun<'_>) -> Result<RunRow, Error> {
        let sql = format!(
            "INSERT INTO {{schema}}.braidway_run AS run
                 (pipeline, fingerprint, input_name, input_stamp, input_size, edges)
             VALUES ($1, $2, $3, $4, $5, $6)
             ON CONFLICT (pipeline, fingerprint) DO UPDATE SET
                 input_name = excluded.input_name,
                 input_stamp = excluded.input_stamp,
                 input_size = excluded.input_size,
                 edges = CASE run.held WHEN 0 THEN excluded.edges ELSE run.edges END,
                 state = CASE run.state WHEN 'failed' THEN 'running' ELSE run.state END,
                 error = NULL
             RETURNING {COLUMNS}"
        );
        let query = self
            .query(&sql)
            .bind(run.pipeline)
            .bind(&*run.terms.fingerprint);
        let query = query.bind(run.input_name).bind(run.input_stamp);
        let query = query.bind(run.input_size.map(|size| size as i64));
        let rows = query.bind(to_json(&run.terms.edges)).fetch().await?;
        Ok(decode(rows).expect("an upsert returns its row"))
    }

    /// A run over other content at the same place, if `run` itself does not exist yet. It is
    /// unfinished, unless the input grows.
    pub async fn predecessor(&mut self, run: NewRun<'_>) -> Result<Option<RunRow>, Error> {
        let sql = format!(
            "SELECT {COLUMNS} FROM {{schema}}.braidway_run
             WHERE pipeline = $1 AND input_name = $2 AND ($4 OR state <> 'finished') AND NOT EXISTS (
                 SELECT 1 FROM {{schema}}.braidway_run WHERE pipeline = $1 AND fingerprint = $3)
             ORDER BY id LIMIT 1"
        );
        let query = self.query(&sql).bind(run.pipeline).bind(run.input_name);
        let query = query.bind(&*run.terms.fingerprint).bind(run.input_grows);
        Ok(decode(query.fetch().await?))
    }

    /// Makes `run` the run of another fingerprint, unless its source has moved since it was read.
    /// A source that had ended is read on.
    pub async fn rebind(&mut self, run: &RunRow, fingerprint: &str) -> Result<(), Error> {
        let sql = "UPDATE {schema}.braidway_run SET fingerprint = $2, input_stamp = '',
                       source_ended = false, finished_at = NULL,
                       state = CASE state WHEN 'finished' THEN 'running' ELSE state END
                   WHERE id = $1 AND read = $3 AND source_ended = $4";
        let query = self.query(sql).bind(run.id.0).bind(fingerprint);
        let query = query.bind(run.account.read as i64).bind(run.source_ended);
        query.execute().await?;
        Ok(())
    }

    /// Removes a run, with its chunks, its rejects and its unfinished jobs. Returns whether it existed.
    pub async fn delete_run(&mut self, id: RunId) -> Result<bool, Error> {
        let mut tx = self.begin().await?;
        let mut deleted = 0;
        // In the order in which a commit locks them.
        for sql in [
            "DELETE FROM {schema}.river_job WHERE id IN (
                 SELECT job_id FROM {schema}.braidway_chunk WHERE run_id = $1
                 UNION ALL SELECT source_job_id FROM {schema}.braidway_run WHERE id = $1)",
            "DELETE FROM {schema}.braidway_chunk WHERE run_id = $1",
            "DELETE FROM {schema}.braidway_reject WHERE run_id = $1",
            "DELETE FROM {schema}.braidway_file WHERE run_id = $1",
            "DELETE FROM {schema}.braidway_run WHERE id = $1",
        ] {
            deleted = tx.query(sql).bind(id.0).execute().await?;
        }
        tx.commit().await?;
        Ok(deleted == 1)
    }

    /// Reads one run.
    pub async fn run(&mut self, id: RunId) -> Result<Option<RunRow>, Error> {
        let sql = format!("SELECT {COLUMNS} FROM {{schema}}.braidway_run WHERE id = $1");
        Ok(decode(self.query(&sql).bind(id.0).fetch().await?))
    }

    /// Marks a running run as failed. The first reason stands.
    pub async fn fail_run(&mut self, id: RunId, reason: &str) -> Result<(), Error> {
        let sql = "UPDATE {schema}.braidway_run SET state = 'failed', error = $2
                   WHERE id = $1 AND state = 'running'";
        let query = self.query(sql).bind(id.0);
        query.bind(diagnostic::abridge(reason)).execute().await?;
        Ok(())
    }

    /// Moves a run's source. Returns `false` if it is not where `step` starts, or has another job or
    /// other terms.
    pub async fn move_source(&mut self, id: RunId, step: &SourceStep<'_>) -> Result<bool, Error> {
        let sql = "UPDATE {schema}.braidway_run SET position = $4, progress = $5, source_ended = $6
                   WHERE id = $1 AND source_job_id = $2 AND read = $3 AND NOT source_ended
                     AND fingerprint = $7 AND edges = $8";
        let query = self.query(sql).bind(id.0).bind(step.job.0);
        let query = query.bind(step.from as i64).bind(&*step.to.position);
        let query = query.bind(step.to.progress as i64).bind(step.to.ended);
        let query = query
            .bind(&*step.terms.fingerprint)
            .bind(to_json(&step.terms.edges));
        let moved = query.execute().await? == 1;
        if moved && step.terms.fingerprint == crate::INBOX {
            self.take(id, step.to.progress).await?;
        }
        Ok(moved)
    }

    /// Adds one commit's counts to a run, takes `consumed` items off those it holds, and finishes
    /// it if nothing is left.
    pub async fn record(&mut self, id: RunId, counts: Account, consumed: u64) -> Result<(), Error> {
        let sql = "
            UPDATE {schema}.braidway_run SET
                read = read + $2, added = added + $3, written = written + $4,
                rejected = rejected + $5, filtered = filtered + $6, held = held + $7,
                state = CASE WHEN source_ended AND held + $7 = 0 THEN 'finished' ELSE state END,
                finished_at = CASE WHEN source_ended AND held + $7 = 0 THEN {now} END
            WHERE id = $1";
        let Account {
            read,
            added,
            written,
            rejected,
            filtered,
            held,
        } = counts;
        let mut query = self.query(sql).bind(id.0);
        for count in [read, added, written, rejected, filtered] {
            query = query.bind(count as i64);
        }
        query.bind(held as i64 - consumed as i64).execute().await?;
        Ok(())
    }
}
