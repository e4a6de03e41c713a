//! A call that finds one new file among 10,000 loaded ones of 100 kB, against the call that loaded those.

use std::fmt::Write;
use std::fs;
use std::path::Path;
use std::time::Instant;

use anyhow::{Result, ensure};
use braidway::{Csv, Engine, Pipeline, Table};
use braidway_benches::postgres::Postgres;
use braidway_benches::{Row, Unit, folder};
use sqlx::Executor;

use crate::items::Item;

const FILES: u64 = 10_000;
const ITEMS_EACH: u64 = 1000;

pub(crate) fn row() -> Row {
    let with = |has_more| move || Postgres::run(async |database| time(database, has_more).await);
    Row::new("one_more_file", Unit::Cost("ms"), with(true))
        .peer("the first load", with(false))
        .needs_postgres()
        .target(50.0)
}

/// Writes a file unless it is there already, and gives its share of the checksum.
fn provide(input: &Path, file: u64) -> Result<i64> {
    let (mut text, mut checksum) = ("id,text\n".to_owned(), 0);
    for item in (file * ITEMS_EACH..(file + 1) * ITEMS_EACH).map(Item::new) {
        writeln!(text, "{},{}", item.id, item.text)?;
        checksum += item.id * u64::from(item.text.as_bytes()[0]) + item.text.len() as u64;
    }
    let path = input.join(format!("{file}.csv"));
    if !path
        .metadata()
        .is_ok_and(|it| it.len() == text.len() as u64)
    {
        fs::write(&path, text)?;
        // Or it would be written out during somebody's run.
        fs::File::open(path)?.sync_all()?;
    }
    Ok(checksum as i64)
}

async fn time(database: &mut Postgres, has_more: bool) -> Result<f64> {
    let input = folder()?.join("one-more-file");
    fs::create_dir_all(&input)?;
    let last = input.join(format!("{FILES}.csv"));
    if last.exists() {
        fs::remove_file(last)?;
    }
    let checksums = (0..FILES).map(|file| provide(&input, file));
    let mut checksum = checksums.sum::<Result<i64>>()?;
    let table = "CREATE TABLE items (id bigint, text text)";
    database.connection.execute(table).await?;

    let mut milliseconds = load(database, &input).await?;
    if has_more {
        checksum += provide(&input, FILES)?;
        milliseconds = load(database, &input).await?;
    }

    let query = "SELECT count(*), sum(id * ascii(text) + length(text))::bigint FROM items";
    let stored: (i64, i64) = sqlx::query_as(query)
        .fetch_one(&mut database.connection)
        .await?;
    let items = (FILES + u64::from(has_more)) * ITEMS_EACH;
    let expected = (items as i64, checksum);
    ensure!(stored == expected, "{stored:?} is not {expected:?}");
    Ok(milliseconds)
}

/// Each call has an engine and a source of its own, which remember nothing of an earlier one.
async fn load(database: &mut Postgres, input: &Path) -> Result<f64> {
    let engine = Engine::open(&database.url).await?;
    database.settle().await?;
    let start = Instant::now();
    let files = Csv::<Item>::glob(format!("{}/*.csv", input.display()));
    let pipeline = Pipeline::read("items", files).write("store", Table::named("items"));
    pipeline.run(&engine).await?;
    let elapsed = start.elapsed();
    engine.close().await;
    Ok(elapsed.as_secs_f64() * 1e3)
}
