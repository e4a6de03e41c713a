//! The waiting jobs that no living process would claim.
//!
//! No index has both queue and kind. So this looks at the front of each queue, where unserved jobs
//! gather as the others are worked, and behind a long queue also at the first jobs of each kind.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use super::Inspection;
use crate::dialect::{Dialect, Vendor};
use crate::job::WAITING;
use crate::json::{from_stored_json, to_json};
use crate::limit::IS_THROTTLED;
use crate::{Error, Process};

/// The most jobs that are read of one queue in one state, of one kind, or of those that are
/// throttled.
const SAMPLE: usize = 10_000;

/// The most that one statement reads, unless that leaves fewer than 100 for each queue or kind.
const BUDGET: usize = 100_000;

/// Jobs of one kind that wait in a queue, where no living engine serves that kind.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Unserved {
    /// The queue.
    pub queue: String,
    /// The kind.
    pub kind: String,
    /// How many are available, retryable, scheduled or throttled; never 0.
    pub jobs: u64,
    /// Whether the queue was too long to read to its end, so that there may be more.
    pub capped: bool,
}

/// Counts by queue and kind.
type Tally = BTreeMap<(String, String), u64>;

fn sample(lists: usize) -> i64 {
    (BUDGET / lists.max(1)).clamp(100, SAMPLE) as i64
}

impl Inspection<'_, '_> {
    /// What no process with a current lease serves, sorted by queue and then by kind.
    pub async fn unserved(self) -> Result<Vec<Unserved>, Error> {
        self.session.inspection().unserved_without(|_| false).await
    }

    /// Like [`Self::unserved`], for a caller that knows of `dead` processes not yet recovered.
    pub async fn unserved_without(
        self,
        dead: impl Fn(&Process) -> bool,
    ) -> Result<Vec<Unserved>, Error> {
        let dialect = self.dialect();
        let schema = &dialect.schema;
        let mut session = self.session.on_indexes().await?;
        let served = dialect.served();
        let is_expired = dialect.lease_expired();
        let sql = format!(
            "SELECT engine_id, token, {served} FROM {schema}.braidway_process
             WHERE NOT ({is_expired})"
        );
        let servers: Vec<(String, i64, String, String)> = session.query(&sql).fetch().await?;
        let set = |json: String| from_stored_json::<HashSet<String>>(Some(&json));
        let living = servers
            .into_iter()
            .filter_map(|(engine_id, token, queues, kinds)| {
                (!dead(&Process { engine_id, token })).then(|| (set(queues), set(kinds)))
            });
        let living = Vec::from_iter(living);
        let is_served = |queue: &String, kind: &String| {
            let mut living = living.iter();
            living.any(|(queues, kinds)| queues.contains(queue) && kinds.contains(kind))
        };

        let (mut waiting, mut long) = session.inspection().fronts().await?;
        if !long.is_empty() {
            let mut kinds = session.jobs().distinct("kind", "TRUE").await?;
            kinds.retain(|kind| long.iter().any(|queue| !is_served(queue, kind)));
            for (key, jobs) in session.inspection().waiting_of(&kinds).await? {
                let most = waiting.entry(key).or_default();
                *most = jobs.max(*most);
            }
        }
        let throttled = session.inspection().throttled_by_kind().await?;
        if throttled.values().sum::<u64>() == SAMPLE as u64 {
            long.extend(throttled.keys().map(|(queue, _)| queue.clone()));
        }
        for (key, jobs) in throttled {
            *waiting.entry(key).or_default() += jobs;
        }

        waiting.retain(|(queue, kind), _| !is_served(queue, kind));
        let unserved = |((queue, kind), jobs)| Unserved {
            capped: long.contains(&queue),
            queue,
            kind,
            jobs,
        };
        Ok(waiting.into_iter().map(unserved).collect())
    }

    /// What waits at the front of each queue, and the queues that may have more behind it.
    async fn fronts(&mut self) -> Result<(Tally, BTreeSet<String>), Error> {
        let (mut waiting, mut long) = (Tally::new(), BTreeSet::new());
        for state in WAITING {
            let queues = self.session.jobs().queues_with(state).await?;
            let condition =
                format!("state = '{state}' AND queue = list.value ORDER BY priority, scheduled_at");
            let mut read = BTreeMap::<String, u64>::new();
            for ((queue, kind), jobs) in self.tally(&queues, &condition, "TRUE").await? {
                *read.entry(queue.clone()).or_default() += jobs;
                *waiting.entry((queue, kind)).or_default() += jobs;
            }
            read.retain(|_, jobs| *jobs == sample(queues.len()) as u64);
            long.extend(read.into_keys());
        }
        Ok((waiting, long))
    }

    async fn waiting_of(&mut self, kinds: &[String]) -> Result<Tally, Error> {
        let waits = "CAST(job.state AS text) IN ('available', 'retryable', 'scheduled')";
        // The order leaves only the index on `kind` to choose.
        let first = "kind >= list.value AND kind <= list.value ORDER BY kind";
        self.tally(kinds, first, waits).await
    }

    /// Counts those that meet `kept` among the `first` jobs for each of `names`.
    async fn tally(&mut self, names: &[String], first: &str, kept: &str) -> Result<Tally, Error> {
        if names.is_empty() {
            return Ok(Tally::new());
        }
        let dialect = self.dialect();
        let schema = &dialect.schema;
        let first = format!("FROM {schema}.river_job WHERE {first} LIMIT $2");
        let jobs = dialect.lateral_jobs(&first);
        let texts = dialect.texts("$1");
        let sql = format!(
            "SELECT job.queue, job.kind, count(*) FROM {texts} CROSS JOIN {jobs} {kept}
             GROUP BY 1, 2"
        );
        let query = self.query(&sql).bind(to_json(&names));
        Ok(tally(query.bind(sample(names.len())).fetch().await?))
    }

    async fn throttled_by_kind(&mut self) -> Result<Tally, Error> {
        let schema = self.dialect().schema;
        let sql = format!(
            "SELECT queue, kind, count(*) FROM (
                 SELECT job.queue, job.kind
                 FROM {schema}.braidway_held AS throttled CROSS JOIN {schema}.river_job AS job
                 WHERE {IS_THROTTLED} LIMIT {SAMPLE}) AS job
             GROUP BY 1, 2"
        );
        Ok(tally(self.query(&sql).fetch().await?))
    }
}

fn tally(rows: Vec<(String, String, i64)>) -> Tally {
    let entry = |(queue, kind, jobs): (_, _, i64)| ((queue, kind), jobs.unsigned_abs());
    rows.into_iter().map(entry).collect()
}

impl Dialect {
    /// The table `job` of the rows that `first`, a `SELECT` from its `FROM` on, gives for each row
    /// before it. A condition follows.
    fn lateral_jobs(&self, first: &str) -> String {
        match self.vendor {
            Vendor::Postgres => format!("LATERAL (SELECT queue, kind, state {first}) AS job WHERE"),
            Vendor::Sqlite => format!("river_job AS job WHERE job.id IN (SELECT id {first}) AND"),
        }
    }
}
