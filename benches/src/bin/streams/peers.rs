//! Bytewax and Flink, whose programs lie beside this file.
//!
//! Each gets the folder of an input and an empty one. It writes lines of numbers to files in that one's
//! `output`, and prints the seconds that it worked.

use std::fs;

use anyhow::{Context, Result};
use braidway_benches::folder;
use braidway_benches::program::{output, program};

use crate::digest::Digest;
use crate::input::Input;

pub(crate) fn bytewax(input: &Input) -> Result<f64> {
    rate(
        "BRAIDWAY_BENCH_BYTEWAX",
        &[include_str!("bytewax.py")],
        input,
    )
}

/// The query is `windows` or `join`.
pub(crate) fn flink(query: &str, input: &Input) -> Result<f64> {
    rate(
        "BRAIDWAY_BENCH_FLINK",
        &[include_str!("flink.py"), query],
        input,
    )
}

fn rate(variable: &str, script: &[&str], input: &Input) -> Result<f64> {
    let place = tempfile::tempdir_in(folder()?)?;
    let mut python = program(variable)?;
    python.arg("-c").args(script);
    let printed = output(python.arg(&input.folder).arg(place.path()))?;
    let seconds = printed.lines().last().context("it printed nothing")?;

    let mut result = Digest::default();
    for file in fs::read_dir(place.path().join("output"))? {
        let file = file?;
        // Flink hides what it has not committed.
        if file.file_name().as_encoded_bytes().starts_with(b".") {
            continue;
        }
        for line in fs::read_to_string(file.path())?.lines() {
            let row: Result<Vec<_>, _> = line.split(',').map(str::parse).collect();
            result.add(&row.with_context(|| format!("it wrote `{line}`"))?);
        }
    }
    input.rate(seconds.parse()?, result)
}
