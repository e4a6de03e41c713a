//! A load into a PostgreSQL table whose `CHECK` refuses 1% of the rows, against one that refuses none.

use std::time::Instant;

use anyhow::{Result, ensure};
use braidway::Engine;
use braidway_benches::postgres::Postgres;
use braidway_benches::{Row, Unit};
use sqlx::{AssertSqlSafe, Executor};

use crate::flights::{Input, TABLE, load};

/// The minutes of delay that 1% of the flights exceed, and that none does.
const RARELY_EXCEEDED: i32 = 190;
const NEVER_EXCEEDED: i32 = 10_000;

pub(crate) fn row() -> Row {
    let with = |limit| move || Postgres::run(async |database| rate(database, limit).await);
    Row::new(
        "load_refused",
        Unit::Rate("k rows/s"),
        with(RARELY_EXCEEDED),
    )
    .peer("none refused", with(NEVER_EXCEEDED))
    .needs_postgres()
    .target(0.5)
}

async fn rate(database: &mut Postgres, limit: i32) -> Result<f64> {
    let input = Input::new(1)?;
    let table = format!("{TABLE}; ALTER TABLE flights ADD CHECK (dep_delay <= {limit})");
    database.connection.execute(AssertSqlSafe(table)).await?;
    let engine = Engine::open(&database.url).await?;

    let start = Instant::now();
    load(&input.path, &engine).await?;
    let elapsed = start.elapsed();

    engine.close().await;
    let counts = "SELECT (SELECT count(*) FROM flights), (SELECT count(*) FROM braidway_reject)";
    let counts: (i64, i64) = sqlx::query_as(counts)
        .fetch_one(&mut database.connection)
        .await?;
    let mut late = 0;
    for record in csv::Reader::from_path(&input.path)?.records() {
        late += i64::from(record?[5].parse().is_ok_and(|delay: i32| delay > limit));
    }
    ensure!(
        counts == (input.rows as i64 - late, late),
        "{late} flights are too late, and {counts:?} are stored and rejected"
    );
    Ok(input.rows as f64 / elapsed.as_secs_f64() / 1e3)
}
