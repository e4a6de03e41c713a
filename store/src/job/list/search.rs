//! Listing jobs when one index has their order and another has their conditions.
//!
//! Walking in order is quick if matches are common, and gathering the matches is quick if they are
//! rare. No planner knows which holds, so both are tried with a reach that grows. The cost is then
//! in proportion to the lesser of the number of matches and the distance to the page's end.

use super::arguments::{Argument, Arguments};
use crate::dialect::Vendor;
use crate::job::Jobs;
use crate::job::read::fetch_jobs;
use crate::{Error, JobRow, JobState, Selection};

/// How many jobs the first walk may pass, besides those of its page.
const FIRST_REACH: i64 = 2000;

/// How much further each walk may go than the last.
const GROWTH: i64 = 4;
const BY_KIND: &str = "river_job_kind";
const BY_STATE: &str = "river_job_prioritized_fetching_index";

impl Selection {
    /// For each index that can find its jobs, the conditions that the index answers.
    fn indexed(&self) -> Vec<(&'static str, Self)> {
        let by_state = (self.states.is_some() || self.queues.is_some()).then(|| Self {
            states: self.states.clone().or(Some(JobState::ALL.into())),
            queues: self.queues.clone(),
            ..Self::default()
        });
        let by_kind = self.kinds.is_some().then(|| Self {
            kinds: self.kinds.clone(),
            ..Self::default()
        });
        let both = [(BY_STATE, by_state), (BY_KIND, by_kind)].into_iter();
        Vec::from_iter(both.filter_map(|(index, part)| Some((index, part?))))
    }
}

impl Jobs<'_, '_> {
    /// The first `limit` jobs of a selection, unless it is one that is best left to the planner.
    pub(super) async fn search(
        &mut self,
        selection: &Selection,
        limit: u32,
    ) -> Result<Option<Vec<JobRow>>, Error> {
        let indexed = selection.indexed();
        let dialect = self.dialect();
        let has_better_index = selection.ids.is_some()
            || dialect.vendor == Vendor::Postgres && !selection.metadata.is_empty();
        let path = selection.path();
        let Some(path) = path.filter(|_| !indexed.is_empty() && !has_better_index) else {
            return Ok(None);
        };
        let mut session = self.session.on_indexes().await?;
        let mut reach = FIRST_REACH + i64::from(limit);
        loop {
            let mut arguments = Arguments::default();
            let walk = format!(
                "WHERE {} {} LIMIT {}",
                path.condition(&dialect, &mut arguments),
                path.order_by(&dialect),
                arguments.add(Argument::Integer(reach)),
            );
            let jobs = session
                .jobs()
                .first_among(&walk, selection, limit, arguments)
                .await?;
            if jobs.len() == limit as usize {
                return Ok(Some(jobs));
            }
            reach = reach.saturating_mul(GROWTH);
            for (index, part) in &indexed {
                let gather = |most, arguments: &mut Arguments| {
                    format!(
                        "{} WHERE {} LIMIT {}",
                        dialect.indexed_by(index),
                        part.condition(&dialect, arguments),
                        arguments.add(Argument::Integer(most)),
                    )
                };
                let mut arguments = Arguments::default();
                let matches = gather(reach, &mut arguments);
                if session.jobs().count_among(&matches, arguments).await? < reach {
                    let mut arguments = Arguments::default();
                    let matches = gather(i64::MAX, &mut arguments);
                    let jobs = session
                        .jobs()
                        .first_among(&matches, selection, limit, arguments)
                        .await?;
                    return Ok(Some(jobs));
                }
            }
        }
    }

    /// `among` ends with a `LIMIT`, which keeps the planner from moving conditions into it.
    async fn first_among(
        &mut self,
        among: &str,
        selection: &Selection,
        limit: u32,
        mut arguments: Arguments,
    ) -> Result<Vec<JobRow>, Error> {
        let dialect = self.dialect();
        let schema = &dialect.schema;

        let sql = format!(
            "SELECT {} FROM {schema}.river_job AS job WHERE job.id IN (
                 SELECT job.id FROM (SELECT * FROM {schema}.river_job AS job {among}) AS job
                 WHERE {} {} LIMIT {})",
            selection.columns(&dialect),
            selection.condition(&dialect, &mut arguments),
            selection.order_by(&dialect),
            arguments.add(Argument::Integer(limit.into())),
        );
        let mut jobs = fetch_jobs(arguments.bind(self.query(&sql))).await?;
        selection.sort(&mut jobs);
        Ok(selection.finish(jobs))
    }

    async fn count_among(&mut self, among: &str, arguments: Arguments) -> Result<i64, Error> {
        let schema = self.dialect().schema;
        let sql = format!(
            "SELECT count(*) FROM (SELECT 1 FROM {schema}.river_job AS job {among}) AS job"
        );
        let counts: Vec<(i64,)> = arguments.bind(self.query(&sql)).fetch().await?;
        Ok(counts[0].0)
    }
}
