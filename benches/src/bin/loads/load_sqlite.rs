//! A file into an SQLite table, against one thread that feeds multi-row inserts to one transaction.

use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use anyhow::Result;
use braidway::Engine;
use braidway_benches::{Row, Unit, folder};
use sqlx::error::BoxDynError;
use sqlx::sqlite::{SqliteArguments, SqliteConnectOptions, SqliteJournalMode};
use sqlx::{Arguments, AssertSqlSafe, Connection, Executor, SqliteConnection};

use crate::flights::{BorrowedFlight, Input, TABLE, load};

const COPIES: usize = 3;
const COLUMNS: usize = 19;
const ROWS_PER_INSERT: usize = 512;

pub(crate) fn row() -> Row {
    Row::new("load_sqlite", Unit::Rate("k rows/s"), || in_new_file(ours))
        .peer("csv and multi-row inserts", || in_new_file(by_hand))
        .target(1.0)
}

/// A contender takes the input, the database and a connection to it, and gives its seconds.
fn in_new_file(
    contender: impl AsyncFnOnce(&Path, &Path, &mut SqliteConnection) -> Result<f64>,
) -> Result<f64> {
    let input = Input::new(COPIES)?;
    let place = tempfile::tempdir_in(folder()?)?;
    let database = place.path().join("flights.db");
    // As the engine has it: a write-ahead log, synchronised at every commit.
    let options = SqliteConnectOptions::new()
        .filename(&database)
        .create_if_missing(true)
        .journal_mode(SqliteJournalMode::Wal);
    tokio::runtime::Runtime::new()?.block_on(async {
        let mut connection = SqliteConnection::connect_with(&options).await?;
        connection.execute(TABLE).await?;
        let seconds = contender(&input.path, &database, &mut connection).await?;
        input.check_sqlite(&mut connection).await?;
        connection.close().await?;
        Ok(input.rows as f64 / seconds / 1e3)
    })
}

async fn ours(file: &Path, database: &Path, _: &mut SqliteConnection) -> Result<f64> {
    let engine = Engine::open(database).await?;
    let start = Instant::now();
    load(file, &engine).await?;
    let elapsed = start.elapsed();
    engine.close().await;
    Ok(elapsed.as_secs_f64())
}

async fn by_hand(file: &Path, _: &Path, connection: &mut SqliteConnection) -> Result<f64> {
    let insert = |rows| {
        let row = format!("({})", ["?"; COLUMNS].join(","));
        let values = vec![&*row; rows].join(",");
        Arc::<str>::from(format!("INSERT INTO flights VALUES {values}"))
    };
    let start = Instant::now();
    let mut reader = csv::ReaderBuilder::new()
        .buffer_capacity(64 << 10)
        .from_path(file)?;
    let mut record = csv::StringRecord::new();
    let full = insert(ROWS_PER_INSERT);
    let mut tx = connection.begin().await?;
    loop {
        let (mut arguments, mut rows) = (SqliteArguments::default(), 0);
        arguments.reserve(ROWS_PER_INSERT * COLUMNS, 0);
        while rows < ROWS_PER_INSERT && reader.read_record(&mut record)? {
            bind(record.deserialize(None)?, &mut arguments).map_err(sqlx::Error::Encode)?;
            rows += 1;
        }
        let sql = match rows {
            0 => break,
            ROWS_PER_INSERT => full.clone(),
            _ => insert(rows),
        };
        let query = sqlx::query_with(AssertSqlSafe(sql), arguments);
        query.execute(&mut *tx).await?;
    }
    tx.commit().await?;
    Ok(start.elapsed().as_secs_f64())
}

fn bind(f: BorrowedFlight<'_>, arguments: &mut SqliteArguments) -> Result<(), BoxDynError> {
    macro_rules! add {
        ($($value:expr),+) => { $(arguments.add($value)?;)+ };
    }
    let text = |text: &str| Arc::<str>::from(text);
    add!(f.year, f.month, f.day, f.dep_time.0, f.sched_dep_time);
    add!(f.dep_delay.0, f.arr_time.0, f.sched_arr_time, f.arr_delay.0);
    add!(text(f.carrier), f.flight, f.tailnum.0.map(text));
    add!(text(f.origin), text(f.dest), f.air_time.0, f.distance);
    add!(f.hour, f.minute, f.time_hour.to_string());
    Ok(())
}
