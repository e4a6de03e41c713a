//! The same promises, against a real object store.

use braidway::Engine;
use braidway::pipeline::JsonLinesFile;
use braidway::storage::FileSet;
use braidway_connectors::Objects;
use braidway_testbed::{Fault, Moment, Proxy, TestBucket, TestDatabase, run};

use crate::place::Place;
use crate::readers::assert_numbers;
use crate::{assert_says, below, folders, numbers};

macro_rules! on_minio {
    ($($name:ident),+ $(,)?) => {$(
        mod $name {
            use super::{TestBucket, TestDatabase, run};

            #[test]
            #[ignore = "needs MinIO; run scripts/test"]
            fn sqlite() {
                run(async { super::$name(&TestDatabase::sqlite().await, &TestBucket::create()).await });
            }

            #[test]
            #[ignore = "needs MinIO and PostgreSQL; run scripts/test"]
            fn postgres() {
                run(async { super::$name(&TestDatabase::postgres().await, &TestBucket::create()).await });
            }
        }
    )+};
}

on_minio!(
    parts_appear_once_and_in_order_through_crashes,
    the_root_of_a_bucket_is_a_folder_whose_staged_parts_no_glob_finds,
    processes_share_a_run,
    a_late_publish_changes_nothing,
    text_is_written_as_parts,
    lost_answers_are_waited_out_and_double_nothing,
    a_missing_bucket_or_a_wrong_key_stops_the_run_and_loses_nothing,
);

fn objects(bucket: &TestBucket) -> Objects {
    Objects::new().settings(bucket.settings())
}

fn place(bucket: &TestBucket) -> Place {
    Place::stored(&bucket.address("a b/ü"), objects(bucket))
}

async fn open(database: &TestDatabase) -> Engine {
    Engine::open(database.url()).await.unwrap()
}

async fn parts_appear_once_and_in_order_through_crashes(
    database: &TestDatabase,
    bucket: &TestBucket,
) {
    folders::crash_at_every_commit(&open(database).await, &place(bucket)).await;
    assert_eq!(bucket.unfinished_uploads(), [""; 0]);

    let copy = tempfile::tempdir().unwrap();
    for key in bucket.keys() {
        let name = key.strip_prefix("a b/ü/out/").unwrap();
        std::fs::write(copy.path().join(name), bucket.get(&key)).unwrap();
    }
    assert_numbers(copy.path().to_str().unwrap(), 50);
}

async fn the_root_of_a_bucket_is_a_folder_whose_staged_parts_no_glob_finds(
    database: &TestDatabase,
    bucket: &TestBucket,
) {
    let (engine, root) = (open(database).await, bucket.address(""));
    let place = Place::stored(root.trim_end_matches('/'), objects(bucket)).at_root();
    let run = || {
        numbers("export", 30)
            .write("out", place.parquet())
            .run(&engine)
    };
    run().crash_after_commit(2).await.unwrap();
    let all = FileSet::glob(root + "**").storage(objects(bucket));
    assert_eq!(
        (all.list().await.unwrap().len(), place.staged_parts()),
        (1, 1)
    );

    run().await.unwrap();
    assert_eq!((place.numbers(), bucket.keys()), (below(30), place.names()));
}

async fn processes_share_a_run(database: &TestDatabase, bucket: &TestBucket) {
    folders::share_a_run(database, &place(bucket)).await;
}

async fn a_late_publish_changes_nothing(database: &TestDatabase, bucket: &TestBucket) {
    folders::publish_late(&open(database).await, &place(bucket)).await;
}

async fn text_is_written_as_parts(database: &TestDatabase, bucket: &TestBucket) {
    folders::write_text(&open(database).await, &place(bucket)).await;
}

async fn lost_answers_are_waited_out_and_double_nothing(
    database: &TestDatabase,
    bucket: &TestBucket,
) {
    let (engine, proxy) = (open(database).await, Proxy::start(bucket.endpoint()));
    let proxied = objects(bucket).settings([("AWS_ENDPOINT_URL", proxy.url())]);
    let place = Place::stored(&bucket.address("lake"), proxied);
    // More of each than the client tries by itself: uploads of a part, and copies.
    let moments = [Moment::After("PAR1"), Moment::After("x-amz-copy-source:")];
    let traps = [0, 0, 0, 0, 1, 1, 1, 1].map(|at| proxy.trap(moments[at], Fault::Cut));

    let export = numbers("export", 40).write("out", place.parquet());
    export.run(&engine).crash_after_commit(9).await.unwrap();
    assert!(traps.into_iter().all(|mut it| it.try_recv().is_ok()));
    assert_eq!((place.numbers(), place.staged()), (below(40), vec![]));
}

async fn a_missing_bucket_or_a_wrong_key_stops_the_run_and_loses_nothing(
    database: &TestDatabase,
    bucket: &TestBucket,
) {
    let (engine, place, secret) = (open(database).await, place(bucket), "hunter2hunter2");
    let wrong = objects(bucket).settings([("AWS_SECRET_ACCESS_KEY", secret)]);
    let run = |sink| numbers("export", 20).write("out", sink).run(&engine);

    let missing = JsonLinesFile::create("s3://no-such-bucket/out").storage(objects(bucket));
    let missing = numbers("lines", 20).write("out", missing).run(&engine);
    let error = missing.await.unwrap_err();
    assert_says(&error, "s3://no-such-bucket/out: ");
    assert_says(&error, " bucket");

    // Before any part, and then with one that waits to be published.
    for _ in 0..2 {
        let refused = place.parquet().storage(wrong.clone());
        let error = format!("{refused:?} {}", run(refused.clone()).await.unwrap_err());
        assert_says(&error, "`AWS_SECRET_ACCESS_KEY`");
        let stored = database.sql("SELECT error FROM braidway_run").await;
        assert!(!(error + &stored.concat()).contains(secret));
        run(place.parquet()).crash_after_commit(1).await.unwrap();
    }
    run(place.parquet()).await.unwrap();
    assert_eq!((place.numbers(), place.staged()), (below(20), vec![]));
}
