//! How row groups are read: in any encoding, from any row, and with few bytes.

use std::collections::BTreeMap;
use std::io::{self, Cursor, Read};
use std::ops::Range;
use std::sync::{Arc, mpsc};
use std::time::{Duration, SystemTime};

use braidway::source::Row;
use braidway::storage::{Changed, Depth, Metadata, Pages, Storage};
use braidway::testing::Collector;
use braidway::{Engine, Pipeline, Table};
use braidway_connectors::Parquet;
use braidway_testbed::TestDatabase;
use parking_lot::Mutex;

use crate::support::{Item, Site, assert_has, on_both, on_sqlite};

on_both!(
    processes_share_the_row_groups_of_a_file,
    a_process_stops_reading_a_file_whose_replacement_another_loads
);
on_sqlite!(
    every_codec_and_encoding_is_read,
    a_crash_resumes_inside_a_row_group,
    large_strings_that_share_their_beginnings_come_in_small_chunks,
    rows_that_are_suddenly_large_come_in_small_chunks,
    a_store_is_asked_seldom_and_only_for_the_columns_and_files_that_are_needed,
    a_row_group_that_is_too_large_to_fetch_comes_in_parts,
    a_file_that_is_overwritten_in_mid_read_is_never_mixed,
);

fn items(ids: Range<i64>) -> Vec<Item> {
    let note = |id| format!("old {id}");
    ids.map(|id| Item { id, note: note(id) }).collect()
}

async fn every_codec_and_encoding_is_read(database: &TestDatabase) {
    let script = r#"
ways = [{"compression": codec, "data_page_version": version}
        for codec in ["none", "snappy", "gzip", "brotli", "lz4", "zstd"] for version in ["1.0", "2.0"]]
ways += [{"use_dictionary": False, "column_encoding": {"id": id, "note": note}, "data_page_version": version}
         for id, note in [("DELTA_BINARY_PACKED", "DELTA_BYTE_ARRAY"), ("BYTE_STREAM_SPLIT", "DELTA_LENGTH_BYTE_ARRAY")]
         for version in ["1.0", "2.0"]]
for n, way in enumerate(ways):
    ids(f"{n}.parquet", range(300 * n, 300 * n + 300), data_page_size=500, write_batch_size=200, write_page_checksum=True, **way)
duck("16.parquet", "SELECT range id, 'old ' || range note FROM range(4800, 5100)", ", PARQUET_VERSION v2, COMPRESSION gzip")"#;
    let site = Site::new(database, script).await;
    assert_eq!(
        site.read(site.glob::<Item>("*.parquet")).await,
        items(0..5100)
    );
}

async fn a_crash_resumes_inside_a_row_group(database: &TestDatabase) {
    let script = r#"write("a", {"id": list(range(200)), "note": [None if n % 3 else str(n) for n in range(200)],
        "list": [list(range(n % 5)) for n in range(200)]}, row_group_size=90, data_page_size=16, write_batch_size=8)"#;
    let site = Site::new(database, script).await;
    let rows = Collector::new();
    let pipeline = || {
        Pipeline::read("crash", site.open::<Row>("a"))
            .chunk_size(23)
            .write("keep", rows.clone())
    };
    for crashes in 1..4 {
        let report = pipeline()
            .run(&site.engine)
            .crash_after_commit(1)
            .await
            .unwrap();
        assert_eq!(report.account.read, 23 * crashes);
    }
    pipeline().run(&site.engine).await.unwrap();
    let expected = (0..200).map(|n| {
        let note = (n % 3 == 0).then(|| n.to_string());
        serde_json::json!({"id": n, "note": note, "list": Vec::from_iter(0..n % 5)})
    });
    assert_eq!(
        serde_json::to_value(rows.items()).unwrap(),
        serde_json::Value::from_iter(expected)
    );
}

async fn processes_share_the_row_groups_of_a_file(database: &TestDatabase) {
    // Small row groups would all be claimed at once.
    let script = r#"write("a", {"id": list(range(120)), "note": ["x"] * 120, "bulk": [bytes(320_000)] * 120},
      row_group_size=10, compression="none", use_dictionary=False, write_statistics=False)"#;
    let site = Site::new(database, script).await;
    let other = Engine::open(database.url()).await.unwrap();
    // Neither gets its first pages until the other has asked for some too.
    let (one, two) = (mpsc::channel(), mpsc::channel());
    let stores = [(one.0, two.1), (two.0, one.1)].map(|pause| {
        let store = Arc::new(Store::default());
        store.add(&site, "a", "a");
        *store.pause.lock() = Some(pause);
        store
    });
    let run = |engine, store: &Arc<Store>| {
        let pipeline = Pipeline::read("items", store.source::<Item>());
        let pipeline = pipeline.write("store", Table::named("items"));
        pipeline.run(engine).into_future()
    };
    tokio::try_join!(run(&site.engine, &stores[0]), run(&other, &stores[1])).unwrap();
    assert!(stores.iter().all(|store| store.pause.lock().is_none()));
    assert_eq!(site.ids().await, Vec::from_iter(0..120));
}

