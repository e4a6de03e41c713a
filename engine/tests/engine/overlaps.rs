//! Files that several runs of one pipeline share.

use std::fs;

use braidway::pipeline::{Report, RunId, Status};
use braidway::{Csv, Error, Pipeline};
use braidway_testbed::{TestDatabase, on_both_databases};
use futures_util::future::join_all;

use crate::numbers::{Load, Number, store};

on_both_databases!(
    overlapping_inputs_load_each_file_once,
    copies_of_a_folder_that_diverge_load_each_file_once,
    lines_added_to_a_shared_file_load_once,
    a_file_of_an_unfinished_or_cancelled_run_is_refused,
    the_same_files_under_another_name_are_the_same_run,
    a_file_taken_out_before_it_was_read_is_not_skipped,
    runs_opened_at_once_load_each_file_once,
    identical_files_load_within_one_glob_and_in_another_pipeline,
    a_glob_of_many_files_skips_exactly_those_that_were_loaded,
);

/// Writes a file with a header and these rows.
fn write(load: &Load<'_>, name: &str, rows: &str) {
    let path = load.database.folder().join("in").join(name);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, format!("n\n{rows}")).unwrap();
}

fn read(load: &Load<'_>, pipeline: &str, pattern: &str) -> Pipeline<Number> {
    let path = load.database.folder().join("in").join(pattern);
    let source = match pattern.contains('*') {
        true => Csv::glob(path.display().to_string()),
        false => Csv::open(path),
    };
    Pipeline::read(pipeline, source)
}

async fn run(load: &Load<'_>, pattern: &str) -> Result<Report, Error> {
    store(read(load, "parts", pattern)).run(&load.engine).await
}

/// Leaves a run that has loaded its first record, and no other.
async fn leave_unfinished(load: &Load<'_>, pattern: &str) -> RunId {
    let call = store(read(load, "parts", pattern).chunk_size(1)).run(&load.engine);
    let report = call.crash_after_commit(1).await.unwrap();
    assert_eq!(report.account.written, 1);
    report.run.unwrap()
}

fn skipped(report: &Report) -> Vec<(&str, Option<RunId>)> {
    let all = report.skipped.iter();
    all.map(|skipped| (&*skipped.file.name, Some(skipped.loaded_by)))
        .collect()
}

async fn overlapping_inputs_load_each_file_once(database: &TestDatabase) {
    let load = Load::new(database, 0).await;
    for (name, rows) in [("a", "1\n"), ("b1", "2\n"), ("b2", "3\n"), ("c", "4\n")] {
        write(&load, name, rows);
    }
    let alone = run(&load, "a").await.unwrap().run;
    let narrow = run(&load, "b*").await.unwrap().run;

    let wide = run(&load, "*").await.unwrap();

    let shared = [("a", alone), ("b1", narrow), ("b2", narrow)];
    assert_eq!((skipped(&wide), wide.account.read), (shared.into(), 1));
    let again = run(&load, "*").await.unwrap();
    assert_eq!(again.status, Status::AlreadyFinished);
    assert_eq!(skipped(&again), shared);
    assert_eq!(skipped(&run(&load, "c").await.unwrap()), [("c", wide.run)]);
    load.assert_loaded(4).await;
}

async fn copies_of_a_folder_that_diverge_load_each_file_once(database: &TestDatabase) {
    let load = Load::new(database, 0).await;
    write(&load, "old/1", "1\n");
    write(&load, "new/1", "1\n");
    run(&load, "old/*").await.unwrap();
    run(&load, "new/*").await.unwrap();

    for (name, rows) in [
        ("old/2", "2\n"),
        ("new/2", "3\n"),
        ("old/3", "3\n"),
        ("new/3", "4\n"),
    ] {
        write(&load, name, rows);
        run(&load, &format!("{}/*", &name[..3])).await.unwrap();
    }

    load.assert_loaded(4).await;
}

async fn lines_added_to_a_shared_file_load_once(database: &TestDatabase) {
    let load = Load::new(database, 0).await;
    write(&load, "a", "1\n");
    write(&load, "b", "2\n");
    let narrow = run(&load, "b*").await.unwrap();
    run(&load, "*").await.unwrap();

    write(&load, "b", "2\n3\n");
    run(&load, "*").await.unwrap();
    run(&load, "b*").await.unwrap();

    write(&load, "backup", "2\n");
    let backup = run(&load, "backup").await.unwrap();
    assert_eq!(skipped(&backup), [("backup", narrow.run)]);
    load.assert_loaded(3).await;
}

