//! `braidway load` of CSV and of Parquet into PostgreSQL, against DuckDB with its extension for that.

use std::ffi::OsStr;
use std::fs::File;
use std::path::Path;

use anyhow::Result;
use braidway_benches::program::{output, program};
use braidway_benches::{Row, Unit};

use crate::command::{self, Load, rate};
use crate::flights::Input;

const COPIES: usize = 10;

pub(crate) fn csv_row() -> Row {
    let of_csv = |load| Input::new(COPIES).and_then(|input| rate(&input, &input.path, load));
    row("load_duckdb", of_csv).target(1.2)
}

pub(crate) fn parquet_row() -> Row {
    row("load_parquet", of_parquet).target(1.0)
}

fn row(name: &'static str, rate: fn(Load) -> Result<f64>) -> Row {
    Row::new(name, Unit::Rate("k rows/s"), move || rate(command::ours))
        .peer("DuckDB", move || rate(duckdb))
        .needs_postgres()
        .needs("command")
        .needs("duckdb")
}

fn of_parquet(load: Load) -> Result<f64> {
    let input = Input::new(COPIES)?;
    let file = input.path.with_extension("parquet");
    if !file.exists() {
        let partial = file.with_extension("partial");
        script("convert", &input.path, &partial)?;
        File::open(&partial)?.sync_all()?;
        std::fs::rename(partial, &file)?;
    }
    rate(&input, &file, load)
}

/// Its clock starts once it has loaded its extension and connected.
fn duckdb(file: &Path, url: &str) -> Result<f64> {
    Ok(script("load", file, url)?.trim().parse()?)
}

fn script(verb: &str, file: &Path, target: impl AsRef<OsStr>) -> Result<String> {
    let mut python = program("BRAIDWAY_BENCH_DUCKDB")?;
    python.args(["-c", include_str!("duckdb.py"), verb]);
    output(python.arg(file).arg(target))
}
