//! A file into a PostgreSQL table, against one thread that feeds one binary `COPY`.

use std::path::Path;
use std::time::Instant;

use anyhow::Result;
use braidway::Engine;
use braidway_benches::postgres::Postgres;
use braidway_benches::{Row, Unit};
use jiff::Timestamp;
use sqlx::{Connection, Executor, PgConnection};

use crate::flights::{BorrowedFlight, Input, Maybe, TABLE, load};

const COPIES: usize = 10;

/// Small enough for the socket to take at once, so that the server works while the next is made.
const BUFFER: usize = 64 << 10;

pub(crate) fn row() -> Row {
    Row::new("load_pg", Unit::Rate("k rows/s"), || Postgres::run(ours))
        .peer("csv and binary COPY", || Postgres::run(by_hand))
        .needs_postgres()
        .target(0.9)
}

async fn time(database: &mut Postgres, load: impl AsyncFnOnce(&Path) -> Result<()>) -> Result<f64> {
    let input = Input::new(COPIES)?;
    database.connection.execute(TABLE).await?;
    database.settle().await?;
    let start = Instant::now();
    load(&input.path).await?;
    let elapsed = start.elapsed();
    input.check(&mut database.connection).await?;
    Ok(input.rows as f64 / elapsed.as_secs_f64() / 1e3)
}

async fn ours(database: &mut Postgres) -> Result<f64> {
    let engine = Engine::open(&database.url).await?;
    let rate = time(database, async |file| load(file, &engine).await).await;
    engine.close().await;
    rate
}

async fn by_hand(database: &mut Postgres) -> Result<f64> {
    let mut connection = PgConnection::connect(&database.url).await?;
    time(database, async |file| copy(file, &mut connection).await).await
}

async fn copy(file: &Path, connection: &mut PgConnection) -> Result<()> {
    let mut reader = csv::ReaderBuilder::new()
        .buffer_capacity(BUFFER)
        .from_path(file)?;
    let statement = "COPY flights FROM STDIN (FORMAT binary)";
    let mut copy = connection.copy_in_raw(statement).await?;
    // The signature, no flags and no extension.
    let mut buffer = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0".to_vec();
    let mut record = csv::StringRecord::new();
    while reader.read_record(&mut record)? {
        encode(&record.deserialize(None)?, &mut buffer);
        if buffer.len() >= BUFFER {
            copy.send(&*buffer).await?;
            buffer.clear();
        }
    }
    buffer.extend((-1_i16).to_be_bytes());
    copy.send(buffer).await?;
    copy.finish().await?;
    Ok(())
}

fn encode(flight: &BorrowedFlight<'_>, out: &mut Vec<u8>) {
    macro_rules! put {
        ($($field:ident)+) => { $(flight.$field.put(out);)+ };
    }
    out.extend(19_i16.to_be_bytes());
    put! {
        year month day dep_time sched_dep_time dep_delay arr_time sched_arr_time arr_delay carrier
        flight tailnum origin dest air_time distance hour minute time_hour
    }
}

/// A value in the binary format of `COPY`.
trait Field {
    fn put(&self, out: &mut Vec<u8>);
}

impl Field for [u8] {
    #[inline]
    fn put(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(&(self.len() as i32).to_be_bytes());
        out.extend_from_slice(self);
    }
}

impl Field for i32 {
    fn put(&self, out: &mut Vec<u8>) {
        self.to_be_bytes().put(out);
    }
}

impl Field for &str {
    fn put(&self, out: &mut Vec<u8>) {
        self.as_bytes().put(out);
    }
}

impl Field for Timestamp {
    fn put(&self, out: &mut Vec<u8>) {
        const YEAR_2000: i64 = 946_684_800_000_000;
        (self.as_microsecond() - YEAR_2000).to_be_bytes().put(out);
    }
}

impl<T: Field> Field for Maybe<T> {
    fn put(&self, out: &mut Vec<u8>) {
        match &self.0 {
            Some(value) => value.put(out),
            None => out.extend_from_slice(&(-1_i32).to_be_bytes()),
        }
    }
}
