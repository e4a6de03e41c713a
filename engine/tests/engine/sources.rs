//! A source of the application's own.

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;

use braidway::Pipeline;
use braidway::source::{ChunkLimits, Input, Reader, Records, Source, SourceError};
use braidway_testbed::{TestDatabase, on_both_databases};

use crate::numbers::{Load, Number, store};

on_both_databases!(
    a_source_is_opened_again_after_an_outage,
    an_input_that_changes_while_it_is_identified_opens_no_run
);

/// The numbers up to 5, from a database whose connection is lost at every third call.
#[derive(Clone, Default)]
struct Flaky {
    last: i64,
    calls: Arc<AtomicU32>,
    /// If it has one, its stamp changes each time that it is identified.
    version: Option<Arc<AtomicU32>>,
}

impl Source for Flaky {
    type Item = Number;
    type Reader = Self;

    fn describe(&self) -> Result<Input, SourceError> {
        Ok(Input {
            name: "flaky".into(),
            stamp: format!("{:?}", self.version),
            size: Some(5),
            grows: false,
            skip: Vec::new(),
        })
    }

    fn fingerprint(&self) -> Result<String, SourceError> {
        if let Some(version) = &self.version {
            version.fetch_add(1, SeqCst);
        }
        Ok("flaky".into())
    }

    fn open(&self, _: &Input, position: Option<i64>) -> Result<Self, SourceError> {
        Ok(Self {
            last: position.unwrap_or(0),
            ..self.clone()
        })
    }
}

impl Reader for Flaky {
    type Item = Number;
    type Records = Self;
    type Position = i64;

    fn read(&mut self, _: ChunkLimits) -> Result<Option<Self>, SourceError> {
        if self.calls.fetch_add(1, SeqCst).is_multiple_of(3) {
            return Err(braidway::sqlx::Error::Io(io::ErrorKind::ConnectionReset.into()).into());
        }
        self.last += 1;
        Ok((self.last <= 5).then(|| self.clone()))
    }

    fn position(&self) -> i64 {
        self.last
    }

    fn progress(&self) -> u64 {
        self.last.min(5) as u64
    }
}

impl Records for Flaky {
    type Item = Number;

    fn count(&self) -> usize {
        1
    }

    fn parse(&self, _: usize) -> Result<Number, String> {
        Ok(Number { n: self.last })
    }

    fn line(&self, _: usize) -> u64 {
        self.last as u64
    }

    fn content(&self, _: usize) -> String {
        self.last.to_string()
    }
}

async fn a_source_is_opened_again_after_an_outage(database: &TestDatabase) {
    let load = Load::new(database, 0).await;
    let pipeline = Pipeline::read("flaky", Flaky::default());
    store(pipeline).run(&load.engine).await.unwrap();
    load.assert_loaded(5).await;
}

async fn an_input_that_changes_while_it_is_identified_opens_no_run(database: &TestDatabase) {
    let load = Load::new(database, 0).await;
    let source = Flaky {
        version: Some(Arc::default()),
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
