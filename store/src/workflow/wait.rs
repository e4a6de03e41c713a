//! What suspended jobs wait for.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use jiff::Timestamp;

use super::Workflows;
use crate::connection::read_time;
use crate::dialect::Dialect;
use crate::json::to_json;
use crate::{Error, JobId, MAX_DELAY};

/// A wait of a job that has begun and not ended.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Wait {
    /// The name of its step.
    pub step: String,
    /// What ends it.
    pub awaited: Awaited,
}

/// What ends a [`Wait`]. Times are by the database's clock.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Awaited {
    /// The end of a sleep.
    Time(Timestamp),
    /// A signal, or its timeout.
    Signal {
        /// The signal's name.
        name: String,
        /// When the wait times out.
        deadline: Timestamp,
    },
    /// The end of the last child.
    Children {
        /// How many the step started.
        started: u64,
        /// How many of them are not in a final state.
        unfinished: u64,
    },
}

/// A wait as an attempt comes to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NewWait<'a> {
    /// The name of its step.
    pub step: &'a str,
    /// `sleep`, `signal`, `race` or `children`.
    pub kind: &'static str,
    /// The name of the signal that ends it.
    pub signal: Option<&'a str>,
    /// How long it lasts at most, from when it is first reached.
    pub limit: Duration,
}

/// How a wait stands when an attempt comes to it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WaitStatus {
    /// Whether no attempt had come to it before.
    pub is_new: bool,
    /// The kind that it began as.
    pub kind: String,
    /// Whether its time is up.
    pub expired: bool,
}

/// How near a wait is to its end.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WaitProgress {
    /// The kind that it began as.
    pub kind: String,
    /// How long it has until its time is up.
    pub left: Duration,
    /// Whether its signal has been sent.
    pub signalled: bool,
}

impl Workflows<'_, '_> {
    /// Begins a wait of a locked job, or finds it begun. Either way it becomes one of those that
    /// wake the job, if the current attempt is suspended.
    pub async fn reach_wait(mut self, job: JobId, wait: NewWait<'_>) -> Result<WaitStatus, Error> {
        let dialect = self.dialect();
        let Dialect { schema, now, .. } = &dialect;
        let attempt = format!("(SELECT attempted_at FROM {schema}.river_job WHERE id = $2)");
        let seconds = wait.limit.min(MAX_DELAY).as_secs_f64();
        let then = dialect.now_plus("$1");
        let begin = format!(
            "INSERT INTO {schema}.braidway_wait (deadline, job_id, step, kind, signal, attempted_at)
             VALUES ({then}, $2, $3, $4, $5, {attempt}) ON CONFLICT DO NOTHING"
        );
        let begin = self.query(&begin).bind(seconds).bind(job.0);
        let begin = begin
            .bind(wait.step)
            .bind(wait.kind)
            .bind(wait.signal.map(str::to_owned));
        let is_new = begin.execute().await? == 1;
        let renew = format!(
            "UPDATE {schema}.braidway_wait SET signal = $1, attempted_at = {attempt}
             WHERE job_id = $2 AND step = $3 RETURNING kind, deadline <= {now}"
        );
        let renew = self
            .query(&renew)
            .bind(wait.signal.map(str::to_owned))
            .bind(job.0);
        let (kind, expired) = renew.bind(wait.step).fetch().await?.swap_remove(0);
        Ok(WaitStatus {
            is_new,
            kind,
            expired,
        })
    }

    /// [Reaches](Self::reach_wait) any number of waits at the cost of one, and gives the progress
    /// of each by its step. One whose step has a record is not begun, and has none.
    pub async fn reach_waits(
        mut self,
        job: JobId,
        waits: &[NewWait<'_>],
    ) -> Result<HashMap<String, WaitProgress>, Error> {
        let rows = BTreeMap::from_iter(waits.iter().map(|wait| {
            let seconds = wait.limit.min(MAX_DELAY).as_secs_f64();
            (wait.step, (wait.step, wait.kind, wait.signal, seconds))
        }));
        let (steps, rows): (Vec<_>, Vec<_>) = rows.into_iter().unzip();
        let dialect = self.dialect();
        let schema = &dialect.schema;
        let ends_at = dialect.plus(dialect.now, "seconds");
        let given = dialect.json_rows("$1");
        let sql = format!(
            "INSERT INTO {schema}.braidway_wait
                 (job_id, step, kind, signal, deadline, attempted_at)
             SELECT $2, step, kind, signal, {ends_at},
                    (SELECT attempted_at FROM {schema}.river_job WHERE id = $2)
             FROM (SELECT value ->> 0 AS step, value ->> 1 AS kind, value ->> 2 AS signal,
                          CAST(value ->> 3 AS double precision) AS seconds FROM {given}) AS list
             WHERE (SELECT id FROM {schema}.braidway_record
               WHERE job_id = $2 AND key = list.step) IS NULL
             ON CONFLICT (job_id, step)
             DO UPDATE SET signal = excluded.signal, attempted_at = excluded.attempted_at"
        );
        let reach = self.query(&sql).bind(to_json(&rows)).bind(job.0);
        reach.execute().await?;
        let rfc3339 = dialect.rfc3339("moment");
        let texts = dialect.texts("$1");
        let sql = format!(
            "SELECT step, kind, {rfc3339}, EXISTS (
                 SELECT 1 FROM {schema}.braidway_signal WHERE job_id = $2 AND name = wait.signal)
             FROM (SELECT *, deadline AS moment FROM {schema}.braidway_wait) AS wait
             WHERE job_id = $2 AND step IN (SELECT value FROM {texts})"
        );
        let read = self.query(&sql).bind(to_json(&steps)).bind(job.0);
        let rows: Vec<(String, String, String, bool)> = read.fetch().await?;
        let now = self.session.clock().await?;
        let progress = |(step, kind, deadline, signalled): (_, _, String, _)| {
            let left = read_time(&deadline)?.duration_since(now);
            let left = left.try_into().unwrap_or_default();
            Ok((
                step,
                WaitProgress {
                    kind,
                    left,
                    signalled,
                },
            ))
        };
        rows.into_iter().map(progress).collect()
    }

