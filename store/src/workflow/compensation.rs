//! The jobs that undo a workflow's steps.
//!
//! Each is planned when its step begins, and owed once the workflow is cancelled or discarded. Only
//! a workflow's last row is ever started, and that row goes when the job that it started has ended.
//! So they run one at a time, in reverse, and each is inserted exactly once.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::Workflows;
use crate::id::id_list;
use crate::json::to_json;
use crate::{Error, JobId, JobStates, NewJob, Record, RecordKind, RecordOwner};

/// The key of the record that says that a job's steps are being undone, and lists them in order.
pub const COMPENSATED: &str = "braidway:compensated";

/// Where a step began, by how many records its job had then.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StepOrder {
    /// It begins now, after every step that has a compensation.
    Last(usize),
    /// It has run already, and began before the others that began with as many records.
    Among(usize),
}

/// A [`NewJob`] that is due as soon as it is inserted.
#[derive(Serialize, Deserialize)]
struct Plan {
    kind: String,
    queue: String,
    args: String,
    metadata: String,
    tags: Vec<String>,
    priority: u8,
    max_attempts: u16,
    unique_key: Option<Vec<u8>>,
    unique_states: u8,
}

impl From<NewJob> for Plan {
    fn from(job: NewJob) -> Self {
        Self {
            kind: job.kind,
            queue: job.queue,
            args: job.args,
            metadata: job.metadata,
            tags: job.tags,
            priority: job.priority,
            max_attempts: job.max_attempts,
            unique_key: job.unique_key,
            unique_states: job.unique_states.bits(),
        }
    }
}

impl From<Plan> for NewJob {
    fn from(plan: Plan) -> Self {
        Self {
            metadata: plan.metadata,
            tags: plan.tags,
            priority: plan.priority,
            max_attempts: plan.max_attempts,
            unique_key: plan.unique_key,
            unique_states: JobStates(plan.unique_states),
            ..Self::new(plan.kind, plan.queue, plan.args)
        }
    }
}

