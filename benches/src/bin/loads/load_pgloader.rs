//! `braidway load` into PostgreSQL, against pgloader, which also sets bad rows aside.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::time::Instant;

use anyhow::Result;
use braidway_benches::program::{output, program};
use braidway_benches::{Row, Unit};

use crate::command::{self, rate};
use crate::flights::{Input, MISSING};

const COPIES: usize = 3;

/// On two cores, more workers make it slower.
const SETTINGS: &str = "fields terminated by ',', fields not enclosed, keep unquoted blanks,
    skip header = 1, batch rows = 5000, prefetch rows = 10000";

pub(crate) fn row() -> Row {
    let by = |load| move || Input::new(COPIES).and_then(|it| rate(&it, &it.path, load));
    Row::new("load_pgloader", Unit::Rate("k rows/s"), by(command::ours))
        .peer("pgloader", by(pgloader))
        .needs_postgres()
        .needs("command")
        .needs("pgloader")
        .target(5.0)
}

/// Its start-up, which is what it takes for the header alone, is left out.
fn pgloader(file: &Path, url: &str) -> Result<f64> {
    let (folder, mut header) = (tempfile::tempdir()?, String::new());
    BufReader::new(File::open(file)?).read_line(&mut header)?;
    let (empty, commands) = (folder.path().join("empty.csv"), folder.path().join("load"));
    std::fs::write(&empty, &header)?;
    let field = |name| format!("{name} [null if '{MISSING}']");
    let fields = Vec::from_iter(header.trim().split(',').map(field)).join(", ");
    let seconds = |file: &Path| {
        let load = format!(
            "LOAD CSV FROM '{}' ({fields}) INTO {url} TARGET TABLE flights WITH {SETTINGS};",
            file.display()
        );
        std::fs::write(&commands, load)?;
        let mut pgloader = program("BRAIDWAY_BENCH_PGLOADER")?;
        pgloader.arg("--root-dir").arg(folder.path()).arg(&commands);
        let start = Instant::now();
        output(&mut pgloader)?;
        anyhow::Ok(start.elapsed().as_secs_f64())
    };
    Ok(seconds(file)? - seconds(&empty)?)
}
