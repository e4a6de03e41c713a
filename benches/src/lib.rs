//! The harness behind `scripts/bench`.
//!
//! A bench is a binary that hands its [`Row`]s to [`main`]. To add a row, write a function that
//! returns one, in a file under `src/bin/<bench>/`, and list it in that folder's `main.rs`. Its
//! peers go into the bench's feature in `Cargo.toml`.
//!
//! Every contender uses only public API, checks its own result, and leaves nothing running.

pub mod chart;
#[cfg(feature = "memory")]
pub mod numbers;
#[cfg(feature = "memory")]
pub mod pause;
#[cfg(feature = "database")]
pub mod postgres;
pub mod program;
mod report;
mod row;
pub mod usage;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};

use crate::report::Results;
use crate::row::Extent;
pub use crate::row::{Row, Unit};

/// Runs the rows named on the command line, or all of them, and reports.
///
/// It fails if a contender does. A missed target is only shown.
pub fn main(bench: &str, rows: &[Row]) -> ExitCode {
    match run(bench, rows) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(bench: &str, rows: &[Row]) -> Result<()> {
    let mut names: Vec<_> = std::env::args().skip(1).collect();
    let mut flag = |flag| names.extract_if(.., |name| name == flag).count() > 0;
    let services = flag("--services");
    let extent = match (flag("--ours"), flag("--once")) {
        (true, _) => Extent::Ours,
        (false, true) => Extent::OneRound,
        (false, false) => Extent::Full,
    };
    let rows = select(bench, rows, &names)?;
    if services {
        for need in BTreeSet::from_iter(rows.iter().flat_map(|row| &row.needs)) {
            println!("{need}");
        }
        return Ok(());
    }

    let results = Results::new(&folder()?, bench);
    let (mut measured, mut failed) = (Vec::new(), Vec::new());
    for row in rows {
        let outcome = row.measure(extent);
        if extent == Extent::Full {
            results.set(row.name, outcome.as_ref().ok())?;
        }
        match outcome {
            Ok(comparison) => measured.push((row, comparison)),
            Err(error) => {
                eprintln!("{}: {error:#}", row.name);
                failed.push(row.name);
            }
        }
    }
    report::print(&measured);
    ensure!(failed.is_empty(), "no result for {}", failed.join(", "));
    Ok(())
}

fn select<'a>(bench: &str, rows: &'a [Row], names: &[String]) -> Result<Vec<&'a Row>> {
    if names.is_empty() {
        return Ok(rows.iter().filter(|row| row.runs_unnamed).collect());
    }
    let known = Vec::from_iter(rows.iter().map(|row| row.name)).join(", ");
    let find = |name: &String| {
        let row = rows.iter().find(|row| row.name == name);
        row.with_context(|| format!("`{bench}` has no row `{name}`; it has {known}"))
    };
    names.iter().map(find).collect()
}

/// The root of the repository.
pub fn root() -> &'static Path {
    let benches = Path::new(env!("CARGO_MANIFEST_DIR"));
    benches.parent().expect("the crate lies in a workspace")
}

/// Creates `target/bench`, where results and generated inputs go.
pub fn folder() -> Result<PathBuf> {
    let folder = root().join("target/bench");
    std::fs::create_dir_all(&folder).with_context(|| format!("create {}", folder.display()))?;
    Ok(folder)
}