impl Workflows<'_, '_> {
    /// Plans the compensation of a locked job's step. One that is planned again keeps its position.
    pub async fn plan_compensation(
        mut self,
        job: JobId,
        step: &str,
        order: StepOrder,
        compensation: NewJob,
    ) -> Result<(), Error> {
        let schema = self.dialect().schema;
        // Its records may have been deleted, and the steps that then begin are still the latest.
        let last = format!(
            "coalesce((SELECT max(place) FROM {schema}.braidway_compensation
             WHERE job_id = $1 AND place > $4), $4)"
        );
        let (position, number) = match order {
            StepOrder::Among(records) => ("$4", 2 * records),
            StepOrder::Last(records) => (&*last, 2 * records + 1),
        };
        let sql = format!(
            "INSERT INTO {schema}.braidway_compensation (job_id, step, plan, place)
             VALUES ($1, $2, $3, {position})
             ON CONFLICT (job_id, step) DO UPDATE SET plan = excluded.plan"
        );
        let plan = to_json(&Plan::from(compensation));
        let plan = self.query(&sql).bind(job.0).bind(step).bind(plan);
        plan.bind(number as i64).execute().await.map(drop)
    }

    /// The steps of a job that have compensations.
    pub async fn compensated_steps(mut self, job: JobId) -> Result<Vec<String>, Error> {
        let schema = self.dialect().schema;
        let sql = format!("SELECT step FROM {schema}.braidway_compensation WHERE job_id = $1");
        let rows: Vec<(String,)> = self.query(&sql).bind(job.0).fetch().await?;
        Ok(rows.into_iter().map(|(step,)| step).collect())
    }

    /// Makes the compensations of these locked jobs owed, and says so in their histories.
    pub(crate) async fn owe_compensations(mut self, jobs: &[JobId]) -> Result<(), Error> {
        let dialect = self.dialect();
        let schema = &dialect.schema;
        let among_ids = dialect.among_ids("$1");
        let sql = format!(
            "UPDATE {schema}.braidway_compensation SET owed = TRUE
             WHERE job_id {among_ids} AND NOT owed RETURNING place, id, job_id, step"
        );
        let owe = self.query(&sql).bind(id_list(jobs));
        let mut owed: Vec<(i64, i64, i64, String)> = owe.fetch().await?;
        owed.sort_unstable();
        let mut steps = BTreeMap::<_, Vec<_>>::new();
        for (_, _, job, step) in owed.into_iter().rev() {
            steps.entry(JobId(job)).or_default().push(step);
        }
        for (job, steps) in steps {
            let record = Record {
                kind: RecordKind::Effect,
                version: 0,
                payload: json!({"value": steps}).to_string().as_bytes().into(),
                recorded_at: self.session.clock().await?,
            };
            self.session
                .workflows()
                .add_record(RecordOwner::Job(job), COMPENSATED, &record)
                .await?;
        }
        Ok(())
    }

    /// Starts the next compensation of each job whose previous one has ended, and returns its queue.
    pub(crate) async fn advance_compensations(
        mut self,
        jobs: &[JobId],
    ) -> Result<Vec<String>, Error> {
        let dialect = self.dialect();
        let schema = &dialect.schema;
        let among_ids = dialect.among_ids("$1");
        let skip_locked = dialect.skip_locked;
        // Those that have run, and those of a job that has completed or was deleted unfinished.
        let sql = format!(
            "DELETE FROM {schema}.braidway_compensation WHERE id IN (
             SELECT id FROM {schema}.braidway_compensation WHERE job_id {among_ids} AND CASE
                 WHEN owed THEN started_id IS NOT NULL AND (
                     SELECT finalized_at IS NULL FROM {schema}.river_job
                       WHERE id = started_id) IS NOT TRUE
                 ELSE (SELECT state <> 'completed' FROM {schema}.river_job
                   WHERE id = job_id) IS NOT TRUE
             END {skip_locked})"
        );
        self.query(&sql).bind(id_list(jobs)).execute().await?;
        // An unfinished descendant may yet do what a compensation is to undo, and a descendant's
        // own compensations undo later work. Only a younger job's count, so that no two wait for
        // each other.
        let sql = format!(
            "WITH RECURSIVE family (root, member) AS (
                 SELECT job_id, job_id FROM {schema}.braidway_compensation
                   WHERE job_id {among_ids} AND owed
                 UNION
                 SELECT root, child_id FROM family JOIN {schema}.braidway_child ON job_id = member)
             SELECT id, plan FROM {schema}.braidway_compensation AS own
             WHERE job_id {among_ids} AND owed AND started_id IS NULL
               AND NOT EXISTS (SELECT 1 FROM {schema}.braidway_compensation AS later
                               WHERE later.job_id = own.job_id
                                 AND (later.place, later.id) > (own.place, own.id))
               AND job_id NOT IN (
                   SELECT root FROM family WHERE member <> root AND (
                       (SELECT finalized_at IS NULL FROM {schema}.river_job WHERE id = member)
                       OR member > root AND (
                           SELECT id FROM {schema}.braidway_compensation
                             WHERE job_id = member LIMIT 1
                       ) IS NOT NULL))
             {skip_locked}"
        );
        let next: Vec<(i64, String)> = self.query(&sql).bind(id_list(jobs)).fetch().await?;
        let mut queues = Vec::new();
        for (id, plan) in next {
            // A damaged row stays for repair, and holds up only its own job's.
            let Ok(plan) = serde_json::from_str::<Plan>(&plan) else {
                continue;
            };
            let started = self
                .session
                .jobs()
                .insert_and_notify(&[plan.into()])
                .await?
                .swap_remove(0);
            let sql =
                format!("UPDATE {schema}.braidway_compensation SET started_id = $1 WHERE id = $2");
            self.query(&sql)
                .bind(started.id.0)
                .bind(id)
                .execute()
                .await?;
            queues.push(started.job.queue);
        }
        Ok(queues)
    }
}
