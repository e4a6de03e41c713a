//! A source of the application's own.

use std::io;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;

use braidway::source::{Batch, ChunkLimits, Record, Source, Split, Splits};
use braidway::{BoxError, Pipeline};
use braidway_testbed::{TestDatabase, on_both_databases};

use crate::numbers::{Load, Number, store};

on_both_databases!(
    a_source_is_opened_again_after_an_outage,
    a_listing_that_fails_opens_no_run
);

/// The numbers up to 5, from a database whose connection is lost at every third call.
#[derive(Default)]
struct Flaky {
    calls: AtomicU32,
    changes_while_listed: bool,
}

impl Flaky {
    fn call(&self) -> Result<(), braidway::sqlx::Error> {
        match self.calls.fetch_add(1, SeqCst) % 3 {
            0 => Err(io::Error::from(io::ErrorKind::ConnectionReset).into()),
            _ => Ok(()),
        }
    }
}

impl Source for Flaky {
    type Item = Number;
    type Position = i64;
    type Reader = i64;

    fn name(&self) -> String {
        "flaky".into()
    }

    async fn splits(&self, splits: &mut Splits<i64>) -> Result<(), BoxError> {
        splits.add(Split::new("all", 0));
        self.call()?;
        match self.changes_while_listed {
            true => Err("flaky changed while it was being read".into()),
            false => Ok(()),
        }
    }

    async fn open(&self, _: &str, last: i64) -> Result<i64, BoxError> {
        Ok(last)
    }

    async fn read(&self, last: &mut i64, _: ChunkLimits) -> Result<Batch<Number, i64>, BoxError> {
        // A reader that was used after its failure would skip a number.
        *last += 1;
        self.call()?;
        Ok(Batch::new([(*last as u64, last.to_string())], *last).last(*last >= 5))
    }

    fn parse(&self, record: Record<'_>) -> Result<Number, BoxError> {
        let n = str::from_utf8(record.bytes)?.parse()?;
        Ok(Number { n })
    }
}

async fn a_source_is_opened_again_after_an_outage(database: &TestDatabase) {
    let load = Load::new(database, 0).await;
    let pipeline = Pipeline::read("flaky", Flaky::default());
    store(pipeline).run(&load.engine).await.unwrap();
    load.assert_loaded(5).await;
}

async fn a_listing_that_fails_opens_no_run(database: &TestDatabase) {
    let load = Load::new(database, 0).await;
    let source = Flaky {
        changes_while_listed: true,
        ..Flaky::default()
    };

    let refused = store(Pipeline::read("flaky", source))
        .run(&load.engine)
        .await;

    let error = refused.unwrap_err().to_string();
    assert!(
        error.contains("flaky changed while it was being read"),
        "{error}"
    );
    assert_eq!(
        database.sql("SELECT count(*) FROM braidway_run").await,
        ["0"]
    );
}