async fn a_process_stops_reading_a_file_whose_replacement_another_loads(database: &TestDatabase) {
    let site = Site::new(
        database,
        r#"ids("old", range(50)); ids("new", range(10, 60))"#,
    )
    .await;
    let other = Engine::open(database.url()).await.unwrap();
    let store = Arc::new(Store::default());
    let run = |engine| {
        let pipeline = Pipeline::read("items", store.source::<Item>()).chunk_size(10);
        pipeline.write("store", Table::named("items")).run(engine)
    };
    store.add(&site, "old", "a");
    run(&site.engine).crash_after_commit(1).await.unwrap();
    let ((say, said), (answer, answered)) = (mpsc::channel(), mpsc::channel());
    *store.pause.lock() = Some((say, answered));
    let replace = async {
        let has_fetched = tokio::task::spawn_blocking(move || said.recv_timeout(PATIENCE));
        has_fetched.await.unwrap().unwrap();
        store.add(&site, "new", "a");
        let release = async {
            let last = "SELECT CAST(id AS text) FROM items WHERE id = 59";
            database.until(last, &["59"]).await;
            answer.send(()).unwrap();
        };
        tokio::join!(run(&site.engine).into_future(), release).0
    };
    let (_, replaced) = tokio::join!(run(&other).into_future(), replace);
    assert_eq!(site.ids().await, Vec::from_iter(0..60));
    assert_has(replaced.unwrap_err(), &["removed or replaced"]);
}

async fn large_strings_that_share_their_beginnings_come_in_small_chunks(database: &TestDatabase) {
    // A page of 200 kB, which decodes to 60 MB.
    let script = r#"write("a", {"id": list(range(300)), "note": ["x" * 200_000] * 300}, use_dictionary=False,
      column_encoding={"note": "DELTA_BYTE_ARRAY"}, write_statistics=False)"#;
    let site = Site::new(database, script).await;
    let sizes = Collector::new();
    let run = || {
        let pipeline = Pipeline::read("delta", site.open::<Item>("a").max_record_bytes(4 << 20));
        let pipeline = pipeline.map("size", |item| (item.id, item.note.len()));
        pipeline.write("keep", sizes.clone()).run(&site.engine)
    };
    assert!(run().crash_after_commit(1).await.unwrap().account.read < 300);
    run().await.unwrap();
    assert_eq!(
        sizes.items(),
        Vec::from_iter((0..300).map(|id| (id, 200_000)))
    );
}

async fn rows_that_are_suddenly_large_come_in_small_chunks(database: &TestDatabase) {
    // With a dictionary, the footer gives no hint of their size.
    let script =
        r#"write("a", {"id": list(range(600)), "note": ["x"] * 300 + ["y" * 20_000] * 300})"#;
    let site = Site::new(database, script).await;
    let items = site
        .read(site.open::<Item>("a").max_record_bytes(100_000))
        .await;
    let sizes = Vec::from_iter(items.iter().map(|item| (item.id, item.note.len())));
    assert_eq!(
        sizes,
        Vec::from_iter((0..600).map(|id| (id, if id < 300 { 1 } else { 20_000 })))
    );
    let refusal = site
        .refusal(site.open::<Item>("a").max_record_bytes(10_000))
        .await;
    assert_has(
        refusal,
        &["a row takes over 10000 bytes; raise `max_record_bytes`"],
    );
    let refusal = site
        .refusal(site.open::<Item>("a").max_page_bytes(10_000))
        .await;
    assert_has(refusal, &["raise `max_page_bytes`"]);
}

type Stored = (Metadata, Arc<[u8]>);

/// Files in memory, which note what is read of them.
#[derive(Debug, Default)]
struct Store {
    files: Mutex<BTreeMap<String, Stored>>,
    reads: Mutex<Vec<(String, u64)>>,
    /// Once it has fetched pages for the first time, it says so and waits for an answer.
    pause: Mutex<Option<(mpsc::Sender<()>, mpsc::Receiver<()>)>>,
}

const PATIENCE: Duration = Duration::from_secs(30);

impl Store {
    fn add(&self, site: &Site<'_>, from: &str, to: &str) {
        let bytes = std::fs::read(site.path(from)).unwrap();
        let metadata = Metadata::new(bytes.len() as u64, from, SystemTime::now());
        self.files
            .lock()
            .insert(format!("mem://lake/{to}"), (metadata, bytes.into()));
    }

    fn source<T: serde::de::DeserializeOwned + 'static>(self: &Arc<Self>) -> Parquet<T> {
        Parquet::glob("mem://lake/*").storage(self.clone())
    }
}

impl Storage for Store {
    fn list(&self, _: &str, _: Depth) -> io::Result<Pages> {
        let files = self.files.lock();
        let page = files
            .iter()
            .map(|(address, file)| (address.clone(), file.0.clone()));
        Ok(Box::new([Ok(page.collect())].into_iter()))
    }

