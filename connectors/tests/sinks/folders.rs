//! What a folder of parts holds through crashes, and when it is shared.

use std::sync::Arc;

use braidway::pipeline::{CsvFile, Items, JsonLinesFile, Sink, SinkContext, Slice, Status};
use braidway::source::{Column, ColumnType};
use braidway::{BoxError, Csv, Engine, Pipeline, Table, Transaction, testing};
use braidway_testbed::{TestDatabase, on_both_databases};
use parking_lot::Mutex;

use crate::place::Place;
use crate::readers::assert_numbers;
use crate::{Number, assert_says, below, number, numbers};

on_both_databases!(
    local_parts_appear_once_and_in_order_through_crashes,
    a_run_that_never_finishes_removes_what_did_not_commit,
    processes_that_share_a_run_write_each_item_once_and_in_order,
    an_item_that_another_sink_refuses_is_in_no_part,
    a_late_publish_does_not_bring_back_a_part_that_was_taken,
    runs_and_databases_share_a_folder_and_touch_nothing_else,
    parts_with_other_columns_are_not_added_to_a_folder,
    text_goes_to_a_storage_as_parts,
);

async fn open(database: &TestDatabase) -> Engine {
    Engine::open(database.url()).await.unwrap()
}

pub(crate) async fn crash_at_every_commit(engine: &Engine, place: &Place) {
    let run = || {
        numbers("export", 50)
            .write("out", place.parquet())
            .run(engine)
    };
    for commits in 1..=5 {
        let report = run().crash_after_commit(1).await.unwrap();
        assert_eq!(report.account.written, commits as u64 * 10);
        // The last commit's part waits for the next call.
        assert_eq!(place.numbers(), below((commits - 1) * 10));
        assert_eq!(place.staged_parts(), 1);
    }
    assert_eq!(run().await.unwrap().status, Status::Finished);
    assert_eq!((place.numbers(), place.staged()), (below(50), vec![]));
}

async fn local_parts_appear_once_and_in_order_through_crashes(database: &TestDatabase) {
    crash_at_every_commit(&open(database).await, &Place::local()).await;
}

#[tokio::test]
#[ignore = "needs DuckDB and pyarrow; run scripts/test"]
async fn no_reader_sees_a_part_that_is_staged() {
    let (engine, place) = (testing::engine().await.unwrap(), Place::local());
    let export = numbers("export", 50).write("out", place.parquet());
    export.run(&engine).crash_after_commit(4).await.unwrap();
    assert_eq!(place.staged_parts(), 1);
    assert_numbers(&place.folder(), 30);
}

async fn a_run_that_never_finishes_removes_what_did_not_commit(database: &TestDatabase) {
    let (engine, place) = (open(database).await, Place::local());
    let input = testing::source((0..10).map(number).collect()).endless();
    let export = || Pipeline::read("export", input.clone()).write("out", place.parquet());
    for _ in 0..3 {
        let failing = export().write_with("after", async |_, _| Err("no commit".into()));
        failing.run(&engine).await.unwrap_err();
        assert_eq!((place.numbers(), place.staged_parts()), (vec![], 1));
    }
    // As if the last had been killed while it wrote.
    let staged = place.staged().into_iter().find(|it| it.ends_with("/3"));
    let (staging, _) = staged.as_ref().unwrap().rsplit_once('/').unwrap();
    std::fs::write(format!("{staging}/.3.0123456789abcdef.tmp"), "PAR").unwrap();

    export().run(&engine).until_idle().await.unwrap();
    assert_eq!((place.numbers(), place.staged_parts()), (below(10), 0));
}

pub(crate) async fn share_a_run(database: &TestDatabase, place: &Place) {
    let engines = [open(database).await, open(database).await];
    let [one, other] = engines.each_ref().map(|engine| {
        let export = numbers("export", 300).durable("edge");
        export.write("out", place.parquet()).run(engine).workers(2)
    });
    tokio::try_join!(one, other).unwrap();
    assert_eq!((place.numbers(), place.staged()), (below(300), vec![]));
}

async fn processes_that_share_a_run_write_each_item_once_and_in_order(database: &TestDatabase) {
    share_a_run(database, &Place::local()).await;
}

async fn an_item_that_another_sink_refuses_is_in_no_part(database: &TestDatabase) {
    let (engine, place) = (open(database).await, Place::local());
    let table = "CREATE TABLE numbers (n bigint PRIMARY KEY CHECK (n % 7 > 0), half float8)";
    database.sql(table).await;
    database.sql("INSERT INTO numbers VALUES (25, 0)").await;
    let export = numbers("export", 40).write("out", place.parquet());
    let export = export.write("store", Table::named("numbers"));
    export.run(&engine).await.unwrap();

    let kept = Vec::from_iter((0..40).filter(|&n| n % 7 > 0 && n != 25));
    assert_eq!((place.numbers(), place.staged()), (kept, vec![]));
}

type Call = (SinkContext, Vec<u8>);

/// Keeps the calls of `publish` that it passes on.
struct Spy<S>(S, Arc<Mutex<Vec<Call>>>);

impl<S: Sink<Number>> Sink<Number> for Spy<S> {
    type Prepared = S::Prepared;

    fn prepare(&self, on: &SinkContext, items: &Items<Number>) -> Result<S::Prepared, BoxError> {
        self.0.prepare(on, items)
    }

