//! Objects in the ledger: each record loads once, for few requests.

use std::sync::Arc;

use braidway::storage::{Depth, Location};
use braidway::testing::Collector;
use braidway::{Csv, Pipeline, Table};
use braidway_connectors::Objects;
use braidway_connectors::object_store::memory::InMemory;
use braidway_testbed::{TestBucket, TestDatabase};
use serde::{Deserialize, Serialize};

use crate::lake::{Lake, Number, gzip, insert, long, short};
use crate::meter::{Meter, Request};

crate::on_minio!(
    a_glob_loads_its_objects_in_order_whatever_their_keys_hold,
    a_late_object_loads_and_an_unchanged_one_is_not_fetched,
    a_large_object_is_fetched_twice_in_few_requests,
    objects_are_known_by_their_text,
    an_upsert_loads_an_earlier_content_again,
    a_replaced_table_follows_its_objects,
    a_watch_loads_a_last_line_that_has_no_ending,
    an_object_that_is_replaced_before_any_request_never_mixes_versions,
    a_reader_goes_on_when_its_object_grows,
    a_load_goes_on_after_each_crash,
    an_encoding_costs_an_ascii_object_no_request,
    an_object_that_is_not_found_is_refused_unless_it_has_gone,
);

async fn a_glob_loads_its_objects_in_order_whatever_their_keys_hold(lake: &Lake) {
    let keys = ["9", "10", "a b+c", "a#b", "a%20b", "a&b=c", "a?b", "é漢"];
    for (n, key) in (0..).zip(keys) {
        lake.bucket
            .put(&format!("in 100%/{key}.csv"), short(n..n + 1));
    }
    for other in [
        "in 100%/.hidden.csv",
        "in 100%/sub/1.csv",
        "in 100%/1.txt",
        "in 100%.csv",
    ] {
        lake.bucket.put(other, short(99..100));
    }
    let seen = Collector::<Number>::new();
    let source = lake.csv("in 100%/*.csv", Meter::new(lake.objects()));
    let pipeline = Pipeline::read("numbers", source).write("seen", seen.clone());
    pipeline.run(&lake.engine).await.unwrap();
    assert_eq!(
        Vec::from_iter(seen.items().iter().map(|it| it.n)),
        Vec::from_iter(0..8)
    );

    for key in keys {
        let source = lake.csv::<Number>(&format!("in 100%/{key}.csv"), lake.objects());
        source.check().unwrap();
    }
}

async fn a_late_object_loads_and_an_unchanged_one_is_not_fetched(lake: &Lake) {
    let meter = Meter::new(lake.objects());
    let load = async || {
        lake.load_from(lake.csv("in/day-*.csv", meter.clone()))
            .await
    };
    let list = Request::List("in/day-".to_owned(), Depth::Folder);
    lake.bucket.put("in/day-2.csv", short(2..4));
    load().await.unwrap();
    meter.take();

    load().await.unwrap();
    assert_eq!(meter.take(), std::slice::from_ref(&list));

    let packed = gzip(&short(0..2));
    lake.bucket.put("in/day-1.csv", &packed);
    load().await.unwrap();
    let read = Request::Read("in/day-1.csv".to_owned(), 0..packed.len() as u64);
    assert_eq!(meter.take(), [list, read.clone(), read]);
    lake.assert_holds(0..4).await;
}

async fn a_large_object_is_fetched_twice_in_few_requests(lake: &Lake) {
    let (meter, text) = (Meter::new(lake.objects()), long(0..640));
    lake.bucket.put("large.csv", &text);
    lake.load_from(lake.csv("large.csv", meter.clone()))
        .await
        .unwrap();
    lake.assert_holds(0..640).await;

    let requests = meter.take();
    let bytes = requests.iter().map(|request| match request {
        Request::Read(_, range) => range.end - range.start,
        _ => 0,
    });
    assert!(
        bytes.sum::<u64>() < 2 * text.len() as u64 + (2 << 20),
        "{requests:?}"
    );
    // One look-up, three requests for the listing, and two for each 2 MiB.
    assert!(requests.len() <= 4 + 2 * 5, "{requests:?}");

    lake.load_from(lake.csv("large.csv", meter.clone()))
        .await
        .unwrap();
    assert_eq!(meter.take(), [Request::Find("large.csv".to_owned())]);
}

