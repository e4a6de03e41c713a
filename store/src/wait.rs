//! What suspended jobs wait for, and waking them.
//!
//! A suspended job is scheduled for the earliest time at which one of its waits can end. One
//! statement, in [`Session::rouse`], works that time out. Whoever may have changed it (the
//! suspension itself, a signal, the end of a child) locks the job's row first and runs that
//! statement afterwards. On PostgreSQL it then has a snapshot taken under the lock, so whichever of
//! two comes second sees what the first did.
//!
//! Waking a job too early is harmless: it replays its steps, and is suspended again.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use jiff::Timestamp;

use crate::maintenance::read_time;
use crate::queue::to_json;
use crate::{Error, JobId, MAX_DELAY, Notification, SCHEDULE_AHEAD, Session};

/// The most parents that one look wakes. The next look takes the rest.
pub(crate) const BATCH: i64 = 10_000;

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
pub struct Standing {
    /// Whether no attempt had come to it before.
    pub is_new: bool,
    /// The kind that it began as.
    pub kind: String,
    /// Whether its time is up.
    pub expired: bool,
}

/// How near a wait is to its end.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Prospect {
    /// The kind that it began as.
    pub kind: String,
    /// How long it has until its time is up.
    pub left: Duration,
    /// Whether its signal has been sent.
    pub signalled: bool,
}

const REACH_MANY: &str = "
    INSERT INTO {schema}.braidway_wait (job_id, step, kind, signal, deadline, attempted_at)
    SELECT $2, step, kind, signal, {now + seconds},
           (SELECT attempted_at FROM {schema}.river_job WHERE id = $2)
    FROM (SELECT value ->> 0 AS step, value ->> 1 AS kind, value ->> 2 AS signal,
                 CAST(value ->> 3 AS double precision) AS seconds FROM {values $1}) AS list
    WHERE (SELECT id FROM {schema}.braidway_record WHERE job_id = $2 AND key = list.step) IS NULL
    ON CONFLICT (job_id, step)
    DO UPDATE SET signal = excluded.signal, attempted_at = excluded.attempted_at";

const PROSPECTS: &str = "
    SELECT step, kind, {rfc3339}, EXISTS (
        SELECT 1 FROM {schema}.braidway_signal WHERE job_id = $2 AND name = wait.signal)
    FROM (SELECT *, deadline AS moment FROM {schema}.braidway_wait) AS wait
    WHERE job_id = $2 AND step IN (SELECT value FROM {texts $1})";

const ROUSE: &str = "
    UPDATE {schema}.river_job AS job SET
        scheduled_at = due.moment,
        state = CASE WHEN due.moment <= {now + $1} THEN 'available' ELSE job.state END
    FROM (
        SELECT job_id, attempted_at, min(CASE
            WHEN kind = 'children' AND unfinished IS NULL OR EXISTS (
                SELECT 1 FROM {schema}.braidway_signal AS sent
                WHERE sent.job_id = wait.job_id AND sent.name = wait.signal)
            THEN {now} ELSE deadline END) AS moment
        FROM {schema}.braidway_wait AS wait WHERE job_id {among $2}
        GROUP BY job_id, attempted_at
    ) AS due
    WHERE job.id {among $2} AND job.id = due.job_id AND job.attempted_at = due.attempted_at
      AND (job.state IN ('scheduled', 'available') AND job.scheduled_at > due.moment) IS TRUE
    RETURNING queue";

/// Each child is passed once, however many looks it takes, so a fan-in costs linear time.
const PASS_FINISHED: &str = "
    UPDATE {schema}.braidway_wait AS wait SET unfinished = (
        SELECT place FROM {schema}.braidway_child AS child
        WHERE child.job_id = wait.job_id AND child.step = wait.step AND place >= wait.unfinished
          AND (SELECT finalized_at IS NULL FROM {schema}.river_job WHERE id = child_id)
        ORDER BY place LIMIT 1)
    WHERE job_id {among $1} AND unfinished IS NOT NULL";

/// The suspended parents whose first unfinished child has since finished or gone.
const STIRRED: &str = "
    SELECT id FROM {schema}.river_job AS job
    WHERE (state IN ('scheduled', 'available') AND scheduled_at > {now}) IS TRUE AND id IN (
        SELECT job_id FROM {schema}.braidway_wait AS wait
        WHERE unfinished IS NOT NULL AND (
            SELECT (SELECT finalized_at IS NULL FROM {schema}.river_job WHERE id = child_id)
            FROM {schema}.braidway_child AS child
            WHERE child.job_id = wait.job_id AND child.step = wait.step AND place = wait.unfinished
        ) IS NOT TRUE)
    LIMIT $1 {skip locked}";

