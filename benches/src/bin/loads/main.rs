//! Durable pipelines, against loaders written by hand, a job queue, and themselves at other sizes.

mod child;
mod durable_edge;
mod flat_memory;
mod flights;
mod idle_pipelines;
mod items;
mod load_pg;
mod load_refused;
mod load_sqlite;
mod many_files;
mod three_processes;

use std::process::ExitCode;

fn main() -> anyhow::Result<ExitCode> {
    if let Ok(task) = std::env::var(child::VARIABLE) {
        return child::work(&task).map(|()| ExitCode::SUCCESS);
    }
    let rows = [
        durable_edge::row(),
        load_pg::row(),
        load_sqlite::row(),
        load_refused::row(),
        flat_memory::row(),
        three_processes::row(),
        many_files::row(),
        idle_pipelines::row(),
    ];
    Ok(braidway_benches::main("loads", &rows))
}
