//! The peak memory of a process that loads 100,000 small files, against one that loads a tenth of them.

use std::fmt::Write;
use std::path::Path;

use anyhow::{Result, ensure};
use braidway::{Csv, Engine, Pipeline, Table};
use braidway_benches::postgres::Postgres;
use braidway_benches::usage::peak_bytes;
use braidway_benches::{Row, Unit, folder};
use sqlx::Executor;

use crate::child::{self, Role};
use crate::items::Item;

const FILES: u64 = 100_000;
const ITEMS_EACH: u64 = 20;

pub(crate) fn row() -> Row {
    let of = |files| move || Postgres::run(async |database| peak(database, files).await);
    Row::new("many_files", Unit::Cost("MiB"), of(FILES))
        .peer("a tenth of the files", of(FILES / 10))
        .once()
        .needs_postgres()
}

async fn peak(database: &mut Postgres, files: u64) -> Result<f64> {
    let input = folder()?.join("many-files");
    std::fs::create_dir_all(&input)?;
    for file in 0..files {
        let mut text = "id,text\n".to_owned();
        for item in (file * ITEMS_EACH..)
            .take(ITEMS_EACH as usize)
            .map(Item::new)
        {
            writeln!(text, "{},{}", item.id, item.text)?;
        }
        std::fs::write(input.join(format!("{file}.csv")), text)?;
    }
    let table = "CREATE TABLE items (id bigint, text text)";
    database.connection.execute(table).await?;

    let peaks = child::run(Role::ManyFiles, 1, &database.url, &input);

    std::fs::remove_dir_all(&input)?;
    let count = sqlx::query_as("SELECT count(*), count(DISTINCT id) FROM items");
    let stored: (i64, i64) = count.fetch_one(&mut database.connection).await?;
    let (peak, items) = (peaks?[0], (files * ITEMS_EACH) as i64);
    ensure!(
        stored == (items, items),
        "of {items} items, {stored:?} are stored"
    );
    Ok(peak)
}

/// Gives this process's peak resident memory.
pub(crate) async fn work(input: &Path, engine: &Engine) -> Result<f64> {
    let files = Csv::<Item>::glob(format!("{}/*.csv", input.display()));
    let pipeline = Pipeline::read("items", files).write("store", Table::named("items"));
    pipeline.run(engine).await?;
    Ok(peak_bytes()? as f64 / f64::from(1 << 20))
}
