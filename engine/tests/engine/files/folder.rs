//! A folder of files of numbers, and the table into which they load.

use std::fmt::Debug;
use std::fs;
use std::io::Write;
use std::path::PathBuf;

use braidway::pipeline::{Complete, Report};
use braidway::testing::Collector;
use braidway::{Csv, Engine, Error, Pipeline, Table};
use braidway_testbed::TestDatabase;

use super::rows::{gzip, write_old};
use crate::numbers::{Load, Number};

pub(crate) struct Folder<'a> {
    pub(crate) load: Load<'a>,
}

impl<'a> Folder<'a> {
    pub(crate) async fn new(database: &'a TestDatabase) -> Self {
        let load = Load::new(database, 0).await;
        Self { load }
    }

    pub(crate) fn engine(&self) -> &Engine {
        &self.load.engine
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.load.database.folder().join("in").join(name)
    }

    pub(crate) fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        write_old(self.path(name), bytes);
    }

    pub(crate) fn append(&self, name: &str, bytes: impl AsRef<[u8]>) {
        let file = fs::File::options().append(true).open(self.path(name));
        file.unwrap().write_all(bytes.as_ref()).unwrap();
    }

    pub(crate) fn rename(&self, from: &str, to: &str) {
        fs::rename(self.path(from), self.path(to)).unwrap();
    }

    pub(crate) fn compress(&self, from: &str, to: &str) {
        self.write(to, gzip(fs::read(self.path(from)).unwrap()));
        self.remove(from);
    }

    /// Gives `to` the time of `from`, as `gzip` does.
    pub(crate) fn share_time(&self, from: &str, to: &str) {
        let time = fs::metadata(self.path(from)).unwrap().modified().unwrap();
        let file = fs::File::options().append(true).open(self.path(to));
        file.unwrap().set_modified(time).unwrap();
    }

    pub(crate) fn remove(&self, name: &str) {
        fs::remove_file(self.path(name)).unwrap();
    }

    /// A file or, if `input` has a `*`, a glob.
    pub(crate) fn csv<T>(&self, input: &str) -> Csv<T> {
        match input.contains('*') {
            true => Csv::glob(self.path(input).display().to_string()),
            false => Csv::open(self.path(input)),
        }
    }

    pub(crate) fn read(&self, input: &str) -> Pipeline<Number> {
        Pipeline::read("numbers", self.csv(input))
    }

    /// Loads with plain inserts, which need no order.
    pub(crate) async fn load(&self, input: &str) -> Result<Report, Error> {
        insert(self.read(input)).run(self.engine()).await
    }

    /// Loads the first `count` records that are left, and crashes.
    pub(crate) async fn load_only(&self, input: &str, count: u64) {
        let call = insert(self.read(input).chunk_size(1)).run(self.engine());
        call.crash_after_commit(count).await.unwrap();
    }

    /// Loads with a sink that needs order, and gives what this call has written.
    pub(crate) async fn load_in_order(&self, input: &str) -> Result<Vec<i64>, Error> {
        let seen = Collector::new();
        let pipeline = insert(self.read(input)).write("seen", seen.clone());
        pipeline.run(self.engine()).await?;
        Ok(seen
            .items()
            .iter()
            .map(|number: &Number| number.n)
            .collect())
    }

    /// Checks that the table has each of these numbers, which are in order, and no other row.
    pub(crate) async fn assert_holds(&self, numbers: impl IntoIterator<Item = i64>) {
        let rows = self
            .load
            .database
            .sql("SELECT n FROM numbers ORDER BY n")
            .await;
        assert_eq!(
            rows,
            Vec::from_iter(numbers.into_iter().map(|n| n.to_string()))
        );
    }
}

pub(crate) fn insert(numbers: Pipeline<Number>) -> Pipeline<Number, Complete> {
    numbers.write("store", Table::named("numbers"))
}

#[track_caller]
pub(crate) fn assert_says<T: Debug>(outcome: Result<T, Error>, parts: &[&str]) {
    let error = outcome.unwrap_err().to_string();
    for part in parts {
        assert!(error.contains(part), "{error}");
    }
}
