//! Updates in order through a durable edge, against one `COPY` to a temporary table and one merge.

use std::fs::File;
use std::io::{BufWriter, Read, Write};
use std::path::Path;
use std::time::Instant;

use anyhow::{Result, ensure};
use braidway::{Csv, Engine, Pipeline, Table};
use braidway_benches::postgres::Postgres;
use braidway_benches::{Row, Unit, folder};
use serde::{Deserialize, Serialize};
use sqlx::{AssertSqlSafe, Connection, Executor, PgConnection};

const KEYS: i64 = 1_000_000;
const UPDATES: i64 = 3 * KEYS;

#[derive(Serialize, Deserialize)]
struct Account {
    id: i64,
    balance: i64,
    note: String,
}

pub(crate) fn row() -> Row {
    Row::new("load_upsert", Unit::Rate("k rows/s"), || {
        Postgres::run(ours)
    })
    .peer("COPY and one merge", || Postgres::run(by_hand))
    .needs_postgres()
    .target(0.7)
}

/// Writes three updates for each key, all in a random order, and gives each key's last balance.
fn write_updates(path: &Path) -> Result<Vec<i64>> {
    let mut random = fastrand::Rng::with_seed(1);
    let mut ids = Vec::from_iter((0..UPDATES).map(|update| update % KEYS));
    random.shuffle(&mut ids);
    let (mut file, mut balances) = (BufWriter::new(File::create(path)?), vec![0; KEYS as usize]);
    writeln!(file, "id,balance,note")?;
    for id in ids {
        let balance = random.i64(1..1_000_000);
        writeln!(file, "{id},{balance},note {balance}")?;
        balances[id as usize] = balance;
    }
    // Or it would be written out during the run.
    file.into_inner()?.sync_all()?;
    Ok(balances)
}

async fn time(database: &mut Postgres, load: impl AsyncFnOnce(&Path) -> Result<()>) -> Result<f64> {
    let file = folder()?.join("updates.csv");
    let balances = write_updates(&file)?;
    let table = format!(
        "CREATE TABLE accounts (id bigint PRIMARY KEY, balance bigint, note text);
         INSERT INTO accounts SELECT id, 0, '' FROM generate_series(0, {KEYS} - 1) id"
    );
    database.connection.execute(AssertSqlSafe(table)).await?;
    database.connection.execute("VACUUM accounts").await?;
    database.settle().await?;

    let start = Instant::now();
    load(&file).await?;
    let elapsed = start.elapsed();

    let checksum = "SELECT count(*), sum((id + 1) * balance)::bigint FROM accounts
        WHERE note = 'note ' || balance";
    let stored: (i64, i64) = sqlx::query_as(checksum)
        .fetch_one(&mut database.connection)
        .await?;
    let expected = (KEYS, (1..).zip(balances).map(|(n, it)| n * it).sum());
    ensure!(stored == expected, "{stored:?} is not {expected:?}");
    Ok(UPDATES as f64 / elapsed.as_secs_f64() / 1e3)
}

async fn ours(database: &mut Postgres) -> Result<f64> {
    let engine = Engine::open(&database.url).await?;
    let load = async |file: &Path| {
        Pipeline::read("accounts", Csv::<Account>::open(file))
            .durable("edge")
            .write("store", Table::named("accounts").upsert(["id"]))
            .run(&engine)
            .await?;
        Ok(())
    };
    let rate = time(database, load).await;
    engine.close().await;
    rate
}

async fn by_hand(database: &mut Postgres) -> Result<f64> {
    let mut connection = PgConnection::connect(&database.url).await?;
    time(database, async |file| merge(file, &mut connection).await).await
}

async fn merge(file: &Path, connection: &mut PgConnection) -> Result<()> {
    let prepare = "SET temp_buffers = '512MB'; SET work_mem = '512MB';
        CREATE TEMPORARY TABLE updates (
            LIKE accounts, line bigint GENERATED ALWAYS AS IDENTITY (CACHE 100000))";
    connection.execute(prepare).await?;
    let copy = "COPY updates (id, balance, note) FROM STDIN (FORMAT csv, HEADER)";
    let mut copy = connection.copy_in_raw(copy).await?;
    let (mut file, mut buffer) = (File::open(file)?, vec![0; 64 << 10]);
    while let read @ 1.. = file.read(&mut buffer)? {
        copy.send(&buffer[..read]).await?;
    }
    copy.finish().await?;
    let merge = "INSERT INTO accounts
        SELECT DISTINCT ON (id) id, balance, note FROM updates ORDER BY id, line DESC
        ON CONFLICT (id) DO UPDATE SET balance = excluded.balance, note = excluded.note";
    connection.execute(merge).await?;
    Ok(())
}
