//! Working off a backlog of no-op jobs that was inserted before the clock starts.

use anyhow::Result;
use braidway_benches::Row;
use braidway_benches::postgres::Postgres;
use sqlx::{Connection, Executor, PgConnection};

use crate::backlog::{Backlog, UNIT};
use crate::by_hand::Ending;
use crate::database::{Database, Sqlite};
use crate::queue::Setup::{
    self, ByHand, Graphile, Ours, OursDeleting, OursInTransactions, River, RiverOneConnection,
};

const JOBS: u64 = 100_000;

pub(crate) fn rows() -> Vec<Row> {
    let (postgres, sqlite) = (work::<Postgres>, work::<Sqlite>);
    vec![
        Row::new("pg_keep", UNIT, postgres(Ours(2000), JOBS))
            .peer("riverqueue", postgres(River(2000), JOBS))
            .limit(postgres(ByHand(Ending::Keep), JOBS))
            .needs_postgres()
            .target(1.6),
        Row::new("pg_default", UNIT, postgres(Ours(100), 40_000))
            .peer("riverqueue", postgres(River(100), 40_000))
            .limit(postgres(ByHand(Ending::Keep), 40_000))
            .needs_postgres()
            .target(2.0),
        Row::new("pg_delete", UNIT, postgres(OursDeleting, JOBS))
            .peer("graphile_worker", postgres(Graphile, JOBS))
            .limit(postgres(ByHand(Ending::Delete), JOBS))
            .needs_postgres()
            .target(1.1),
        Row::new("pg_batch_tx", UNIT, postgres(OursInTransactions, JOBS))
            .peer("graphile_worker", postgres(Graphile, JOBS))
            .limit(postgres(ByHand(Ending::DeleteAtOnce), JOBS))
            .needs_postgres()
            .target(3.0),
        // The peer gets fewer jobs. They still last it seconds, and a smaller table is no slower.
        Row::new("sqlite_keep", UNIT, sqlite(Ours(2000), JOBS))
            .peer("riverqueue", sqlite(River(2000), 15_000))
            .peer(
                "riverqueue, one connection",
                sqlite(RiverOneConnection(2000), 15_000),
            )
            .limit(sqlite(ByHand(Ending::Keep), JOBS))
            .target(8.0),
        Row::new("old_snapshot", UNIT, under_snapshot(Ours(2000), 300_000))
            .peer("no snapshot", postgres(Ours(2000), 300_000))
            .limit(under_snapshot(ByHand(Ending::Keep), 300_000))
            .needs_postgres()
            .target(0.85),
    ]
}

pub(crate) fn work<D: Database>(setup: Setup, jobs: u64) -> impl Fn() -> Result<f64> {
    move || {
        D::run(async |database| {
            let backlog = Backlog::new(setup, jobs);
            let queue = backlog.open(database.url()).await?;
            match setup {
                Graphile => {
                    queue.insert_many(jobs, 5000).await?;
                    // The others start with newly built indexes too.
                    let reindex = format!("REINDEX TABLE {}", setup.table());
                    let mut connection = PgConnection::connect(database.url()).await?;
                    connection.execute(sqlx::AssertSqlSafe(reindex)).await?;
                }
                _ => database.fill(jobs).await?,
            }
            backlog.time(queue, database).await
        })
    }
}

/// A long report or a backup keeps every old version of a row in the table and its indexes.
fn under_snapshot(setup: Setup, jobs: u64) -> impl Fn() -> Result<f64> {
    move || {
        Postgres::run(async |database| {
            let backlog = Backlog::new(setup, jobs);
            let queue = backlog.open(&database.url).await?;
            database.fill(jobs).await?;
            let mut reader = PgConnection::connect(&database.url).await?;
            let hold = "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT FROM river_job LIMIT 1";
            reader.execute(hold).await?;
            let rate = backlog.time(queue, database).await?;

            let seen = "SELECT count(*) FROM river_job WHERE state = 'available'";
            let seen: i64 = sqlx::query_scalar(seen).fetch_one(&mut reader).await?;
            anyhow::ensure!(seen as u64 == jobs, "the snapshot was not held");
            Ok(rate)
        })
    }
}