    /// Forgets waits, whose outcomes the caller records in the same transaction.
    pub async fn end_waits(mut self, job: JobId, steps: &[&str]) -> Result<(), Error> {
        let dialect = self.dialect();
        let schema = &dialect.schema;
        let texts = dialect.texts("$1");
        for table in ["braidway_wait", "braidway_child"] {
            let sql = format!(
                "DELETE FROM {schema}.{table}
                 WHERE job_id = $2 AND step IN (SELECT value FROM {texts})"
            );
            let end = self.query(&sql).bind(to_json(&steps)).bind(job.0);
            end.execute().await?;
        }
        Ok(())
    }

    /// Forgets a locked job's records, waits and compensations, and leaves it a wait that is over,
    /// so that it runs again as soon as it is suspended. Its unreceived signals stay.
    pub async fn start_afresh(mut self, job: JobId) -> Result<(), Error> {
        let schema = self.dialect().schema;
        for table in ["record", "wait", "child", "compensation"] {
            let sql = format!("DELETE FROM {schema}.braidway_{table} WHERE job_id = $1");
            self.query(&sql).bind(job.0).execute().await?;
        }
        let over = NewWait {
            step: "braidway:continued",
            kind: "sleep",
            signal: None,
            limit: Duration::ZERO,
        };
        self.session
            .workflows()
            .reach_wait(job, over)
            .await
            .map(drop)
    }

    /// Forgets the waits that a locked job's earlier attempts left. Those that its current attempt
    /// has come to stay, since nothing else would end its suspension.
    pub async fn delete_earlier_waits(mut self, job: JobId) -> Result<(), Error> {
        let schema = self.dialect().schema;
        let waits = format!(
            "DELETE FROM {schema}.braidway_wait WHERE job_id = $1
               AND attempted_at <> (SELECT attempted_at FROM {schema}.river_job WHERE id = $1)"
        );
        let children = format!(
            "DELETE FROM {schema}.braidway_child WHERE job_id = $1
               AND step NOT IN (SELECT step FROM {schema}.braidway_wait WHERE job_id = $1)"
        );
        for sql in [waits, children] {
            self.query(&sql).bind(job.0).execute().await?;
        }
        Ok(())
    }

    /// The waits that an unfinished job's latest attempt came to and could not end, by step name.
    pub async fn waits(mut self, job: JobId) -> Result<Vec<Wait>, Error> {
        let dialect = self.dialect();
        let schema = &dialect.schema;
        let rfc3339 = dialect.rfc3339("moment");
        let sql = format!(
            "SELECT step, kind, signal, {rfc3339},
                 (SELECT count(*) FROM {schema}.braidway_child AS child
                  WHERE job_id = $1 AND child.step = wait.step),
                 (SELECT count(*) FROM {schema}.braidway_child AS child
                  WHERE job_id = $1 AND child.step = wait.step
                    AND (SELECT finalized_at IS NULL FROM {schema}.river_job WHERE id = child_id))
             FROM (SELECT *, deadline AS moment FROM {schema}.braidway_wait) AS wait
             WHERE job_id = $1 AND attempted_at = (
                 SELECT attempted_at FROM {schema}.river_job
                   WHERE id = $1 AND finalized_at IS NULL)
             ORDER BY step"
        );
        type Row = (String, String, Option<String>, String, i64, i64);
        let wait = |(step, kind, signal, deadline, started, unfinished): Row| {
            let deadline = read_time(&deadline)?;
            let awaited = match (&*kind, signal) {
                ("children", _) => Awaited::Children {
                    started: started.unsigned_abs(),
                    unfinished: unfinished.unsigned_abs(),
                },
                (_, Some(name)) => Awaited::Signal { name, deadline },
                (_, None) => Awaited::Time(deadline),
            };
            Ok(Wait { step, awaited })
        };
        let rows = self.query(&sql).bind(job.0).fetch().await?;
        rows.into_iter().map(wait).collect()
    }

    /// Moves the deadline of every wait earlier.
    pub(crate) async fn bring_waits_forward(mut self, seconds: f64) -> Result<(), Error> {
        let dialect = self.dialect();
        let schema = &dialect.schema;
        let earlier = dialect.plus("deadline", "$1");
        let sql = format!(
            "UPDATE {schema}.braidway_wait SET deadline = {earlier}
             WHERE kind <> 'children'"
        );
        self.query(&sql).bind(-seconds).execute().await?;
        Ok(())
    }
}
