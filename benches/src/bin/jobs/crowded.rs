//! A backlog in PostgreSQL among many rows, queues or keys, against the same without them.

use std::cell::OnceCell;

use anyhow::Result;
use braidway::Engine;
use braidway_benches::Row;
use braidway_benches::postgres::{Postgres, Scratch};
use sqlx::{AssertSqlSafe, Executor};

use crate::backlog::{Backlog, UNIT};
use crate::database::{insertion, load};
use crate::queue::{QUEUES, Setup};

const JOBS: u64 = 40_000;
const BYSTANDERS: u64 = 5_000_000;

pub(crate) fn rows() -> Vec<Row> {
    // At most 1.5 times the cost.
    let beside = |name, columns| {
        Row::new(name, UNIT, among(BYSTANDERS, columns))
            .peer("a table without them", among(0, columns))
            .needs_postgres()
            .target(0.67)
    };
    let queues = insertion(JOBS, &format!("'queue_' || n % {QUEUES}"), "");
    let one_queue = insertion(JOBS, "'default'", "");
    let tenants = insertion(JOBS, "'default'", ", 'tenant', n % 10000");
    vec![
        Row::new("hundred_queues", UNIT, work(Setup::OursInQueues, queues))
            .peer("one queue", work(Setup::Ours(2000), one_queue))
            .needs_postgres(),
        Row::new("many_keys", UNIT, work(Setup::OursPerKey, tenants.clone()))
            .peer("no limit", work(Setup::Ours(2000), tenants))
            .needs_postgres(),
        beside("among_finished", "'completed', now(), now()"),
        beside(
            "among_scheduled",
            "'scheduled', now() + interval '1 day', NULL",
        ),
    ]
}

fn work(setup: Setup, insertion: String) -> impl Fn() -> Result<f64> {
    move || {
        Postgres::run(async |database| {
            let backlog = Backlog::new(setup, JOBS);
            let queue = backlog.open(&database.url).await?;
            load(database, &insertion).await?;
            backlog.time(queue, database).await
        })
    }
}

/// The rate of 100 workers, which make many small claims and complete them, in a table that also
/// holds `rows` of the same kind and queue. `columns` gives their state, due time and end.
///
/// The table is made once, so it also keeps the jobs of earlier rounds.
fn among(rows: u64, columns: &'static str) -> impl Fn() -> Result<f64> {
    const JOBS: u64 = 25_000;
    let scratch = OnceCell::new();
    move || {
        let scratch = match scratch.get() {
            Some(scratch) => scratch,
            None => {
                let filled = fill(rows, columns)?;
                scratch.get_or_init(|| filled)
            }
        };
        scratch.run(async |database| {
            let backlog = Backlog::new(Setup::Ours(100), JOBS);
            let queue = backlog.open(&database.url).await?;
            let insertion = AssertSqlSafe(insertion(JOBS, "'default'", ""));
            database.connection.execute(insertion).await?;
            backlog.time(queue, database).await
        })
    }
}

fn fill(rows: u64, columns: &str) -> Result<Scratch> {
    let scratch = Scratch::create()?;
    scratch.run(async |database| {
        Engine::open(&database.url).await?.close().await;
        let insertion = format!(
            "INSERT INTO river_job (kind, args, max_attempts, state, scheduled_at, finalized_at)
             SELECT 'no_op', '{{}}', 25, {columns} FROM generate_series(1, {rows})"
        );
        load(database, &insertion).await?;
        // Otherwise autovacuum would do it while someone is timed.
        database.connection.execute("VACUUM river_job").await?;
        Ok(())
    })?;
    Ok(scratch)
}
