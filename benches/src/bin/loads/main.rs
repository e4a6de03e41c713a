//! Durable pipelines, against other loaders, ones written by hand, a job queue, and themselves at other sizes.

mod child;
mod command;
mod duckdb;
mod durable_edge;
mod flat_memory;
mod flights;
mod idle_pipelines;
mod items;
mod large_file;
mod load_pg;
mod load_pgloader;
mod load_refused;
mod load_sqlite;
mod load_upsert;
mod many_files;
mod one_more_file;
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
        duckdb::csv_row(),
        duckdb::parquet_row(),
        load_pgloader::row(),
        load_upsert::row(),
        load_refused::row(),
        one_more_file::row(),
        flat_memory::row(),
        three_processes::row(),
        many_files::row(),
        idle_pipelines::row(),
        large_file::row(),
    ];
    Ok(braidway_benches::main("loads", &rows))
}