async fn objects_are_known_by_their_text(lake: &Lake) {
    let loads = async |numbers| {
        lake.load("in/**").await.unwrap();
        lake.assert_holds(numbers).await;
    };
    lake.bucket.put("in/a.csv", short(0..3));
    loads(0..3).await;
    lake.bucket.put("in/a.csv", short(0..5));
    loads(0..5).await;
    lake.bucket.put("in/a.csv.gz", gzip(&short(0..5)));
    loads(0..5).await;
    lake.bucket.delete("in/a.csv");
    loads(0..5).await;
    lake.bucket.put("in/old/b.csv", short(0..6));
    lake.bucket.delete("in/a.csv.gz");
    loads(0..6).await;

    lake.bucket.put("in/old/b.csv", short(1..8));
    let error = lake.load("in/**").await.unwrap_err().to_string();
    let address = lake.bucket.address("in/old/b.csv");
    assert!(
        error.contains(&format!("{address}: the file has changed other")),
        "{error}"
    );
    lake.assert_holds(0..6).await;
}

async fn an_upsert_loads_an_earlier_content_again(lake: &Lake) {
    #[derive(Serialize, Deserialize)]
    struct Price {
        id: i64,
        cents: i64,
    }
    let create = "CREATE TABLE prices (id bigint PRIMARY KEY, cents bigint)";
    lake.database.sql(create).await;
    let meter = Meter::new(lake.objects());
    let load = async || {
        let prices = Pipeline::read("prices", lake.csv::<Price>("*.csv", meter.clone()));
        let pipeline = prices.write("store", Table::named("prices").upsert(["id"]));
        pipeline.run(&lake.engine).await.unwrap();
    };
    for cents in ["5", "7", "5", "7"] {
        lake.bucket
            .put("prices.csv", format!("id,cents\n1,{cents}\n"));
        load().await;
        assert_eq!(lake.database.sql("SELECT cents FROM prices").await, [cents]);
        meter.take();
        load().await;
        assert_eq!(meter.take(), [Request::List(String::new(), Depth::Folder)]);
    }
}

async fn a_replaced_table_follows_its_objects(lake: &Lake) {
    for numbers in [0..3, 5..7, 0..3] {
        lake.bucket.put("all.csv", short(numbers.clone()));
        let source = lake.csv::<Number>("*.csv", lake.objects());
        let table = Table::named("numbers").replace();
        let pipeline = Pipeline::read("numbers", source).write("store", table);
        pipeline.run(&lake.engine).await.unwrap();
        lake.assert_holds(numbers).await;
    }
}

async fn a_watch_loads_a_last_line_that_has_no_ending(lake: &Lake) {
    let writer = async {
        let (database, numbers) = (&lake.database, "SELECT n FROM numbers ORDER BY n");
        database
            .until("SELECT count(*) FROM braidway_run", &["1"])
            .await;
        lake.bucket.put("in/a.csv", "n\n1\n2");
        database.until(numbers, &["1", "2"]).await;
    };
    let source = lake.csv("in/*", lake.objects()).watch();
    let watch = insert(Pipeline::read("numbers", source)).run(&lake.engine);
    watch.stop_on(writer).await.unwrap();
}

/// Loads a new object again and again, and replaces it before the request `first`, the next and so on.
/// Gives the numbers that each load has left, and its error.
async fn with_replacement(
    lake: &Lake,
    old: &[u8],
    new: &[u8],
    first: usize,
) -> Vec<(Vec<i64>, Option<String>)> {
    let mut outcomes = Vec::new();
    for before in first.. {
        let (bucket, new) = (Arc::new(TestBucket::create()), new.to_vec());
        bucket.put("a.csv", old);
        let source = Csv::<Number>::glob(bucket.address("*"));
        let meter = Meter::with(lake.objects(), move |requests| {
            if requests.len() == before {
                bucket.put("a.csv", &new);
            }
            Ok(())
        });
        let seen = Collector::<Number>::new();
        let pipeline = Pipeline::read(&format!("before {before}"), source.storage(meter.clone()));
        let outcome = pipeline.write("seen", seen.clone()).run(&lake.engine).await;
        if meter.take().len() < before {
            break;
        }
        let numbers = seen.items().iter().map(|it| it.n).collect();
        outcomes.push((numbers, outcome.err().map(|error| error.to_string())));
    }
    outcomes
}

async fn an_object_that_is_replaced_before_any_request_never_mixes_versions(lake: &Lake) {
    // Their lines are equally long and their headers alike, so that a mixture would parse.
    let outcomes = with_replacement(
        lake,
        long(100..380).as_bytes(),
        long(500..780).as_bytes(),
        3,
    )
    .await;
    assert!(outcomes.iter().any(|(_, error)| error.is_some()));
    for (numbers, error) in outcomes {
        let first = numbers.first().copied().unwrap_or(100);
        assert!([100, 500].contains(&first));
        assert_eq!(numbers, Vec::from_iter(first..first + numbers.len() as i64));
        match error {
            Some(error) => assert!(error.contains("changed while it was being read"), "{error}"),
            None => assert_eq!(numbers.len(), 280),
        }
    }
}