    async fn stage(
        &self,
        context: &SinkContext,
        slices: &[Slice<'_, S::Prepared>],
    ) -> Result<Option<Vec<u8>>, BoxError> {
        self.0.stage(context, slices).await
    }

    async fn write(
        &self,
        context: &SinkContext,
        tx: &mut Transaction,
        slices: &[Slice<'_, S::Prepared>],
    ) -> Result<(), BoxError> {
        self.0.write(context, tx, slices).await
    }

    async fn publish(&self, context: &SinkContext, token: &[u8]) -> Result<(), BoxError> {
        self.1.lock().push((context.clone(), token.to_vec()));
        self.0.publish(context, token).await
    }

    async fn finish(&self, context: &SinkContext, tx: &mut Transaction) -> Result<(), BoxError> {
        self.0.finish(context, tx).await
    }
}

pub(crate) async fn publish_late(engine: &Engine, place: &Place) {
    let calls = Arc::new(Mutex::new(Vec::new()));
    let run = || {
        let spy = Spy(place.parquet(), calls.clone());
        numbers("late", 30).write("out", spy).run(engine)
    };
    for (commits, published) in [(2, 0..10), (9, 10..30)] {
        run().crash_after_commit(commits).await.unwrap();
        let calls = calls.lock().clone();
        for expected in [Vec::from_iter(published), vec![]] {
            for (context, token) in &calls {
                place.parquet().publish(context, token).await.unwrap();
            }
            assert_eq!(place.numbers(), expected);
            for name in place.names() {
                place.location().join(&name).delete().unwrap();
            }
        }
    }
    assert_eq!(place.staged(), [""; 0]);
}

async fn a_late_publish_does_not_bring_back_a_part_that_was_taken(database: &TestDatabase) {
    publish_late(&open(database).await, &Place::local()).await;
}

async fn runs_and_databases_share_a_folder_and_touch_nothing_else(database: &TestDatabase) {
    let (engine, place) = (open(database).await, Place::local());
    let elsewhere = testing::engine().await.unwrap();
    let theirs = ["part-00000.parquet", "here", "1", ".1.0.tmp"];
    for name in theirs {
        place.location().join(name).put(name.into()).unwrap();
    }
    let export = |name| numbers(name, 20).write("out", place.parquet());

    // Its part waits, while runs with the same name and with the same id begin and finish.
    let first = export("export").run(&engine);
    first.crash_after_commit(1).await.unwrap();
    export("export").run(&elsewhere).await.unwrap();
    export("another").run(&engine).await.unwrap();
    export("export").run(&engine).await.unwrap();

    for name in theirs {
        assert_eq!(place.read(name), name.as_bytes());
        place.location().join(name).delete().unwrap();
    }
    assert_eq!(
        (place.numbers(), place.staged()),
        (below(20).repeat(3), vec![])
    );
}

async fn parts_with_other_columns_are_not_added_to_a_folder(database: &TestDatabase) {
    let (engine, place) = (open(database).await, Place::local());
    let export = |name| numbers(name, 30).write("out", place.parquet());
    let first = export("export").run(&engine);
    first.crash_after_commit(1).await.unwrap();

    for name in ["export", "another"] {
        let changed = place
            .parquet()
            .column(Column::new("half", ColumnType::Text));
        let changed = numbers(name, 30).write("out", changed).run(&engine);
        assert_says(changed.await.unwrap_err(), "have other columns than part-");
    }
    export("export").run(&engine).await.unwrap();
    assert_eq!(place.numbers(), below(30));
}

pub(crate) async fn write_text(engine: &Engine, place: &Place) {
    let run = || {
        let lines = JsonLinesFile::create(place.folder()).storage(place.storage.clone());
        let table = CsvFile::create(place.folder() + "/").storage(place.storage.clone());
        let export = numbers("text", 21).write("lines", lines);
        export.write("table", table).run(engine)
    };
    while run().crash_after_commit(1).await.unwrap().status == Status::Stopped {}

    let parts = |extension| {
        let names = place
            .names()
            .into_iter()
            .filter(|it| it.ends_with(extension));
        Vec::from_iter(names.map(|name| String::from_utf8(place.read(&name)).unwrap()))
    };
    let (lines, tables) = (parts(".jsonl"), parts(".csv"));
    assert_eq!((lines.len(), tables.len(), place.staged()), (3, 3, vec![]));
    assert_eq!(lines[2], "{\"n\":20,\"half\":10}\n");
    assert_eq!(tables[2], "n,half\n20,10\n");

    let expected = Vec::from_iter((0..21).map(number));
    let lines = lines.iter().flat_map(|part| part.lines());
    let lines = lines.map(|line| serde_json::from_str::<Number>(line).unwrap());
    assert_eq!(Vec::from_iter(lines), expected);
    let parts = Csv::<Number>::glob(place.folder() + "/*.csv").storage(place.storage.clone());
    let read = testing::Collector::new();
    let back = Pipeline::read("back", parts).write("all", read.clone());
    back.run(engine).await.unwrap();
    assert_eq!(read.items(), expected);
}

async fn text_goes_to_a_storage_as_parts(database: &TestDatabase) {
    write_text(&open(database).await, &Place::in_memory().0).await;
}