async fn a_file_of_an_unfinished_or_cancelled_run_is_refused(database: &TestDatabase) {
    let load = Load::new(database, 0).await;
    for (name, rows) in [
        ("a1", "1\n"),
        ("a2", ""),
        ("b1", "2\n3\n"),
        ("b2", ""),
        ("b3", "4\n"),
    ] {
        write(&load, name, rows);
    }
    let other = leave_unfinished(&load, "b*").await;
    let refused = async |remedy| {
        let error = run(&load, "*").await.unwrap_err().to_string();
        for part in ["/b1: ", &format!("run {other} "), remedy] {
            assert!(error.contains(part), "{error}");
        }
    };

    refused("finish that run first").await;
    load.engine.cancel_run(other).await.unwrap();
    refused("was cancelled").await;

    // A file without records is nobody's, and nor is one that a cancelled run had not begun.
    assert_eq!(skipped(&run(&load, "b[23]*").await.unwrap()), []);
    database
        .sql("DELETE FROM numbers WHERE n = 2; UPDATE total SET sum = sum - 2")
        .await;
    load.engine.delete_run(other).await.unwrap();
    run(&load, "*").await.unwrap();
    load.assert_loaded(4).await;
}

async fn the_same_files_under_another_name_are_the_same_run(database: &TestDatabase) {
    let load = Load::new(database, 0).await;
    write(&load, "old/a", "1\n2\n");
    write(&load, "old/b", "3\n");
    write(&load, "one", "4\n5\n");
    let runs = [
        leave_unfinished(&load, "old/*").await,
        leave_unfinished(&load, "one").await,
    ];
    let folder = database.folder().join("in");
    fs::rename(folder.join("old"), folder.join("new")).unwrap();
    fs::rename(folder.join("one"), folder.join("other")).unwrap();

    for (pattern, before) in ["ne*/*", "other"].into_iter().zip(runs) {
        let report = run(&load, pattern).await.unwrap();
        assert_eq!(
            (report.run, report.status),
            (Some(before), Status::Finished)
        );
    }
    load.assert_loaded(5).await;
}

async fn a_file_taken_out_before_it_was_read_is_not_skipped(database: &TestDatabase) {
    let load = Load::new(database, 0).await;
    write(&load, "a1", "1\n");
    write(&load, "a2", "2\n");
    leave_unfinished(&load, "a*").await;
    let folder = database.folder().join("in");
    fs::rename(folder.join("a2"), folder.join("b")).unwrap();

    run(&load, "a*").await.unwrap();
    run(&load, "b").await.unwrap();

    load.assert_loaded(2).await;
}

async fn runs_opened_at_once_load_each_file_once(database: &TestDatabase) {
    let load = Load::new(database, 0).await;
    let mut rivals = Vec::new();
    for n in 2..=5 {
        write(&load, &format!("{n}/shared"), "1\n");
        write(&load, &format!("{n}/own"), &format!("{n}\n"));
        let engine = braidway::Engine::open(database.url()).await.unwrap();
        rivals.push((engine, format!("{n}/*")));
    }

    let start = |(engine, pattern): &'_ (_, String)| {
        let (engine, pipeline) = (
            braidway::Engine::clone(engine),
            read(&load, "parts", pattern),
        );
        async move { store(pipeline).run(&engine).await }
    };
    let outcomes = join_all(rivals.iter().map(start)).await;

    assert!(outcomes.iter().any(Result::is_ok));
    for (outcome, (_, pattern)) in outcomes.into_iter().zip(&rivals) {
        if let Err(error) = outcome {
            assert!(error.to_string().contains("has not finished it"), "{error}");
            run(&load, pattern).await.unwrap();
        }
    }
    load.assert_loaded(5).await;
}

async fn identical_files_load_within_one_glob_and_in_another_pipeline(database: &TestDatabase) {
    let load = Load::new(database, 0).await;
    write(&load, "monday", "1\n");
    write(&load, "tuesday", "1\n");

    assert_eq!(run(&load, "*").await.unwrap().account.written, 2);
    let other = store(read(&load, "other", "monday")).run(&load.engine);
    assert_eq!(other.await.unwrap().account.written, 1);
}

async fn a_glob_of_many_files_skips_exactly_those_that_were_loaded(database: &TestDatabase) {
    let load = Load::new(database, 0).await;
    (1..=200).for_each(|n| write(&load, &n.to_string(), &format!("{n}\n")));
    run(&load, "*[02468]").await.unwrap();

    assert_eq!(run(&load, "*").await.unwrap().skipped.len(), 100);
    load.assert_loaded(200).await;
}
