//! `braidway jobs list`, and the conditions that it shares with `delete`.

use braidway::job::{Cursor, Filter, Order};
use braidway::{Engine, JobId, JobRow, JobState};
use jiff::Timestamp;
use serde::Serialize;
use serde_json::Value;

use super::arguments;
use super::json::{Given, Job, rounded_number};
use super::options::{given, set};
use super::view;
use crate::escape;
use crate::failure::Failure;
use crate::human;
use crate::output::{self, Output, Table};

/// A job must meet every condition, and meets a list by having one of its values.
#[derive(clap::Args)]
#[command(about = None, long_about = None)]
pub(super) struct Conditions {
    /// Only jobs in one of these states
    #[arg(long, value_delimiter = ',', value_parser = arguments::state())]
    state: Vec<JobState>,
    /// Only jobs of one of these kinds
    #[arg(long, value_delimiter = ',')]
    kind: Vec<String>,
    /// Only jobs in one of these queues
    #[arg(long, value_delimiter = ',')]
    queue: Vec<String>,
    /// Only jobs with one of these priorities
    #[arg(long, value_delimiter = ',', value_parser = clap::value_parser!(u8).range(1..=4))]
    priority: Vec<u8>,
    /// Only jobs with every one of these tags
    #[arg(long, value_delimiter = ',')]
    tag: Vec<String>,
    /// Only jobs with at least one of these tags
    #[arg(long, value_name = "TAG", value_delimiter = ',')]
    any_tag: Vec<String>,
    /// Only jobs whose metadata contains this JSON object
    #[arg(long, value_name = "JSON", value_parser = condition)]
    metadata: Option<Value>,
}

fn condition(text: &str) -> Result<Value, String> {
    let given = Given::argument(text)?;
    if let Some(number) = rounded_number(&given.text) {
        return Err(format!(
            "{number} would be rounded, and could match other jobs; a filter takes whole numbers \
             of 64 bits with a sign, and others of up to 15 digits"
        ));
    }
    match given.value {
        Value::Object(members) if !members.is_empty() => Ok(members.into()),
        _ => Err("write a JSON object with at least one member".to_owned()),
    }
}

impl Conditions {
    pub(super) fn filter(&self) -> Filter {
        let mut filter = Filter::new().all_tags(&self.tag);
        filter = set(filter, given(&self.state), Filter::states);
        filter = set(filter, given(&self.kind), Filter::kinds);
        filter = set(filter, given(&self.queue), Filter::queues);
        filter = set(filter, given(&self.priority), Filter::priorities);
        filter = set(filter, given(&self.any_tag), Filter::any_tag);
        set(filter, self.metadata.clone(), Filter::metadata)
    }
}

#[derive(clap::Args)]
pub(crate) struct List {
    #[command(flatten)]
    conditions: Conditions,
    /// Only jobs with one of these ids
    #[arg(long, value_delimiter = ',', value_parser = arguments::id)]
    id: Vec<JobId>,
    /// What to sort by [default: finalized-at for one final state, and otherwise id]
    #[arg(long)]
    order: Option<OrderName>,
    /// Put the oldest first
    #[arg(long)]
    ascending: bool,
    /// The most jobs to list, up to 10,000
    #[arg(long, value_name = "NUMBER", default_value_t = 100, value_parser = output::limit())]
    limit: u16,
    /// Go on from where a listing was cut off
    #[arg(long, value_name = "CURSOR")]
    after: Option<Cursor>,
    /// When to give up a search
    #[arg(long, value_name = "DURATION", default_value = "30s")]
    #[arg(value_parser = crate::human::read_duration)]
    timeout: std::time::Duration,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum OrderName {
    /// The id, which grows with each insert
    Id,
    /// The earliest time of the next attempt
    ScheduledAt,
    /// When the job ended. It needs --state, with final states only
    FinalizedAt,
    /// The time that suits the first --state
    Time,
}

impl List {
    fn filter(&self) -> Filter {
        let order = match self.order {
            None => view::usual_order(&self.conditions.state),
            Some(OrderName::Id) => Order::Id,
            Some(OrderName::ScheduledAt) => Order::ScheduledAt,
            Some(OrderName::FinalizedAt) => Order::FinalizedAt,
            Some(OrderName::Time) => Order::Time,
        };
        let mut filter = self
            .conditions
            .filter()
            .order(order)
            .limit(self.limit.into());
        filter = filter.timeout(self.timeout);
        filter = set(filter, given(&self.id), Filter::ids);
        filter = set(filter, self.after.clone(), Filter::after);
        if self.ascending {
            filter
        } else {
            filter.descending()
        }
    }

    pub(super) async fn run(self, engine: &Engine, output: Output) -> Result<(), Failure> {
        #[derive(Serialize)]
        struct Json<'a> {
            jobs: Vec<Job<'a>>,
            next: Option<String>,
        }
        let brief = self.filter().abridged();
        let filter = if output.json {
            self.filter()
        } else {
            brief.clone()
        };
        let page = engine.jobs(filter).await?;
        let mut next = None;
        if let Some(cursor) = page
            .cursor
            .filter(|_| page.jobs.len() == usize::from(self.limit))
        {
            let beyond = engine.jobs(brief.after(cursor.clone()).limit(1));
            next = beyond.await?.cursor.map(|_| cursor.to_string());
        }
        let jobs = page.jobs.iter().map(Job::from).collect();
        let json = Json { jobs, next };
        output.show(&json, || match page.jobs.is_empty() {
            true => "No jobs match.".to_owned(),
            false => table(&page.jobs).to_string(),
        })?;
        if let Some(cursor) = json.next {
            output::note(format!(
                "There are more jobs. Raise --limit, or go on with --after {cursor}"
            ));
        }
        Ok(())
    }
}

fn table(jobs: &[JobRow]) -> Table {
    let now = Timestamp::now();
    let mut table = Table::new([
        ">ID",
        "KIND",
        "QUEUE",
        "STATE",
        ">ATTEMPT",
        "WHEN",
        "ARGUMENTS",
    ]);
    for job in jobs {
        let (event, time) = view::moment(job);
        table.row([
            &job.id.to_string(),
            &escape::abridged(&job.kind, 127),
            &escape::abridged(&job.queue, 64),
            job.state.as_str(),
            &format!("{}/{}", job.attempt, job.max_attempts),
            &format!("{event} {}", human::age(time, now)),
            &escape::abridged(&job.args, 50),
        ]);
    }
    table
}
