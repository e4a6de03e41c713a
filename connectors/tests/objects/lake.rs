//! A bucket of files of numbers, and the table into which they load.

use std::io::Write;
use std::ops::Range;

use braidway::pipeline::{Complete, Report};
use braidway::storage::Storage;
use braidway::{Csv, Engine, Error, Pipeline, Table};
use braidway_connectors::Objects;
use braidway_testbed::{Proxy, TestBucket, TestDatabase};
use flate2::Compression;
use flate2::write::GzEncoder;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Number {
    pub(crate) n: i64,
}

pub(crate) struct Lake {
    pub(crate) bucket: TestBucket,
    pub(crate) database: TestDatabase,
    pub(crate) engine: Engine,
}

impl Lake {
    pub(crate) async fn new(database: TestDatabase) -> Self {
        let engine = Engine::open(database.url()).await.unwrap();
        database.sql("CREATE TABLE numbers (n bigint)").await;
        Self {
            bucket: TestBucket::create(),
            database,
            engine,
        }
    }

    pub(crate) fn objects(&self) -> Objects {
        Objects::new().settings(self.bucket.settings())
    }

    /// A proxy in front of the server, and a client that goes through it.
    pub(crate) fn proxied(&self) -> (Proxy, Objects) {
        let proxy = Proxy::start(self.bucket.endpoint());
        let objects = self.objects().settings([("AWS_ENDPOINT_URL", proxy.url())]);
        (proxy, objects)
    }

    /// An object or, if `key` has a `*`, a glob.
    pub(crate) fn csv<T>(&self, key: &str, storage: impl Storage) -> Csv<T> {
        csv(&self.bucket.address(key)).storage(storage)
    }

    pub(crate) async fn load(&self, key: &str) -> Result<Report, Error> {
        self.load_from(self.csv(key, self.objects())).await
    }

    pub(crate) async fn load_from(&self, source: Csv<Number>) -> Result<Report, Error> {
        insert(Pipeline::read("numbers", source))
            .run(&self.engine)
            .await
    }

    /// Checks that the table has each of these numbers, which are in order, and no other row.
    pub(crate) async fn assert_holds(&self, numbers: impl IntoIterator<Item = i64>) {
        let rows = self.database.sql("SELECT n FROM numbers ORDER BY n").await;
        assert_eq!(
            rows,
            Vec::from_iter(numbers.into_iter().map(|n| n.to_string()))
        );
    }
}

pub(crate) fn csv<T>(address: &str) -> Csv<T> {
    match address.contains('*') {
        true => Csv::glob(address),
        false => Csv::open(address),
    }
}

pub(crate) fn insert(numbers: Pipeline<Number>) -> Pipeline<Number, Complete> {
    numbers.write("store", Table::named("numbers"))
}

pub(crate) fn short(numbers: Range<i64>) -> String {
    "n\n".to_owned() + &String::from_iter(numbers.map(|n| format!("{n}\n")))
}

/// Has 16 KiB for each number, in a line that begins `<n>,<n>#`.
pub(crate) fn long(numbers: Range<i64>) -> String {
    let padding = "x".repeat(16 << 10);
    "n,note\n".to_owned() + &String::from_iter(numbers.map(|n| format!("{n},{n}#{padding}\n")))
}

/// It is stored as it is, so that it is as long as its text.
pub(crate) fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::none());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}
