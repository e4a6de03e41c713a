//! `braidway jobs delete`.
//!
//! It notes the id and state of each job that it shows, and deletes by those. So a job that is
//! inserted or retried while the operator thinks is safe.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use braidway::job::Filter;
use braidway::{Engine, Error, JobId, JobState};
use serde_json::json;

use super::arguments;
use super::list::Conditions;
use crate::confirm::Confirm;
use crate::escape;
use crate::failure::Failure;
use crate::human;
use crate::output::{self, Output, Table};

/// The jobs that one statement reads or deletes.
const PAGE: u32 = 500;

/// The lines of the summary. The jobs beyond them are counted together.
const GROUPS: usize = 30;

#[derive(clap::Args)]
pub(crate) struct Delete {
    /// The jobs
    #[arg(value_name = "ID", value_parser = arguments::id, conflicts_with_all = ["Conditions", "all"])]
    ids: Vec<JobId>,
    #[command(flatten)]
    conditions: Conditions,
    /// Every job that is not running
    #[arg(long, conflicts_with = "Conditions")]
    all: bool,
    #[command(flatten)]
    confirm: Confirm,
}

/// The jobs that are to be deleted.
#[derive(Default)]
struct Chosen {
    ids: HashMap<JobState, Vec<JobId>>,
    /// How many there are of each queue, kind and state.
    groups: BTreeMap<(String, String, &'static str), u64>,
    running: Vec<JobId>,
}

impl Delete {
    pub(super) async fn run(self, engine: &Engine, output: Output) -> Result<(), Failure> {
        let filter = match &self.ids[..] {
            [] => self.conditions.filter(),
            ids => Filter::new().ids(ids.iter().copied()),
        };
        if filter == Filter::new() && !self.all {
            return Err(Failure::new(
                "no jobs were named; give their ids, a filter such as --state discarded, or --all",
            ));
        }
        let filter = filter.abridged();
        let chosen = Chosen::find(engine, filter.clone()).await?;
        chosen.check_has(&self.ids)?;
        if !chosen.running.is_empty() {
            let jobs = human::counted(chosen.running.len() as u64, "running job");
            output::note(format!("Passing over {jobs}."));
        }
        if chosen.total() > 0 {
            self.confirm.ask(&chosen.consequences())?;
        }
        let (mut deleted, mut kept) = (0, 0);
        let outcome = chosen.delete(engine, filter, &mut deleted, &mut kept).await;
        // Some may have gone even if it failed.
        output.show(&json!({ "deleted": deleted }), || match chosen.total() {
            0 => "There are no jobs to delete.".to_owned(),
            _ => format!("Deleted {}.", human::counted(deleted, "job")),
        })?;
        outcome?;
        match kept {
            0 => Ok(()),
            _ => Err(Failure::new(format!(
                "kept {} that changed or got locked meanwhile; run this again to look anew",
                human::counted(kept, "job")
            ))),
        }
    }
}

impl Chosen {
    async fn find(engine: &Engine, filter: Filter) -> Result<Self, Error> {
        let (mut chosen, mut filter) = (Self::default(), filter.limit(PAGE));
        loop {
            let page = engine.jobs(filter.clone()).await?;
            for job in page.jobs {
                if job.state == JobState::Running {
                    chosen.running.push(job.id);
                    continue;
                }
                chosen.ids.entry(job.state).or_default().push(job.id);
                let group = (job.queue, job.kind, job.state.as_str());
                *chosen.groups.entry(group).or_default() += 1;
            }
            match page.cursor {
                Some(cursor) => filter = filter.after(cursor),
                None => return Ok(chosen),
            }
        }
    }

    fn total(&self) -> u64 {
        self.groups.values().sum()
    }

    /// A wrong id may mean that the others are wrong too, so none is deleted.
    fn check_has(&self, named: &[JobId]) -> Result<(), Failure> {
        if named.is_empty() {
            return Ok(());
        }
        let found = BTreeSet::from_iter(self.ids.values().flatten());
        let problem = match named.iter().find(|id| !found.contains(id)) {
            None => return Ok(()),
            Some(&id) if self.running.contains(&id) => Error::JobRunning(id),
            Some(&id) => Error::JobNotFound(id),
        };
        Err(Failure::new(format!("nothing was deleted: {problem}")))
    }

    fn consequences(&self) -> String {
        let mut table = Table::new(["QUEUE", "KIND", "STATE", ">JOBS"]);
        for ((queue, kind, state), &jobs) in self.groups.iter().take(GROUPS) {
            table.row([queue, kind, *state, &human::count(jobs)]);
        }
        if let others @ 1.. = self.groups.values().skip(GROUPS).sum() {
            table.row(["(others)", "", "", &human::count(others)]);
        }
        format!(
            "This deletes {} for good, with any errors, logs, steps and signals:\n{}",
            human::counted(self.total(), "job"),
            escape::indented(&table.to_string())
        )
    }

    async fn delete(
        &self,
        engine: &Engine,
        filter: Filter,
        deleted: &mut u64,
        kept: &mut u64,
    ) -> Result<(), Error> {
        for (&state, ids) in &self.ids {
            for ids in ids.chunks(PAGE as usize) {
                let these = |filter: Filter| filter.ids(ids.iter().copied()).limit(PAGE);
                let unchanged = these(filter.clone()).states([state]);
                let gone = engine.delete_jobs(unchanged).await?.len();
                *deleted += gone as u64;
                if gone < ids.len() {
                    *kept += engine
                        .jobs(these(Filter::new().abridged()))
                        .await?
                        .jobs
                        .len() as u64;
                }
            }
        }
        Ok(())
    }
}
