//! The waiting jobs that no living process would claim.

use std::collections::{BTreeMap, HashSet};

use super::Selection;
use crate::job::from_stored_json;
use crate::limit::IS_HELD;
use crate::{Error, JobState, Process, Session};

/// Jobs of one kind that wait in a queue, where no living engine serves that kind.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Unserved {
    /// The queue.
    pub queue: String,
    /// The kind.
    pub kind: String,
    /// How many are available, retryable, scheduled or held by a limit; never 0.
    pub jobs: u64,
}

impl Session<'_> {
    /// What no process with a current lease serves, sorted by queue and then by kind.
    pub async fn unserved(&mut self) -> Result<Vec<Unserved>, Error> {
        self.unserved_without(|_| false).await
    }

    /// Like [`Self::unserved`], for a caller that knows of `dead` processes not yet recovered.
    pub async fn unserved_without(
        &mut self,
        dead: impl Fn(&Process) -> bool,
    ) -> Result<Vec<Unserved>, Error> {
        let waiting = Selection {
            states: Some(vec![
                JobState::Available,
                JobState::Retryable,
                JobState::Scheduled,
            ]),
            ..Selection::default()
        };
        let counts = self.count_by("job.kind", &waiting).await?.into_iter();
        let mut waiting = BTreeMap::from_iter(counts.map(|(queue, kind, n)| ((queue, kind), n)));
        let sql = format!(
            "SELECT job.queue, job.kind, count(*)
             FROM {{schema}}.braidway_held AS held CROSS JOIN {{schema}}.river_job AS job
             WHERE {IS_HELD} GROUP BY job.queue, job.kind"
        );
        for (queue, kind, jobs) in self.query(&sql).fetch::<(_, _, i64)>().await? {
            *waiting.entry((queue, kind)).or_default() += jobs.unsigned_abs();
        }

        let sql = self.dialect().servers;
        let servers: Vec<(String, i64, String, String)> = self.query(sql).fetch().await?;
        let set = |json: String| from_stored_json::<HashSet<String>>(Some(&json));
        let living = servers
            .into_iter()
            .filter_map(|(engine_id, token, queues, kinds)| {
                (!dead(&Process { engine_id, token })).then(|| (set(queues), set(kinds)))
            });
        let living = Vec::from_iter(living);

        let unserved = waiting.into_iter().filter_map(|((queue, kind), jobs)| {
            let served = living
                .iter()
                .any(|(queues, kinds)| queues.contains(&queue) && kinds.contains(&kind));
            (!served).then_some(Unserved { queue, kind, jobs })
        });
        Ok(unserved.collect())
    }
}
