//! `braidway queues`.

use braidway::inspect::QueueStats;
use braidway::{Engine, JobState, queue};
use serde_json::{Value, json};

use crate::escape;
use crate::failure::Failure;
use crate::human;
use crate::output::{self, Output, Table};

/// The most that [`Engine::queue_stats`] describes.
pub(crate) const MOST: usize = 1000;

/// In the order of a job's life.
const STATES: [JobState; 8] = [
    JobState::Pending,
    JobState::Scheduled,
    JobState::Available,
    JobState::Running,
    JobState::Retryable,
    JobState::Completed,
    JobState::Cancelled,
    JobState::Discarded,
];

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// List the queues, with their jobs in each state
    List,
    /// Stop every engine from claiming a queue's jobs. Inserts, and attempts under way, go on
    Pause(Names),
    /// End a pause
    Resume(Names),
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
pub(crate) struct Names {
    /// The queues
    #[arg(value_name = "QUEUE")]
    names: Vec<String>,
    /// Every queue that is recorded or has unfinished jobs
    #[arg(long)]
    all: bool,
}

impl Command {
    pub(crate) async fn run(self, engine: &Engine, output: Output) -> Result<(), Failure> {
        match self {
            Self::List => list(engine, output).await,
            Self::Pause(names) => set_paused(engine, names, true, output).await,
            Self::Resume(names) => set_paused(engine, names, false, output).await,
        }
    }
}

async fn list(engine: &Engine, output: Output) -> Result<(), Failure> {
    let queues = engine.queue_stats().await?;
    let json = json!({ "queues": Vec::from_iter(queues.iter().map(record)) });
    output.show(&json, || match queues.is_empty() {
        true => "There are no queues. One appears with its first job or worker.".to_owned(),
        false => table(&queues).to_string(),
    })?;
    if queues.len() >= MOST {
        output::note(
            "Only the first 1,000 queues are shown; for another, use `braidway jobs list --queue`.",
        );
    }
    Ok(())
}

fn record(queue: &QueueStats) -> Value {
    let jobs = STATES.map(|state| (state.as_str(), queue.count(state).jobs));
    let capped = STATES
        .into_iter()
        .filter(|&state| queue.count(state).capped);
    json!({
        "name": queue.name,
        "paused_at": queue.paused_at,
        "oldest_due_seconds": queue.oldest_due.map(|age| age.as_secs_f64()),
        "jobs": Value::from_iter(jobs),
        "capped": Value::from_iter(capped.map(JobState::as_str)),
    })
}

fn table(queues: &[QueueStats]) -> Table {
    let states = STATES.map(|state| format!(">{}", state.as_str().to_uppercase()));
    let headings = ["QUEUE", "STATE", ">OLDEST DUE"].into_iter();
    let mut table = Table::new(headings.chain(states.iter().map(String::as_str)));
    for queue in queues {
        let state = queue.paused_at.map_or("active", |_| "paused").to_owned();
        let oldest = queue.oldest_due.map_or("-".to_owned(), human::duration);
        let counts = STATES.map(|state| human::capped(queue.count(state)));
        table.row(
            [queue.name.clone(), state, oldest]
                .into_iter()
                .chain(counts),
        );
    }
    table
}

/// Changes all the queues or none.
async fn set_paused(
    engine: &Engine,
    Names { mut names, all }: Names,
    paused: bool,
    output: Output,
) -> Result<(), Failure> {
    if all {
        names.push(queue::ALL.to_owned());
    }
    let mut tx = engine.begin().await?;
    let mut new = Vec::new();
    for name in &names {
        if engine.queue(name).tx(&mut tx).await?.is_none() {
            new.push(name);
        }
        let change = match paused {
            true => engine.pause_queue(name),
            false => engine.resume_queue(name),
        };
        change.tx(&mut tx).await?;
    }
    tx.commit().await?;
    let verb = if paused { "Paused" } else { "Resumed" };
    let sentence = |name: &String| match &**name {
        queue::ALL => format!("{verb} every queue that is recorded or has unfinished jobs.\n"),
        // The name may be mistyped.
        _ if new.contains(&name) => {
            format!("{verb} queue {name}, which no engine has worked yet.\n")
        }
        name => format!("{verb} queue {}.\n", escape::visible(name)),
    };
    let json = json!({ "queues": names, "paused": paused });
    output.show(&json, || String::from_iter(names.iter().map(sentence)))
}