    fn find(&self, address: &str) -> io::Result<Metadata> {
        Ok(self.files.lock()[address].0.clone())
    }

    fn read(
        &self,
        address: &str,
        version: &Metadata,
        range: Range<u64>,
    ) -> io::Result<Box<dyn Read + Send + Sync>> {
        let (metadata, bytes) = self.files.lock()[address].clone();
        if metadata.version() != version.version() {
            return Err(io::Error::other(Changed));
        }
        let pause = self.pause.lock().take_if(|_| range.end < metadata.size());
        if let Some((say, answer)) = pause {
            say.send(()).unwrap();
            answer.recv_timeout(PATIENCE).expect("an answer");
        }
        self.reads
            .lock()
            .push((address.into(), range.end - range.start));
        Ok(Box::new(Cursor::new(
            bytes[range.start as usize..range.end as usize].to_vec(),
        )))
    }

    fn put(&self, _: &str, _: Vec<u8>) -> io::Result<()> {
        Err(io::ErrorKind::ReadOnlyFilesystem.into())
    }

    fn rename(&self, _: &str, _: &str) -> io::Result<()> {
        Err(io::ErrorKind::ReadOnlyFilesystem.into())
    }

    fn delete(&self, _: &str) -> io::Result<()> {
        Err(io::ErrorKind::ReadOnlyFilesystem.into())
    }
}

async fn a_store_is_asked_seldom_and_only_for_the_columns_and_files_that_are_needed(
    database: &TestDatabase,
) {
    let script = r#"
ids("small", [-1])
write("large", {"id": list(range(1000)), "note": ["x"] * 1000, "blob": [os.urandom(4000) for _ in range(1000)]},
      data_page_size=100, write_batch_size=10)"#;
    let (site, store) = (
        Site::new(database, script).await,
        Arc::new(Store::default()),
    );
    let load = async || {
        let pipeline = Pipeline::read("items", store.source::<Item>());
        pipeline
            .write("store", Table::named("items"))
            .run(&site.engine)
            .await
            .unwrap();
        std::mem::take(&mut *store.reads.lock())
    };
    store.add(&site, "large", "b");
    let reads = load().await;
    // The footer for the listing and for the reader, and the two columns once.
    assert_eq!(reads.len(), 3, "{reads:?}");
    assert!(
        reads.iter().all(|(_, bytes)| *bytes <= 64 << 10),
        "{reads:?}"
    );

    store.add(&site, "small", "a");
    assert!(
        load()
            .await
            .iter()
            .all(|(address, _)| address == "mem://lake/a")
    );
    assert_eq!(load().await, []);
    assert_eq!(site.ids().await, Vec::from_iter(-1..1000));
}

async fn a_row_group_that_is_too_large_to_fetch_comes_in_parts(database: &TestDatabase) {
    let script = r#"write("large", {"id": list(range(400)), "note": [f"{n:05}" * 20_000 for n in range(400)]},
      compression="none", use_dictionary=False, write_statistics=False, write_batch_size=7)"#;
    let (site, store) = (
        Site::new(database, script).await,
        Arc::new(Store::default()),
    );
    store.add(&site, "large", "a");
    let ids = Collector::new();
    let is_whole = |item: &Item| item.note == format!("{:05}", item.id).repeat(20_000);
    let pipeline = Pipeline::read("large", store.source::<Item>().max_page_bytes(4 << 20));
    let pipeline = pipeline.filter("whole", is_whole).map("id", |item| item.id);
    pipeline
        .write("keep", ids.clone())
        .run(&site.engine)
        .await
        .unwrap();
    assert_eq!(ids.items(), Vec::from_iter(0..400));
    let sizes = Vec::from_iter(store.reads.lock().iter().map(|(_, bytes)| *bytes));
    assert!(
        sizes.len() <= 7 && sizes.iter().all(|&size| size <= 16 << 20),
        "{sizes:?}"
    );
    assert!(sizes.iter().sum::<u64>() < 40_300_000, "{sizes:?}");
}

async fn a_file_that_is_overwritten_in_mid_read_is_never_mixed(database: &TestDatabase) {
    let script = r#"
for note in ["old", "new"]: ids(note, range(1000), note, row_group_size=5, compression="none", write_statistics=False)"#;
    let (site, store) = (
        Site::new(database, script).await,
        Arc::new(Store::default()),
    );
    store.add(&site, "new", "a");
    let new = store.files.lock().clone();
    store.add(&site, "old", "a");
    let (own, read) = (store.clone(), Collector::new());
    let overwrite = move |item: Item| {
        own.files.lock().clone_from(&new);
        item
    };
    let pipeline = Pipeline::read("items", store.source::<Item>()).map("overwrite", overwrite);
    let error = pipeline
        .write("keep", read.clone())
        .run(&site.engine)
        .await
        .unwrap_err();
    assert_has(error, &["mem://lake/a", "changed"]);
    let read = read.items();
    assert_eq!(read, items(0..read.len() as i64));
}
