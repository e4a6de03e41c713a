//! What is decided about a file holds for its other ranges, its later lines and its rejects.

use std::path::PathBuf;

use braidway::pipeline::{Report, Status};
use braidway::testing::Collector;
use braidway::{Csv, Engine, Error, Pipeline};
use braidway_testbed::{TestDatabase, on_both_databases};
use jiff::civil::Date;
use serde::{Deserialize, Serialize};

use crate::assert_says;
use crate::rows::write_old;

on_both_databases!(
    a_proof_in_the_last_range_decides_the_first_through_crashes,
    added_lines_are_read_as_the_earlier_ones_or_refused,
    rejects_are_retried_and_mended_as_their_file_was_read,
);

#[derive(Clone, Serialize, Deserialize)]
struct Sale {
    amount: f64,
    day: Date,
}

struct Sales {
    engine: Engine,
    path: PathBuf,
    seen: Collector<Sale>,
}

impl Sales {
    async fn new(database: &TestDatabase) -> Self {
        Self {
            engine: Engine::open(database.url()).await.unwrap(),
            path: database.folder().join("sales.csv"),
            seen: Collector::new(),
        }
    }

    /// Rejects the sales of `limit` or more, after a durable edge.
    async fn load(&self, csv: Csv<Sale>, limit: f64) -> Result<Report, Error> {
        let check = move |sale: Sale| Some(sale).filter(|it| it.amount < limit).ok_or("large");
        let sales = Pipeline::read("sales", csv).durable("edge");
        let sales = sales
            .try_map("check", check)
            .write("seen", self.seen.clone());
        sales.run(&self.engine).await
    }

    fn seen(&self) -> Vec<String> {
        let show = |sale: &Sale| format!("{} {}", sale.amount, sale.day);
        self.seen.items().iter().map(show).collect()
    }
}

async fn a_proof_in_the_last_range_decides_the_first_through_crashes(database: &TestDatabase) {
    let sales = Sales::new(database).await;
    let early = format!("1.234;03/04/2024;{};\n", "x".repeat(16 << 10)).repeat(300);
    let load = |engine| {
        let read = Pipeline::read("sales", Csv::<Sale>::open(&sales.path)).chunk_size(100);
        read.write("seen", sales.seen.clone()).run(engine)
    };
    write_old(&sales.path, format!("amount;day;pad\n{early}"));
    let error = load(&sales.engine).await.unwrap_err();
    assert_says(&error.to_string(), "`day_first`");
    assert_eq!(sales.seen(), [""; 0]);

    write_old(
        &sales.path,
        format!("amount;day;pad\n{early}7,25;21/03/2024;;\n"),
    );
    let crashed = load(&sales.engine).crash_after_commit(2).await;
    assert_eq!(crashed.unwrap().status, Status::Stopped);
    let other = Engine::open(database.url()).await.unwrap();
    load(&other).await.unwrap();

    let expected = [&["1234 2024-04-03"; 300][..], &["7.25 2024-03-21"]];
    assert_eq!(sales.seen(), expected.concat());
}

async fn added_lines_are_read_as_the_earlier_ones_or_refused(database: &TestDatabase) {
    let sales = Sales::new(database).await;
    let mut text = "amount;day\n".to_owned();
    let mut add = async |line, csv| {
        text += line;
        write_old(&sales.path, &text);
        sales.load(csv, f64::MAX).await
    };
    let csv = || Csv::open(&sales.path);
    add("1.234;21/03/2024\n", csv()).await.unwrap();
    add("2.345;03/04/2024\n", csv()).await.unwrap();

    let error = add("7,25;05/04/2024\n", csv()).await.unwrap_err();
    let cause = "was loaded with a decimal point, and now has `7,25` on line 4";
    assert_says(&error.to_string(), cause);
    let error = add("1;04/22/2024\n", csv().decimal_point()).await;
    assert_says(&error.unwrap_err().to_string(), "both are in use");
    let report = add("3.456;06/04/2024\n", csv().decimal_point().day_first()).await;

    assert_eq!(report.unwrap().account.rejected, 2);
    assert_eq!(
        sales.seen(),
        ["1.234 2024-03-21", "2.345 2024-04-03", "3.456 2024-04-06"]
    );
}

async fn rejects_are_retried_and_mended_as_their_file_was_read(database: &TestDatabase) {
    let sales = Sales::new(database).await;
    let engine = &sales.engine;
    let bad = "x;05/04/2024;a\\;b;\n";
    write_old(
        &sales.path,
        format!("7,25;21/03/2024;;\n1.234;03/04/2024;a\\;b;\n{bad}"),
    );
    let csv = || {
        let csv = Csv::open(&sales.path).columns(["amount", "day", "note"]);
        csv.backslash_escapes(true)
    };
    let run = sales.load(csv(), 100.0).await.unwrap().run.unwrap();

    engine.retry_rejects(run).await.unwrap();
    sales.load(csv(), f64::MAX).await.unwrap();
    let mut exported = Vec::new();
    engine
        .export_records(run, None, &mut exported)
        .await
        .unwrap();
    assert_eq!(exported, format!("amount;day;note\n{bad}").as_bytes());

    let mended = b"amount,day,note\n2.345,05/04/2024,\n";
    engine.mend_rejects(run, None, mended).await.unwrap();
    let report = sales.load(csv(), f64::MAX).await.unwrap();

    assert_eq!(report.account.rejected, 0);
    assert_eq!(
        sales.seen(),
        ["7.25 2024-03-21", "1234 2024-04-03", "2345 2024-04-05"]
    );
}