async fn a_reader_goes_on_when_its_object_grows(lake: &Lake) {
    let old = gzip(&long(0..280));
    let new = [old.clone(), gzip("280,more\n")].concat();
    // The listing makes four requests. The reader makes one as it opens the object, and one in mid-read.
    let outcomes = with_replacement(lake, &old, &new, 5).await;
    assert_eq!(outcomes, vec![(Vec::from_iter(0..280), None); 2]);
}

async fn a_load_goes_on_after_each_crash(lake: &Lake) {
    lake.bucket.put("1.csv", long(0..200));
    lake.bucket.put("2.csv.gz", gzip(&long(200..500)));
    for _ in 0..4 {
        let numbers = Pipeline::read("numbers", lake.csv("*", lake.objects())).chunk_size(50);
        let call = insert(numbers).run(&lake.engine).crash_after_commit(2);
        call.await.unwrap();
    }
    lake.load("*").await.unwrap();
    lake.assert_holds(0..500).await;
}

#[test]
#[ignore = "needs MinIO and PostgreSQL; run scripts/test"]
fn objects_load_into_postgres() {
    braidway_testbed::run(async {
        a_load_goes_on_after_each_crash(&Lake::new(TestDatabase::postgres().await).await).await;
    });
}

#[tokio::test]
#[ignore = "needs MinIO; run scripts/test"]
async fn a_runtime_of_one_thread_checks_and_loads() {
    let lake = Lake::new(TestDatabase::sqlite().await).await;
    lake.bucket.put("a.csv", short(0..3));
    lake.csv::<Number>("*", lake.objects()).check().unwrap();
    lake.load("*").await.unwrap();
    lake.assert_holds(0..3).await;
}

#[tokio::test]
async fn a_store_of_ones_own_loads() {
    let objects = Objects::new().store("memory://lake", InMemory::new());
    let folder = Location::new("memory://lake/in").storage(objects.clone());
    for (n, name) in (0..).zip(["a/1.csv", "b/c/2.csv", "d.csv"]) {
        folder.join(name).put(short(n..n + 1).into()).unwrap();
    }
    let engine = braidway::testing::engine().await.unwrap();
    for (pattern, expected) in [
        ("in/**/*.csv", &[0, 1, 2][..]),
        ("in/*/*", &[0]),
        ("in/d*", &[2]),
    ] {
        let source = Csv::glob(format!("memory://lake/{pattern}")).storage(objects.clone());
        let seen = Collector::<Number>::new();
        let pipeline = Pipeline::read(pattern, source).write("seen", seen.clone());
        pipeline.run(&engine).await.unwrap();
        assert_eq!(Vec::from_iter(seen.items().iter().map(|it| it.n)), expected);
    }
}

async fn an_encoding_costs_an_ascii_object_no_request(lake: &Lake) {
    let meter = Meter::new(lake.objects());
    for (key, numbers) in [("a.csv", 0..2), ("b.csv", 2..3)] {
        // A pipeline's first call has a request of its own.
        meter.take();
        lake.bucket.put(key, short(numbers));
        let source = lake.csv("*", meter.clone()).encoding("windows-1252");
        lake.load_from(source).await.unwrap();
    }
    lake.assert_holds(0..3).await;
    let requests = meter.take();
    let reads = requests.iter().filter(|it| matches!(it, Request::Read(..)));
    assert_eq!(reads.count(), 2, "{requests:?}");
}

async fn an_object_that_is_not_found_is_refused_unless_it_has_gone(lake: &Lake) {
    for (n, key) in (0..).zip(["gone.csv", "slash.csv", "sound.csv"]) {
        lake.bucket.put(key, short(n..n + 1));
    }
    let gone = Location::new(lake.bucket.address("gone.csv")).storage(lake.objects());
    // MinIO has no key `/slash.csv`. Other stores do, and the client lists it without its slash.
    let meter = Meter::with(lake.objects(), move |requests| match requests.last() {
        Some(Request::Read(key, _) | Request::Find(key)) if key == "slash.csv" => {
            Err(std::io::ErrorKind::NotFound.into())
        }
        Some(Request::Read(key, _)) if key == "gone.csv" => gone.delete(),
        _ => Ok(()),
    });
    let error = lake
        .load_from(lake.csv("*", meter))
        .await
        .unwrap_err()
        .to_string();
    assert!(
        error.contains("slash.csv: the store lists this object"),
        "{error}"
    );
    assert!(!error.contains("gone.csv"), "{error}");
    lake.assert_holds([2]).await;
}
