//! Files as sinks: each item once, and nobody else's file touched.

use std::fs::{self, read_to_string};
use std::io::Write;
use std::path::Path;
use std::time::Duration;

use braidway::pipeline::{Complete, CsvFile, JsonLinesFile, Run};
use braidway::{Csv, Engine, Pipeline, Table, Transaction};
use braidway_testbed::{TestDatabase, on_both_databases};
use serde::Serialize;
use tokio::process::Child;

use crate::numbers::{Load, Number};
use crate::peer;

on_both_databases!(
    files_hold_each_item_once_however_often_their_writers_are_killed,
    a_file_that_is_not_the_runs_is_left_alone,
    a_resumed_run_cuts_off_only_what_it_did_not_commit,
    a_finished_file_is_continued_or_once_moved_begun_again,
    finishing_cuts_off_lines_that_no_commit_followed,
    a_writer_that_finds_its_run_finished_adds_nothing,
);

on_sqlite!(
    csv_cells_are_quoted_and_formulas_disarmed,
    csv_text_that_cannot_run_reads_back_as_it_was,
);

const COUNT: i64 = 40_000;

fn export(folder: &Path) -> Pipeline<Number, Complete> {
    Pipeline::read("numbers", Csv::open(folder.join("numbers.csv")))
        .durable("edge")
        .write("lines", JsonLinesFile::create(folder.join("out.jsonl")))
        .write("table", CsvFile::create(folder.join("out.csv")))
}

fn assert_exported(folder: &Path) {
    let json = read_to_string(folder.join("out.jsonl")).unwrap();
    let parse = |line| serde_json::from_str::<Number>(line).unwrap().n;
    assert!(json.lines().map(parse).eq(1..=COUNT));
    let csv = read_to_string(folder.join("out.csv")).unwrap();
    let records = csv.strip_prefix("n\n").unwrap().lines();
    assert!(
        records
            .map(|line| line.parse::<i64>().unwrap())
            .eq(1..=COUNT)
    );
}

/// Starts this test again, as a process that exports until it is killed.
fn writer(database: &TestDatabase) -> Child {
    let test =
        "file_sinks::files_hold_each_item_once_however_often_their_writers_are_killed::sqlite";
    let settings = (database.url(), database.folder());
    peer::command(test, settings).spawn().unwrap()
}

async fn files_hold_each_item_once_however_often_their_writers_are_killed(database: &TestDatabase) {
    if let Some((url, folder)) = peer::settings::<(String, String)>() {
        // A killed process cleans nothing up.
        fs::remove_dir_all(database.folder()).unwrap();
        let engine = Engine::open(url).await.unwrap();
        export(folder.as_ref())
            .run(&engine)
            .workers(1)
            .await
            .unwrap();
        return;
    }
    let load = Load::new(database, COUNT).await;
    let size = || fs::metadata(database.folder().join("out.jsonl")).map_or(0, |file| file.len());

    // The first file grows before the second is written, and well before the commit.
    for past in [0, 100_000, 250_000] {
        let mut writers = [writer(database), writer(database)];
        while size() <= past {
            for writer in &mut writers {
                assert!(
                    writer
                        .try_wait()
                        .unwrap()
                        .is_none_or(|status| status.success())
                );
            }
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        for writer in &mut writers {
            writer.kill().await.unwrap();
        }
    }
    let report = export(database.folder()).run(&load.engine).await.unwrap();

    assert_eq!(report.account.written, COUNT as u64);
    assert_exported(database.folder());
}

async fn a_file_that_is_not_the_runs_is_left_alone(database: &TestDatabase) {
    let (load, out) = (Load::new(database, 2).await, database.folder().join("out"));
    let run = || {
        load.read()
            .write("out", CsvFile::create(&out))
            .run(&load.engine)
    };
    let assert_refused = async |run: Run<'_>, content: &str| {
        let message = run.await.unwrap_err().to_string();
        assert!(message.contains("not this run's"), "{message}");
        assert_eq!(read_to_string(&out).unwrap(), content);
    };

    fs::write(&out, "precious").unwrap();
    assert_refused(run(), "precious").await;
    fs::remove_file(&out).unwrap();
    run().await.unwrap();

    let another = || {
        let pipeline = load.read().write("out", CsvFile::create(&out));
        pipeline.run(&load.engine).run_key("another")
    };
    fs::write(&load.file, "n\n3\n").unwrap();
    assert_refused(another(), "n\n1\n2\n").await;
    fs::remove_file(&out).unwrap();
    another().await.unwrap();
    assert_eq!(read_to_string(&out).unwrap(), "n\n3\n");
}

async fn a_resumed_run_cuts_off_only_what_it_did_not_commit(database: &TestDatabase) {
    let (load, folder) = (Load::new(database, COUNT).await, database.folder());
    let fail_late = async |_: &mut Transaction, numbers: &[Number]| match numbers[0].n {
        ..10_000 => Ok(()),
        _ => Err("enough".into()),
    };
    let run = export(folder)
        .write_with("fail", fail_late)
        .run(&load.engine);
    run.workers(1).await.unwrap_err();
    let out = folder.join("out.jsonl");
    let committed = read_to_string(&out).unwrap();

    for other in [&committed[..10], &"x".repeat(committed.len() + 1)] {
        fs::write(&out, other).unwrap();
        let message = export(folder)
            .run(&load.engine)
            .await
            .unwrap_err()
            .to_string();
        assert!(message.contains("no longer begins"), "{message}");
        assert!(read_to_string(&out).unwrap() == other);
    }
    write!(
        fs::File::create(&out).unwrap(),
        "{committed}{{\"n\":1}}\n{{\"n"
    )
    .unwrap();
    export(folder).run(&load.engine).await.unwrap();

    assert_exported(folder);
}

