//! A database with a folder of inputs beside it.

use std::path::PathBuf;

use braidway::pipeline::{Reject, Report};
use braidway::source::{Row, Source};
use braidway::testing::Collector;
use braidway::{Engine, Error, Pipeline, Table};
use braidway_connectors::Parquet;
use braidway_testbed::TestDatabase;
use serde::{Deserialize, Serialize};

/// What each script can use. `ids` writes a file for the table that [`Site::new`] makes.
const PRELUDE: &str = r#"
import datetime as dt, os, struct
from decimal import Decimal
import pyarrow as pa, pyarrow.parquet as pq
def write(name, columns, **options):
    pq.write_table(pa.table(columns), name, **options)
def ids(name, numbers, note="old", **options):
    numbers = list(numbers)
    write(name, {"id": numbers, "note": [f"{note} {n}" for n in numbers]}, **options)
def duck(name, query, options=""):
    import duckdb
    off = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    duckdb.connect(config=off).execute(f"COPY ({query}) TO '{name}' (FORMAT parquet {options})")
"#;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Item {
    pub(crate) id: i64,
    pub(crate) note: String,
}

pub(crate) struct Site<'a> {
    pub(crate) database: &'a TestDatabase,
    pub(crate) engine: Engine,
}

impl<'a> Site<'a> {
    /// Makes the table `items`, and runs a Python script in the folder.
    pub(crate) async fn new(database: &'a TestDatabase, script: &str) -> Self {
        let script = format!("import os, sys; os.chdir(sys.argv[1])\n{PRELUDE}\n{script}");
        braidway_testbed::python(&script, &[database.folder().to_str().unwrap()]);
        let engine = Engine::open(database.url()).await.unwrap();
        database
            .sql("CREATE TABLE items (id bigint, note text)")
            .await;
        Self { database, engine }
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.database.folder().join(name)
    }

    pub(crate) fn copy(&self, from: &str, to: &str) {
        let bytes = std::fs::read(self.path(from)).unwrap();
        // A new inode gives it another version, however coarse the clock is.
        std::fs::write(self.path(".copy"), bytes).unwrap();
        self.rename(".copy", to);
    }

    pub(crate) fn rename(&self, from: &str, to: &str) {
        std::fs::rename(self.path(from), self.path(to)).unwrap();
    }

    pub(crate) fn open<T: serde::de::DeserializeOwned + 'static>(&self, name: &str) -> Parquet<T> {
        Parquet::open(self.path(name))
    }

    pub(crate) fn glob<T: serde::de::DeserializeOwned + 'static>(
        &self,
        pattern: &str,
    ) -> Parquet<T> {
        Parquet::glob(self.path(pattern).to_str().unwrap())
    }

    /// Loads the files of a pattern.
    pub(crate) async fn load_into(&self, pattern: &str, table: Table) -> Result<Report, Error> {
        let pipeline = Pipeline::read("items", self.glob::<Item>(pattern));
        pipeline.write("store", table).run(&self.engine).await
    }

    pub(crate) async fn load(&self) -> Result<Report, Error> {
        self.load_into("*.parquet", Table::named("items")).await
    }

    /// Loads the first 10 rows that are left, and crashes.
    pub(crate) async fn load_some(&self) {
        let pipeline = Pipeline::read("items", self.glob::<Item>("*.parquet"));
        let pipeline = pipeline
            .chunk_size(10)
            .in_source_order()
            .write("store", Table::named("items"));
        pipeline
            .run(&self.engine)
            .crash_after_commit(1)
            .await
            .unwrap();
    }

    pub(crate) async fn ids(&self) -> Vec<i64> {
        let ids = self
            .database
            .sql("SELECT CAST(id AS text) FROM items ORDER BY items.id")
            .await;
        ids.iter().map(|id| id.parse().unwrap()).collect()
    }

    /// The items of a source, and the line and reason of each reject.
    pub(crate) async fn try_read<T>(
        &self,
        source: impl Source<Item = T>,
    ) -> Result<(Vec<T>, Vec<String>), String>
    where
        T: Clone + Send + Sync + 'static,
    {
        let items = Collector::new();
        let pipeline = Pipeline::read(&format!("read {}", fastrand::u64(..)), source);
        let report = pipeline
            .write("keep", items.clone())
            .run(&self.engine)
            .await;
        let rejects = self
            .rejects(&report.map_err(|error| error.to_string())?)
            .await;
        let reasons = rejects
            .iter()
            .map(|it| format!("{}: {}", it.line, it.reason));
        Ok((items.items(), reasons.collect()))
    }

    pub(crate) async fn read<T: Clone + Send + Sync + 'static>(
        &self,
        source: impl Source<Item = T>,
    ) -> Vec<T> {
        let (items, rejects) = self.try_read(source).await.unwrap();
        assert_eq!(rejects, [""; 0]);
        items
    }

    pub(crate) async fn refusal<T: Clone + Send + Sync + 'static>(
        &self,
        source: impl Source<Item = T>,
    ) -> String {
        self.try_read(source).await.err().expect("a refusal")
    }

    pub(crate) async fn rejects(&self, report: &Report) -> Vec<Reject> {
        let page = self
            .engine
            .reject_page(report.run.unwrap(), None, None)
            .await;
        let mut rejects = page.unwrap().rejects;
        rejects.sort_by_key(|reject| reject.line);
        rejects
    }

    /// Each value of a file's first row, with its type.
    pub(crate) async fn first_row(&self, name: &str) -> Vec<String> {
        shown(&self.read(self.open::<Row>(name)).await[0])
    }
}

pub(crate) fn shown(row: &Row) -> Vec<String> {
    let shown = row.values().iter().map(|value| {
        let debug = format!("{value:?}");
        format!("{} {value}", debug.split('(').next().unwrap())
    });
    shown.collect()
}

#[track_caller]
pub(crate) fn assert_has(text: impl ToString, parts: &[&str]) {
    let text = text.to_string();
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in: {text}");
    }
}

/// Makes a test on SQLite of each `async fn name(database: &TestDatabase)`.
macro_rules! on_sqlite {
    ($($name:ident),+ $(,)?) => {$(
        mod $name {
            #[test]
            #[ignore = "needs DuckDB and pyarrow; run scripts/test"]
            fn sqlite() {
                use braidway_testbed::{TestDatabase, run};
                run(async { super::$name(&TestDatabase::sqlite().await).await });
            }
        }
    )+};
}

/// The same, and one on PostgreSQL.
macro_rules! on_both {
    ($($name:ident),+ $(,)?) => {$(
        mod $name {
            use braidway_testbed::{TestDatabase, run};

            #[test]
            #[ignore = "needs DuckDB and pyarrow; run scripts/test"]
            fn sqlite() {
                run(async { super::$name(&TestDatabase::sqlite().await).await });
            }

            #[test]
            #[ignore = "needs PostgreSQL; run scripts/test"]
            fn postgres() {
                run(async { super::$name(&TestDatabase::postgres().await).await });
            }
        }
    )+};
}
pub(crate) use {on_both, on_sqlite};
