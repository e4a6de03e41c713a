//! A storage that fails, and folders that cannot be written.

use std::io;
use std::path::Path;
use std::sync::mpsc;

use braidway::pipeline::{Account, CsvFile, JsonLinesFile, Outage, Status};
use braidway::{Engine, Lines, Pipeline, testing};
use braidway_connectors::ParquetFiles;
use braidway_testbed::{TestDatabase, on_both_databases};
use futures_util::StreamExt;
use tokio::sync::oneshot;

use crate::memory::Memory;
use crate::place::Place;
use crate::{Number, assert_says, below, number, numbers};

on_both_databases!(
    an_error_at_any_step_stops_the_run_and_loses_nothing,
    an_outage_at_any_step_is_waited_out,
    a_part_that_was_swept_away_before_its_commit_is_staged_again,
    a_committed_part_that_is_missing_stops_the_run,
    a_part_is_missing_even_where_the_run_was_tried_before,
    an_unfinished_run_does_not_go_on_in_another_folder,
);

async fn latest(engine: &Engine) -> Account {
    let run = engine.runs(None).boxed().next().await;
    run.unwrap().unwrap().progress.account
}

/// Makes a file grow to the numbers below `count`. It is watched, so its run never finishes.
fn growing(file: &Path, count: i64) -> Pipeline<Number> {
    std::fs::write(
        file,
        String::from_iter((0..count).map(|n| format!("{n}\n"))),
    )
    .unwrap();
    let lines = Pipeline::read("export", Lines::open(file).watch());
    lines.map("parse", |line: String| number(line.parse().unwrap()))
}

/// Fails the first step of a run, then the second of another, and so on.
async fn fail_each_step(database: &TestDatabase, is_outage: bool) {
    let engine = Engine::open(database.url()).await.unwrap();
    for step in 0.. {
        let (place, memory) = Place::in_memory();
        let (mut steps, (failed, has_failed)) = (0.., mpsc::channel());
        memory.on_step(move |_, _| {
            if steps.next() != Some(step) {
                return Ok(());
            }
            failed.send(()).unwrap();
            Err(match is_outage {
                true => io::Error::other(Outage::new("it is down")),
                false => io::Error::other("it is broken"),
            })
        });
        let run = || {
            let export = numbers(&format!("export {step}"), 20).write("out", place.parquet());
            // So each chunk has a commit of its own.
            export.run(&engine).crash_after_commit(9)
        };
        let outcome = run().await;
        memory.heal();
        let has_failed = has_failed.try_recv().is_ok();
        if has_failed && !is_outage {
            assert_says(outcome.unwrap_err(), "it is broken");
            let committed = latest(&engine).await.written;
            assert!(below(committed as i64).starts_with(&place.numbers()));
            run().await.unwrap();
        } else {
            assert_eq!(outcome.unwrap().status, Status::Finished);
        }
        assert_eq!((place.numbers(), place.staged()), (below(20), vec![]));
        if !has_failed {
            return assert!(step > 15, "only {step} steps");
        }
    }
}

async fn an_error_at_any_step_stops_the_run_and_loses_nothing(database: &TestDatabase) {
    fail_each_step(database, false).await;
}

async fn an_outage_at_any_step_is_waited_out(database: &TestDatabase) {
    fail_each_step(database, true).await;
}

async fn a_part_that_was_swept_away_before_its_commit_is_staged_again(database: &TestDatabase) {
    let engine = Engine::open(database.url()).await.unwrap();
    let (place, memory) = Place::in_memory();
    let ((frozen, is_frozen), (thaw, is_thawed)) = (oneshot::channel(), mpsc::channel());
    let mut frozen = Some(frozen);
    memory.on_step(move |step, address| {
        if step == "has put" && address.ends_with("/1") {
            frozen.take().unwrap().send(address.to_owned()).unwrap();
            is_thawed.recv().unwrap()
        }
        Ok(())
    });
    // What a process does that takes this one for dead.
    let sweep = async {
        let staged = is_frozen.await.unwrap();
        let void =
            r#"UPDATE braidway_file SET proof = replace(proof, '"number":1,', '"number":0,')"#;
        database.sql(void).await;
        memory.take(&staged).unwrap();
        thaw.send(()).unwrap();
    };
    let run = numbers("export", 10).write("out", place.parquet());
    tokio::join!(run.run(&engine), sweep).0.unwrap();
    assert_eq!((place.numbers(), place.staged()), (below(10), vec![]));
}

