//! The job queue, against other job queues, against SQL written by hand, and against itself under
//! harder conditions.

mod backlog;
mod by_hand;
mod child;
mod crowded;
mod database;
mod inserting;
mod latency;
mod overhead;
mod processes;
mod queue;
mod working;

use std::process::ExitCode;

fn main() -> anyhow::Result<ExitCode> {
    if let Ok(task) = std::env::var(child::VARIABLE) {
        return child::work(&task).map(|()| ExitCode::SUCCESS);
    }
    let rows = [
        working::rows(),
        inserting::rows(),
        latency::rows(),
        overhead::rows(),
        processes::rows(),
        // Last, since its large tables stay until the end.
        crowded::rows(),
    ];
    let rows = Vec::from_iter(rows.into_iter().flatten());
    Ok(braidway_benches::main("jobs", &rows))
}
