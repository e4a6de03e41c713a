//! Files in a real object store.

use braidway::source::{Row, Tabular};
use braidway::{Pipeline, Table};
use braidway_connectors::{Objects, Parquet};
use braidway_testbed::{TestBucket, TestDatabase};

use crate::support::{Site, assert_has, on_both};

on_both!(objects_load_once_through_crashes_and_changes);

async fn objects_load_once_through_crashes_and_changes(database: &TestDatabase) {
    let script = r#"
duck("a", "SELECT range id, 'old ' || range note FROM range(5000)", ", ROW_GROUP_SIZE 2048")
ids("late", [5000]); ids("grown", [5000, 5001])"#;
    let (site, bucket) = (Site::new(database, script).await, TestBucket::create());
    let put = |from, key| bucket.put(key, std::fs::read(site.path(from)).unwrap());
    let objects = Objects::new().settings(bucket.settings());
    let source = || Parquet::<Row>::glob(bucket.address("in/*.parquet")).storage(objects.clone());
    let run = || {
        let pipeline = Pipeline::read("items", source()).chunk_size(700);
        pipeline
            .write("store", Table::named("items"))
            .run(&site.engine)
    };
    put("a", "in/m.parquet");
    assert_eq!(source().infer().await.unwrap().len(), 2);
    for _ in 0..2 {
        assert!(run().crash_after_commit(2).await.unwrap().account.read < 5000);
    }
    put("a", "in/renamed.parquet");
    bucket.delete("in/m.parquet");
    put("late", "in/a.parquet");
    run().await.unwrap();
    put("grown", "in/a.parquet");
    let refusal = format!("{}: the file has changed", bucket.address("in/a.parquet"));
    assert_has(run().await.unwrap_err(), &[&refusal]);
    assert_eq!(site.ids().await, Vec::from_iter(0..5001));
}
