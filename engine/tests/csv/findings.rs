//! What is decided about a file holds for its other ranges, its later lines and its rejects.

use std::path::PathBuf;

use braidway::pipeline::{Report, Status};
use braidway::testing::Collector;
use braidway::{Csv, Engine, Error, Pipeline};
use braidway_testbed::{TestDatabase, on_both_databases};
use jiff::civil::Date;
use serde::{Deserialize, Serialize};

use crate::rows::write_old;
use crate::{Item, assert_says, file};

on_both_databases!(
    a_proof_in_the_last_range_decides_the_first_through_crashes,
    added_lines_are_read_as_the_earlier_ones_or_refused,
    rejects_are_retried_and_mended_as_their_file_was_read,
    a_column_that_was_listed_as_text_is_not_guessed_at,
    a_later_delimiter_overrules_the_stored_one,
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

#[derive(Clone, Deserialize)]
struct Amount<T> {
    amount: T,
}

/// Loads the amounts that pass, and rejects the others.
async fn amounts<T: Item + Clone + Sync>(
    engine: &Engine,
    csv: Csv<Amount<T>>,
    passes: fn(&T) -> bool,
) -> (Report, Vec<T>) {
    let seen = Collector::new();
    let check = move |row: Amount<T>| Some(row).filter(|it| passes(&it.amount)).ok_or("held");
    let rows = Pipeline::read("amounts", csv).try_map("check", check);
    let report = rows.write("seen", seen.clone()).run(engine).await.unwrap();
    (
        report,
        seen.items().into_iter().map(|it| it.amount).collect(),
    )
}

async fn a_column_that_was_listed_as_text_is_not_guessed_at(database: &TestDatabase) {
    let Sales { engine, path, .. } = Sales::new(database).await;
    write_old(&path, "id;amount\n1;7,25\n2;1.234\n3;12\n4;0\n");
    let (report, _) = amounts::<String>(&engine, Csv::open(&path), |it| it == "0").await;
    let run = report.run.unwrap();

    engine.retry_rejects(run).await.unwrap();
    assert_eq!(
        amounts::<f64>(&engine, Csv::open(&path), |_| true).await.1,
        [12.0]
    );
    engine.retry_rejects(run).await.unwrap();
    let set = Csv::open(&path).decimal_comma();
    assert_eq!(
        amounts::<f64>(&engine, set, |_| true).await.1,
        [7.25, 1234.0]
    );
}

async fn a_later_delimiter_overrules_the_stored_one(database: &TestDatabase) {
    let Sales { engine, path, .. } = Sales::new(database).await;
    write_old(&path, "Meier;7,25\nAl;1,0\n");
    let csv = |delimiter| {
        Csv::open(&path)
            .columns(["name", "amount"])
            .delimiter(delimiter)
    };
    let (report, _) = amounts::<String>(&engine, csv(b','), |it| it == "0").await;

    engine.retry_rejects(report.run.unwrap()).await.unwrap();
    assert_eq!(
        amounts::<String>(&engine, csv(b';'), |_| true).await.1,
        ["7,25"]
    );
}

/// Nothing is stored of a file with commas between cells of text, as of any that an earlier version listed.
#[tokio::test]
async fn a_file_without_findings_has_decimal_points_and_no_commas() {
    let engine = braidway::testing::engine().await.unwrap();
    let file = file("id,amount\n0,0\n1,\"7,25\"\n2,1.234\n3,\"1,234\"\n4,\"1,234.5\"\n");
    let (report, _) = amounts::<String>(&engine, Csv::open(file.path()), |it| it == "0").await;

    engine.retry_rejects(report.run.unwrap()).await.unwrap();
    let (report, seen) = amounts::<f64>(&engine, Csv::open(file.path()), |_| true).await;
    assert_eq!((report.account.rejected, seen), (3, vec![1.234]));
}
