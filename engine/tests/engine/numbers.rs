//! A small load that the pipeline tests share.

use std::fmt::Write;
use std::path::PathBuf;
use std::time::Duration;

use braidway::pipeline::{Complete, Reject, Report};
use braidway::{BoxError, Csv, Engine, Pipeline, Table, Transaction};
use braidway_testbed::TestDatabase;
use futures_util::TryStreamExt;
use serde::{Deserialize, Serialize};

/// Longer than a test may take.
pub(crate) const FOREVER: Duration = Duration::from_secs(3600);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Number {
    pub(crate) n: i64,
}

pub(crate) struct Load<'a> {
    pub(crate) database: &'a TestDatabase,
    pub(crate) engine: Engine,
    pub(crate) file: PathBuf,
}

impl<'a> Load<'a> {
    /// A file of the numbers from 1 to `count`, an empty table for them, and a running sum.
    pub(crate) async fn new(database: &'a TestDatabase, count: i64) -> Self {
        let engine = Engine::open(database.url()).await.unwrap();
        database.sql("CREATE TABLE numbers (n bigint); CREATE TABLE total (sum bigint); INSERT INTO total VALUES (0)").await;
        let file = database.folder().join("numbers.csv");
        let mut text = "n\n".to_owned();
        (1..=count).for_each(|n| writeln!(text, "{n}").unwrap());
        std::fs::write(&file, text).unwrap();
        Self {
            database,
            engine,
            file,
        }
    }

    pub(crate) fn read(&self) -> Pipeline<Number> {
        Pipeline::read("numbers", Csv::open(&self.file))
    }

    /// Checks that the table and the sum each hold every number up to `count` once.
    pub(crate) async fn assert_loaded(&self, count: i64) {
        let sum = count * (count + 1) / 2;
        let found = "SELECT count(*), count(DISTINCT n), sum(n), (SELECT sum FROM total),
                            (SELECT count(*) FROM braidway_chunk) FROM numbers";
        assert_eq!(
            self.database.sql(found).await,
            [format!("{count}|{count}|{sum}|{sum}|0")]
        );
    }

    pub(crate) async fn rejects(&self, report: &Report) -> Vec<Reject> {
        self.engine
            .rejects(report.run.unwrap())
            .try_collect()
            .await
            .unwrap()
    }
}

pub(crate) fn store(pipeline: Pipeline<Number>) -> Pipeline<Number, Complete> {
    pipeline
        .write("store", Table::named("numbers"))
        .write_with("sum", add)
}

pub(crate) async fn add(tx: &mut Transaction, numbers: &[Number]) -> Result<(), BoxError> {
    let sum: i64 = numbers.iter().map(|number| number.n).sum();
    tx.query("UPDATE total SET sum = sum + $1")
        .bind(sum)
        .execute()
        .await?;
    Ok(())
}
