//! A source of the application's own.

use std::io;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;

use braidway::source::{Batch, ChunkLimits, Record, Source, Split, Splits};
use braidway::{BoxError, Pipeline};
use braidway_testbed::{TestDatabase, on_both_databases};
use tokio::sync::watch;

use crate::latch::latch;
use crate::numbers::{Load, Number, store};

on_both_databases!(
    a_source_is_opened_again_after_an_outage,
    a_listing_that_fails_opens_no_run,
    fewer_chunks_are_read_ahead_if_their_records_are_large,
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

/// The numbers up to 70, each in a record of this many bytes.
struct Padded(usize);

impl Source for Padded {
    type Item = u8;
    type Position = u8;
    type Reader = u8;

    fn name(&self) -> String {
        format!("records of {} bytes", self.0)
    }

    async fn splits(&self, splits: &mut Splits<u8>) -> Result<(), BoxError> {
        splits.add(Split::new("all", 0));
        Ok(())
    }

    async fn open(&self, _: &str, last: u8) -> Result<u8, BoxError> {
        Ok(last)
    }

    async fn read(&self, last: &mut u8, _: ChunkLimits) -> Result<Batch<u8, u8>, BoxError> {
        *last += 1;
        let record = (u64::from(*last), vec![*last; self.0]);
        Ok(Batch::new([record], *last).last(*last == 70))
    }

    fn parse(&self, record: Record<'_>) -> Result<u8, BoxError> {
        Ok(record.bytes[0])
    }
}

async fn fewer_chunks_are_read_ahead_if_their_records_are_large(database: &TestDatabase) {
    let load = Load::new(database, 0).await;
    for (name, bytes, ahead) in [("small", 1, 64), ("large", 1 << 20, 16)] {
        let (open_gate, gate) = latch();
        let (count, mut seen) = watch::channel(0);
        // Nothing commits before the first chunk, and the others pass it on another thread.
        let hold_first = move |&n: &u8| {
            count.send_modify(|count| *count += 1);
            n > 1 || gate.wait()
        };
        let run = Pipeline::read(name, Padded(bytes))
            .chunk_size(1)
            .filter("hold the first", hold_first)
            .write_with("nowhere", async |_, _| Ok(()))
            .run(&load.engine);
        let release = async {
            seen.wait_for(|&seen| seen >= ahead).await.unwrap();
            // A source that is not held back goes on meanwhile.
            assert_eq!(database.sql("SELECT count(*) FROM numbers").await, ["0"]);
            assert_eq!(*seen.borrow(), ahead, "{name}");
            drop(open_gate);
        };

        let (report, ()) = tokio::join!(run.into_future(), release);

        assert_eq!(report.unwrap().account.written, 70);
    }
}
