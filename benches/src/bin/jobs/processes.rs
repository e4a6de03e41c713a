//! A backlog in PostgreSQL, worked by processes that do nothing else.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use braidway_benches::postgres::Postgres;
use braidway_benches::{Row, Unit};
use tokio::time::sleep;

use crate::backlog::{Backlog, HANG_LIMIT, UNIT, gone, rate};
use crate::child::{Child, Role, Worked};
use crate::database::Database;
use crate::queue::Setup;

const JOBS: u64 = 40_000;

pub(crate) fn rows() -> Vec<Row> {
    let speed = |processes| move || Ok(work(processes, Setup::Ours(100), JOBS)?.0);
    let memory = || Ok(work(1, Setup::Ours(2000), 1_000_000)?.1 as f64 / 1e6);
    let against_one = |name, processes| {
        let row = Row::new(name, UNIT, speed(processes));
        row.peer("one process", speed(1)).needs_postgres()
    };
    vec![
        against_one("two_processes", 2),
        against_one("four_processes", 4),
        Row::new("million_backlog", Unit::Cost("MB"), memory)
            .bound(100.0)
            .once()
            .needs_postgres(),
    ]
}

/// Gives the rate, and the peak memory of the largest process.
fn work(processes: usize, setup: Setup, jobs: u64) -> Result<(f64, u64)> {
    Postgres::run(async |database| {
        let children = (0..processes).map(|_| Child::spawn(Role::Work, setup, &database.url));
        let mut children = children.collect::<Result<Vec<_>>>()?;
        database.fill(jobs).await?;
        database.settle().await?;

        let began = Instant::now();
        children.iter_mut().try_for_each(Child::begin)?;
        // Watching one row costs the database next to nothing.
        let last = "SELECT attempt::int8 FROM river_job ORDER BY id DESC LIMIT 1";
        while database.number(last).await? == 0 {
            ensure!(began.elapsed() < HANG_LIMIT, "the jobs were not all worked");
            sleep(Duration::from_millis(5)).await;
        }
        // A job is always in one of these states until it has ended. The statistics must not lead
        // to a scan of the table.
        database
            .number("SELECT length(set_config('enable_seqscan', 'off', false))::int8")
            .await?;
        let ended = gone(
            database,
            "river_job WHERE state IN ('available', 'running')",
        )
        .await?;

        let (backlog, mut peak_bytes) = (Backlog::new(setup, jobs), 0);
        for child in children {
            let worked: Worked = child.report()?;
            backlog.count(worked.jobs, worked.sum);
            peak_bytes = peak_bytes.max(worked.peak_bytes);
        }
        backlog.check(database).await?;
        Ok((rate(jobs, ended - began), peak_bytes))
    })
}