async fn a_committed_part_that_is_missing_stops_the_run(database: &TestDatabase) {
    let engine = Engine::open(database.url()).await.unwrap();
    let (ours, another_machine) = (Place::local(), Place::local());
    let run = |place: &Place| {
        numbers("export", 20)
            .write("out", place.parquet())
            .run(&engine)
    };
    // All that is left is to publish the last part.
    run(&ours).crash_after_commit(2).await.unwrap();

    let error = run(&another_machine).await.unwrap_err();
    assert_says(error, "this part has committed and is missing");
    run(&ours).await.unwrap();
    assert_eq!(
        (ours.numbers(), another_machine.numbers()),
        (below(20), vec![])
    );
}

async fn a_part_is_missing_even_where_the_run_was_tried_before(database: &TestDatabase) {
    let engine = Engine::open(database.url()).await.unwrap();
    // They have the same address.
    let (ours, another_machine) = (Place::in_memory().0, Place::in_memory().0);
    let export = |place: &Place| numbers("export", 20).write("out", place.parquet());
    let tried = export(&another_machine).write_with("after", async |_, _| Err("no".into()));
    tried.run(&engine).await.unwrap_err();
    assert_eq!(another_machine.staged_parts(), 1);
    export(&ours)
        .run(&engine)
        .crash_after_commit(2)
        .await
        .unwrap();

    let error = export(&another_machine).run(&engine).await.unwrap_err();
    assert_says(error, "this part has committed and is missing");
    export(&ours).run(&engine).await.unwrap();
    assert_eq!(ours.numbers(), below(20));
}

async fn an_unfinished_run_does_not_go_on_in_another_folder(database: &TestDatabase) {
    let engine = Engine::open(database.url()).await.unwrap();
    let (ours, other, link) = (
        Place::local(),
        Place::local(),
        database.folder().join("link"),
    );
    // As a relative path does, it names another folder from one call to the next.
    let point_at = |place: &Place| {
        std::fs::create_dir_all(place.folder()).unwrap();
        drop(std::fs::remove_file(&link));
        std::os::unix::fs::symlink(place.folder(), &link).unwrap();
    };
    let input = tempfile::NamedTempFile::new().unwrap();
    let run = |count| {
        let export = growing(input.path(), count).write("out", ParquetFiles::create(&link));
        export.run(&engine).until_idle()
    };
    point_at(&ours);
    run(10).await.unwrap();

    point_at(&other);
    assert_says(run(20).await.unwrap_err(), "has begun in another folder");
    // The same folder under another name is none.
    std::fs::remove_dir(other.folder()).unwrap();
    std::fs::rename(ours.folder(), other.folder()).unwrap();
    run(20).await.unwrap();
    assert_eq!(other.numbers(), below(20));
}

#[tokio::test]
async fn a_sink_that_has_begun_parts_does_not_go_on_in_a_file() {
    let (engine, place) = (testing::engine().await.unwrap(), Place::in_memory().0);
    let input = tempfile::NamedTempFile::new().unwrap();
    let run = |count, path: String| {
        let sink = JsonLinesFile::create(path).storage(place.storage.clone());
        growing(input.path(), count)
            .write("out", sink)
            .run(&engine)
            .until_idle()
    };
    run(10, place.folder()).await.unwrap();
    let file = tempfile::NamedTempFile::new().unwrap();
    for content in ["", "theirs"] {
        std::fs::write(&file, content).unwrap();
        let error = run(20, file.path().display().to_string())
            .await
            .unwrap_err();
        assert_says(
            error,
            "has begun a folder of parts in this run; restore its address",
        );
    }
}

#[tokio::test]
async fn an_address_without_a_storage_is_an_error_and_no_local_folder() {
    let (engine, address) = (testing::engine().await.unwrap(), "s3://lake/out");
    for count in [0, 5] {
        for export in [
            numbers("lines", count).write("out", JsonLinesFile::create(address)),
            numbers("table", count).write("out", CsvFile::create(address)),
            numbers("columns", count).write("out", ParquetFiles::create(address)),
        ] {
            let error = export.run(&engine).await.unwrap_err();
            assert_says(&error, "s3://lake/out: this is an address, and no storage");
        }
    }
    assert!(!std::fs::exists("s3:").unwrap());
}

#[tokio::test]
async fn a_folder_that_cannot_take_parts_is_refused_before_any_commit() {
    let engine = testing::engine().await.unwrap();
    let file = tempfile::NamedTempFile::new().unwrap();
    for (folder, words) in [
        ("mem://me:hunter2@lake/out", "has credentials in it"),
        (file.path().to_str().unwrap(), "Not a directory"),
    ] {
        let sink = ParquetFiles::create(folder).storage(Memory::default());
        let shown = format!("{sink:?}");
        let run = numbers("export", 5).write("out", sink).run(&engine);
        let error = run.await.unwrap_err().to_string();
        assert_says(&error, words);
        assert!(!(shown + &error).contains("hunter2"));
        assert_eq!(latest(&engine).await.read, 0);
    }
}
