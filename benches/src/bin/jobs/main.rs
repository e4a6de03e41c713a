//! The job queue, against other job queues, against SQL written by hand, and against itself under
//! harder conditions.

mod backlog;
mod by_hand;
mod database;
mod inserting;
mod latency;
mod queue;
mod working;

use std::process::ExitCode;

fn main() -> anyhow::Result<ExitCode> {
    let rows = [working::rows(), inserting::rows(), latency::rows()];
    let rows = Vec::from_iter(rows.into_iter().flatten());
    Ok(braidway_benches::main("jobs", &rows))
}