impl Session<'_> {
    /// Begins a wait of a locked job, or finds it begun. Either way it becomes one of those that
    /// wake the job, if the current attempt is suspended.
    pub async fn reach_wait(&mut self, job: JobId, wait: NewWait<'_>) -> Result<Standing, Error> {
        const ATTEMPT: &str = "(SELECT attempted_at FROM {schema}.river_job WHERE id = $2)";
        let seconds = wait.limit.min(MAX_DELAY).as_secs_f64();
        let begin = format!(
            "INSERT INTO {{schema}}.braidway_wait (deadline, job_id, step, kind, signal, attempted_at)
             VALUES ({{now + $1}}, $2, $3, $4, $5, {ATTEMPT}) ON CONFLICT DO NOTHING"
        );
        let begin = self.phrased(&begin).bind(seconds).bind(job.0);
        let begin = begin
            .bind(wait.step)
            .bind(wait.kind)
            .bind(wait.signal.map(str::to_owned));
        let is_new = begin.execute().await? == 1;
        let renew = format!(
            "UPDATE {{schema}}.braidway_wait SET signal = $1, attempted_at = {ATTEMPT}
             WHERE job_id = $2 AND step = $3 RETURNING kind, deadline <= {{now}}"
        );
        let renew = self
            .query(&renew)
            .bind(wait.signal.map(str::to_owned))
            .bind(job.0);
        let (kind, expired) = renew.bind(wait.step).fetch().await?.swap_remove(0);
        Ok(Standing {
            is_new,
            kind,
            expired,
        })
    }

    /// [Reaches](Self::reach_wait) any number of waits at the cost of one, and gives the prospect of
    /// each by its step. One whose step has a record is not begun, and has none.
    pub async fn reach_waits(
        &mut self,
        job: JobId,
        waits: &[NewWait<'_>],
    ) -> Result<HashMap<String, Prospect>, Error> {
        let rows = BTreeMap::from_iter(waits.iter().map(|wait| {
            let seconds = wait.limit.min(MAX_DELAY).as_secs_f64();
            (wait.step, (wait.step, wait.kind, wait.signal, seconds))
        }));
        let (steps, rows): (Vec<_>, Vec<_>) = rows.into_iter().unzip();
        let reach = self.phrased(REACH_MANY).bind(to_json(&rows)).bind(job.0);
        reach.execute().await?;
        let read = self.phrased(PROSPECTS).bind(to_json(&steps)).bind(job.0);
        let rows: Vec<(String, String, String, bool)> = read.fetch().await?;
        let now = self.clock().await?;
        let prospect = |(step, kind, deadline, signalled): (_, _, String, _)| {
            let left = read_time(&deadline)?.duration_since(now);
            let left = left.try_into().unwrap_or_default();
            Ok((
                step,
                Prospect {
                    kind,
                    left,
                    signalled,
                },
            ))
        };
        rows.into_iter().map(prospect).collect()
    }

    /// Forgets waits, whose outcomes the caller records in the same transaction.
    pub async fn end_waits(&mut self, job: JobId, steps: &[&str]) -> Result<(), Error> {
        for table in ["braidway_wait", "braidway_child"] {
            let sql = format!(
                "DELETE FROM {{schema}}.{table}
                 WHERE job_id = $2 AND step IN (SELECT value FROM {{texts $1}})"
            );
            let end = self.phrased(&sql).bind(to_json(&steps)).bind(job.0);
            end.execute().await?;
        }
        Ok(())
    }

    /// Forgets a locked job's records, waits and compensations, and leaves it a wait that is over,
    /// so that it runs again as soon as it is suspended. Its unreceived signals stay.
    pub async fn start_afresh(&mut self, job: JobId) -> Result<(), Error> {
        for table in ["record", "wait", "child", "compensation"] {
            let sql = format!("DELETE FROM {{schema}}.braidway_{table} WHERE job_id = $1");
            self.query(&sql).bind(job.0).execute().await?;
        }
        let over = NewWait {
            step: "braidway:continued",
            kind: "sleep",
            signal: None,
            limit: Duration::ZERO,
        };
        self.reach_wait(job, over).await.map(drop)
    }

    /// Forgets the waits that a locked job's earlier attempts left. Those that its current attempt
    /// has come to stay, since nothing else would end its suspension.
    pub async fn delete_earlier_waits(&mut self, job: JobId) -> Result<(), Error> {
        let waits = "DELETE FROM {schema}.braidway_wait WHERE job_id = $1
                     AND attempted_at <> (SELECT attempted_at FROM {schema}.river_job WHERE id = $1)";
        let children = "DELETE FROM {schema}.braidway_child WHERE job_id = $1
                        AND step NOT IN (SELECT step FROM {schema}.braidway_wait WHERE job_id = $1)";
        for sql in [waits, children] {
            self.query(sql).bind(job.0).execute().await?;
        }
        Ok(())
    }

    /// The waits that an unfinished job's latest attempt came to and could not end, by step name.
    pub async fn waits(&mut self, job: JobId) -> Result<Vec<Wait>, Error> {
        let sql = "
            SELECT step, kind, signal, {rfc3339},
                (SELECT count(*) FROM {schema}.braidway_child AS child
                 WHERE job_id = $1 AND child.step = wait.step),
                (SELECT count(*) FROM {schema}.braidway_child AS child
                 WHERE job_id = $1 AND child.step = wait.step
                   AND (SELECT finalized_at IS NULL FROM {schema}.river_job WHERE id = child_id))
            FROM (SELECT *, deadline AS moment FROM {schema}.braidway_wait) AS wait
            WHERE job_id = $1 AND attempted_at = (
                SELECT attempted_at FROM {schema}.river_job WHERE id = $1 AND finalized_at IS NULL)
            ORDER BY step";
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
        let rows = self.phrased(sql).bind(job.0).fetch().await?;
        rows.into_iter().map(wait).collect()
    }

    /// Brings each of these jobs that is suspended forward to when one of its waits can end.
    /// Returns the queues of those that moved, which it has notified.
    ///
    /// An earlier statement of the open transaction must have locked the jobs.
    pub async fn rouse(&mut self, jobs: &[JobId]) -> Result<Vec<String>, Error> {
        if jobs.is_empty() {
            return Ok(Vec::new());
        }
        let pass = self.phrased(PASS_FINISHED).bind(list(jobs));
        pass.execute().await?;
        let rouse = self.phrased(ROUSE).bind(SCHEDULE_AHEAD.as_secs_f64());
        let moved: Vec<(String,)> = rouse.bind(list(jobs)).fetch().await?;
        let queues = BTreeSet::from_iter(moved.into_iter().map(|(queue,)| queue));
        let announce = |queue: &String| Notification::Insert {
            queue: queue.clone(),
        };
        self.notify(&Vec::from_iter(queues.iter().map(announce)))
            .await?;
        Ok(Vec::from_iter(queues))
    }

    /// [Rouses](Self::rouse) parents of which a child has just ended, and winds up
    /// those that have ended themselves. It is only a hint, and fails rather than wait long for a
    /// locked one.
    pub async fn rouse_parents(&mut self, parents: &[JobId]) -> Result<Vec<String>, Error> {
        let mut tx = self.begin_impatiently().await?;
        let lock = "SELECT id FROM {schema}.river_job WHERE id {among $1} ORDER BY id {lock}";
        tx.phrased(lock).bind(list(parents)).execute().await?;
        let mut queues = tx.rouse(parents).await?;
        queues.extend(tx.wind_up(parents).await?);
        tx.commit().await.map(|()| queues)
    }

    /// Looks for parents whose children have ended in any way at all, and [rouses](Self::rouse)
    /// those that are not locked. It winds up what nobody else has, too, among the 10,000 workflows
    /// that follow `after`. Returns the queues, and the `after` of the next look.
    pub async fn rouse_stirred(
        &mut self,
        after: Option<JobId>,
    ) -> Result<(Vec<String>, Option<JobId>), Error> {
        let mut tx = self.begin().await?;
        let parents: Vec<(i64,)> = tx.phrased(STIRRED).bind(BATCH).fetch().await?;
        let parents = Vec::from_iter(parents.into_iter().map(|(id,)| JobId(id)));
        let mut queues = tx.rouse(&parents).await?;
        let (unsettled, last) = tx.sweep(after).await?;
        tx.commit().await?;
        if !unsettled.is_empty() {
            let mut tx = self.begin().await?;
            queues.extend(tx.wind_up(&unsettled).await?);
            tx.commit().await?;
        }
        Ok((queues, last))
    }

    /// Moves the deadline of every wait earlier.
    pub(crate) async fn bring_waits_forward(&mut self, seconds: f64) -> Result<(), Error> {
        let sql = "UPDATE {schema}.braidway_wait SET deadline = {deadline + $1}
                   WHERE kind <> 'children'";
        self.phrased(sql).bind(-seconds).execute().await?;
        Ok(())
    }
}

/// What `{among $n}` reads.
pub(crate) fn list(jobs: &[JobId]) -> String {
    to_json(&Vec::from_iter(jobs.iter().map(|job| job.0)))
}
