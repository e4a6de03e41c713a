//! `braidway jobs get`.

use std::fmt;

use braidway::extension::{AttemptLog, JobLog};
use braidway::replay::Entry;
use braidway::workflow::{Awaited, Wait};
use braidway::{Engine, Error, JobId, JobRow};
use jiff::Timestamp;
use serde::Serialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::json::{Job, hex, stored};
use super::view::{self, Metadata};
use crate::escape::{indented, visible};
use crate::failure::Failure;
use crate::human;
use crate::output::{Output, Table};

/// All that is stored about a job.
struct Details {
    job: JobRow,
    metadata: Metadata,
    logs: Vec<AttemptLog>,
    steps: Vec<Step>,
    waits: Vec<Wait>,
}

#[derive(Serialize)]
struct Step {
    name: String,
    recorded_at: Timestamp,
    outcome: &'static str,
    value: Box<RawValue>,
}

#[derive(Serialize)]
struct Json<'a> {
    #[serde(flatten)]
    job: Job<'a>,
    output: Option<&'a RawValue>,
    logs: Vec<Value>,
    steps: &'a [Step],
    waits: Vec<Value>,
}

pub(super) async fn run(engine: &Engine, id: JobId, output: Output) -> Result<(), Failure> {
    let details = Details::read(engine, id).await?;
    let log = |entry: &AttemptLog| json!({ "attempt": entry.attempt, "log": entry.log });
    let json = Json {
        job: Job::from(&details.job),
        output: details.metadata.output.as_deref(),
        logs: details.logs.iter().map(log).collect(),
        steps: &details.steps,
        waits: details.waits.iter().map(wait_record).collect(),
    };
    output.show(&json, || &details)
}

impl Details {
    async fn read(engine: &Engine, id: JobId) -> Result<Self, Error> {
        let mut snapshot = engine.snapshot().await?;
        let job = engine.job(id).tx(&mut snapshot).await?;
        let job = job.ok_or(Error::JobNotFound(id))?;
        let steps = engine.steps(id).tx(&mut snapshot).await?;
        let waits = engine.waits(id).tx(&mut snapshot).await?;
        Ok(Self {
            metadata: Metadata::of(&job),
            logs: JobLog::read(&job),
            steps: steps.into_iter().map(Step::from).collect(),
            waits,
            job,
        })
    }

    fn facts(&self) -> Table {
        let (job, time) = (&self.job, human::time_and_age);
        let list = |items: &[String]| (!items.is_empty()).then(|| items.join(", "));
        Table::facts([
            ("Job", Some(job.id.to_string())),
            ("Kind", Some(job.kind.clone())),
            ("State", Some(job.state.to_string())),
            ("Queue", Some(job.queue.clone())),
            ("Priority", Some(job.priority.to_string())),
            (
                "Attempt",
                Some(format!("{} of {}", job.attempt, job.max_attempts)),
            ),
            ("Tags", list(&job.tags)),
            ("Inserted", Some(time(job.created_at))),
            ("Due", Some(time(job.scheduled_at))),
            ("Started", job.attempted_at.map(time)),
            ("Engines", list(&job.attempted_by)),
            ("Ended", job.finalized_at.map(time)),
            ("Unique key", job.unique_key.as_deref().map(hex)),
        ])
    }
}

impl fmt::Display for Details {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", self.facts())?;
        let mut section = |title: &str, text: &str| match text {
            "" => Ok(()),
            _ => write!(f, "\n{title}\n{}", indented(text)),
        };
        section("Arguments", &self.job.args)?;
        let Metadata { output, others } = &self.metadata;
        let member = |(name, json): (&String, _)| format!("{}: {json}\n", visible(name));
        section("Metadata", &String::from_iter(others.iter().map(member)))?;
        section("Output", output.as_deref().map_or("", RawValue::get))?;
        let step = |step: &Step| {
            let (time, name) = (human::time(step.recorded_at), visible(&step.name));
            format!("{time}  {name}: {} {}\n", step.outcome, step.value)
        };
        section("Steps", &String::from_iter(self.steps.iter().map(step)))?;
        section(
            "Waits",
            &String::from_iter(self.waits.iter().map(wait_line)),
        )?;
        for error in &self.job.errors {
            let title = format!(
                "Error in attempt {}, of {}",
                error.attempt,
                human::time(error.at)
            );
            section(&title, &format!("{}\n{}", error.error, error.trace))?;
        }
        let mut logs = self.logs.iter();
        logs.try_for_each(|entry| section(&format!("Log of attempt {}", entry.attempt), &entry.log))
    }
}

impl From<Entry> for Step {
    fn from(entry: Entry) -> Self {
        let (outcome, json) = view::outcome(&entry.recorded);
        Self {
            name: entry.id,
            recorded_at: entry.recorded_at,
            outcome,
            value: stored(&json),
        }
    }
}

fn wait_record(Wait { step, awaited, .. }: &Wait) -> Value {
    match awaited {
        Awaited::Time(until) => json!({ "step": step, "for": "time", "until": until }),
        Awaited::Signal { name, deadline } => {
            json!({ "step": step, "for": "signal", "signal": name, "until": deadline })
        }
        Awaited::Children {
            started,
            unfinished,
        } => {
            json!({ "step": step, "for": "children", "started": started, "unfinished": unfinished })
        }
        _ => json!({ "step": step, "for": "other" }),
    }
}

fn wait_line(Wait { step, awaited, .. }: &Wait) -> String {
    let awaited = match awaited {
        Awaited::Time(until) => format!("sleeps until {}", human::time(*until)),
        Awaited::Signal { name, deadline } => {
            format!(
                "waits for the signal {name} until {}",
                human::time(*deadline)
            )
        }
        Awaited::Children {
            started,
            unfinished,
        } => {
            format!("waits for {unfinished} of its {started} children")
        }
        _ => "waits".to_owned(),
    };
    format!("{}: {}\n", visible(step), visible(&awaited))
}
