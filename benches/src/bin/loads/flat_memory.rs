//! The peak memory of a process that loads ten times the flights, against one that loads them once.

use std::path::Path;

use anyhow::Result;
use braidway::{Csv, Engine, Pipeline, Table};
use braidway_benches::postgres::Postgres;
use braidway_benches::usage::peak_bytes;
use braidway_benches::{Row, Unit};
use sqlx::Executor;

use crate::child::{self, Role};
use crate::flights::{Flight, Input, MISSING, TABLE};

pub(crate) fn row() -> Row {
    let at = |copies| move || Postgres::run(async |database| peak(database, copies).await);
    Row::new("flat_memory", Unit::Cost("MiB"), at(10))
        .peer("a tenth of the input", at(1))
        .needs_postgres()
        .target(0.85)
}

async fn peak(database: &mut Postgres, copies: usize) -> Result<f64> {
    let input = Input::new(copies)?;
    database.connection.execute(TABLE).await?;
    let peaks = child::run(Role::FlatMemory, 1, &database.url, &input.path)?;
    input.check(&mut database.connection).await?;
    Ok(peaks[0])
}

/// Gives this process's peak resident memory.
pub(crate) async fn work(file: &Path, engine: &Engine) -> Result<f64> {
    Pipeline::read("flights", Csv::<Flight>::open(file).null(MISSING))
        .durable("read")
        .write("store", Table::named("flights"))
        .run(engine)
        .await?;
    Ok(peak_bytes()? as f64 / f64::from(1 << 20))
}
