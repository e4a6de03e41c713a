//! Listing jobs when one index has their order and another has their conditions.
//!
//! Walking in order is quick if matches are common, and gathering the matches is quick if they are
//! rare. No planner knows which holds, so both are tried with a reach that grows. The cost is then
//! in proportion to the lesser of the number of matches and the distance to the page's end.

use super::{Argument, Arguments, Selection};
use crate::{Error, JobRow, JobState, Session};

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

impl Session<'_> {
    /// The first `limit` jobs of a selection, unless it is one that is best left to the planner.
    pub(super) async fn search(
        &mut self,
        selection: &Selection,
        limit: u32,
    ) -> Result<Option<Vec<JobRow>>, Error> {
        let indexed = selection.indexed();
        let has_better_index =
            selection.ids.is_some() || self.is_postgres() && !selection.metadata.is_empty();
        let path = selection.path();
        let Some(path) = path.filter(|_| !indexed.is_empty() && !has_better_index) else {
            return Ok(None);
        };
        let (dialect, mut session) = (self.dialect(), self.on_indexes().await?);
        let mut reach = FIRST_REACH + i64::from(limit);
        loop {
            let mut arguments = Arguments::default();
            let walk = format!(
                "WHERE {} {} LIMIT {}",
                path.condition(dialect, &mut arguments),
                path.order_by(dialect),
                arguments.add(Argument::Integer(reach)),
            );
            let jobs = session.first_among(&walk, selection, limit, arguments);
            let jobs = jobs.await?;
            if jobs.len() == limit as usize {
                return Ok(Some(jobs));
            }
            reach = reach.saturating_mul(GROWTH);
            for (index, part) in &indexed {
                let gather = |most, arguments: &mut Arguments| {
                    format!(
                        "{} WHERE {} LIMIT {}",
                        dialect.indexed_by.replace("{}", index),
                        part.condition(dialect, arguments),
                        arguments.add(Argument::Integer(most)),
                    )
                };
                let mut arguments = Arguments::default();
                let matches = gather(reach, &mut arguments);
                if session.count_among(&matches, arguments).await? < reach {
                    let mut arguments = Arguments::default();
                    let matches = gather(i64::MAX, &mut arguments);
                    let jobs = session.first_among(&matches, selection, limit, arguments);
                    return jobs.await.map(Some);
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
        let sql = format!(
            "SELECT {} FROM {{schema}}.river_job AS job WHERE job.id IN (
                 SELECT job.id FROM (SELECT * FROM {{schema}}.river_job AS job {among}) AS job
                 WHERE {} {} LIMIT {})",
            selection.columns(dialect),
            selection.condition(dialect, &mut arguments),
            selection.order_by(dialect),
            arguments.add(Argument::Integer(limit.into())),
        );
        let mut jobs = self.job_rows(&sql, arguments).await?;
        selection.sort(&mut jobs);
        Ok(selection.finish(jobs))
    }

    async fn count_among(&mut self, among: &str, arguments: Arguments) -> Result<i64, Error> {
        let sql = format!(
            "SELECT count(*) FROM (SELECT 1 FROM {{schema}}.river_job AS job {among}) AS job"
        );
        let counts: Vec<(i64,)> = self.rows(&sql, arguments).await?;
        Ok(counts[0].0)
    }
}