async fn a_finished_file_is_continued_or_once_moved_begun_again(database: &TestDatabase) {
    let (load, out) = (Load::new(database, 2).await, database.folder().join("out"));
    let run_with = async |more: &str| {
        let input = fs::File::options().append(true).open(&load.file);
        input.unwrap().write_all(more.as_bytes()).unwrap();
        let pipeline = load.read().filter("small", |it| it.n < 9);
        pipeline
            .write("out", CsvFile::create(&out))
            .run(&load.engine)
            .await
            .unwrap();
        read_to_string(&out).ok()
    };

    assert_eq!(run_with("").await.unwrap(), "n\n1\n2\n");
    assert_eq!(run_with("3\n").await.unwrap(), "n\n1\n2\n3\n");
    fs::remove_file(&out).unwrap();
    assert_eq!(run_with("9\n").await, None);
    assert_eq!(run_with("4\n").await.unwrap(), "n\n4\n");
    assert_eq!(run_with("5\n").await.unwrap(), "n\n4\n5\n");
}

async fn finishing_cuts_off_lines_that_no_commit_followed(database: &TestDatabase) {
    let (load, out) = (Load::new(database, 5).await, database.folder().join("out"));
    database
        .sql("CREATE TABLE small (n bigint CHECK (n < 4))")
        .await;

    // The file takes 4 and 5 before the table refuses them.
    let pipeline = load.read().write("out", CsvFile::create(&out));
    let pipeline = pipeline.write("store", Table::named("small"));
    let report = pipeline.run(&load.engine).await.unwrap();

    assert_eq!(report.account.rejected, 2);
    assert_eq!(read_to_string(&out).unwrap(), "n\n1\n2\n3\n");
}

async fn a_writer_that_finds_its_run_finished_adds_nothing(database: &TestDatabase) {
    let (load, out) = (Load::new(database, 2).await, database.folder().join("out"));
    let export = load.read().write("out", CsvFile::create(&out));
    export.run(&load.engine).await.unwrap();
    fs::write(&load.file, "n\n1\n2\n3\n").unwrap();

    // The file's turn comes in a commit that will not be made, with the run in this state.
    for (state, content) in [("finished", "n\n1\n2\n"), ("running", "n\n1\n2\n3\n")] {
        let overtake = async move |tx: &mut Transaction, _: &[Number]| {
            let query = tx.query("UPDATE braidway_run SET state = $1");
            query.bind(state).execute().await?;
            Ok(())
        };
        let late = load.read().write_with("overtake", overtake);
        let late = late.write("out", CsvFile::create(&out));
        let late = late.write_with("fence", async |_, _| Err("superseded".into()));

        let error = late.run(&load.engine).await.unwrap_err().to_string();

        assert!(error.contains("superseded"), "{error}");
        assert_eq!(read_to_string(&out).unwrap(), content);
    }
}

async fn csv_cells_are_quoted_and_formulas_disarmed(database: &TestDatabase) {
    #[derive(Serialize)]
    struct Row {
        text: Option<&'static str>,
        n: f64,
        list: [u8; 2],
    }
    let load = Load::new(database, 6).await;
    let (safe, exact) = (
        database.folder().join("safe"),
        database.folder().join("exact"),
    );
    let row = |Number { n }| Row {
        text: ["=1+1", "-2.5", "@a", "a \"b\"\nc"]
            .get(n as usize - 1)
            .copied(),
        n: if n == 6 { f64::NAN } else { -1.5 },
        list: [1, 2],
    };

    let pipeline = load
        .read()
        .map("row", row)
        .write("safe", CsvFile::create(&safe));
    let pipeline = pipeline.write("exact", CsvFile::create(&exact).verbatim());
    let report = pipeline.run(&load.engine).await.unwrap();

    assert_eq!(
        report.account.to_string(),
        "6 read = 5 written + 1 rejected"
    );
    let rows = ["'=1+1", "-2.5", "'@a", "\"a \"\"b\"\"\nc\"", ""]
        .map(|text| format!("{text},-1.5,\"[1,2]\"\n"));
    let expected = format!("text,n,list\n{}", rows.concat());
    assert_eq!(read_to_string(safe).unwrap(), expected);
    assert_eq!(read_to_string(exact).unwrap(), expected.replace('\'', ""));
}

async fn csv_text_that_cannot_run_reads_back_as_it_was(database: &TestDatabase) {
    #[derive(Clone, Serialize, serde::Deserialize)]
    struct Row {
        text: String,
    }
    let harmless = [
        "+44 (0)20 7946-0958",
        "-1,200.50",
        "-1e-3",
        "-5%",
        "-",
        " padded ",
        "'=1",
    ];
    let formulas = ["=1", "+A1", "-1+SUM(1)", "-2+3+cmd|' /C calc'!A0", "\t=1"];
    let (load, path) = (Load::new(database, 0).await, database.folder().join("out"));
    let row = |text: &&str| Row {
        text: (*text).to_owned(),
    };
    let rows = braidway::testing::source(harmless.iter().chain(&formulas).map(row).collect());
    let export = Pipeline::read("export", rows).write("file", CsvFile::create(&path));
    export.run(&load.engine).await.unwrap();

    let seen = braidway::testing::Collector::new();
    let import = Pipeline::read("import", braidway::Csv::<Row>::open(&path));
    let import = import
        .map("text", |row| row.text)
        .write("seen", seen.clone());
    import.run(&load.engine).await.unwrap();

    let texts: Vec<String> = seen.items();
    assert_eq!(texts[..harmless.len()], harmless);
    assert_eq!(texts[harmless.len()..], formulas.map(|it| format!("'{it}")));
}
