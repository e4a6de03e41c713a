//! The spans of attempts, batches and commits.

use std::sync::Arc;

use braidway::batch::Item;
use braidway::{Engine, Job, JobArgs, JobError, Lines, Pipeline, Table, Transaction};
use braidway_testbed::TestDatabase;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tracing::span::{Id, Record};
use tracing::{Event, Subscriber};
use tracing_subscriber::fmt::{self, FormattedFields, format::DefaultFields};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use tracing_subscriber::registry::{LookupSpan, Scope};

use crate::UNFINISHED;

macro_rules! kinds {
    ($($kind:ident),+) => {$(
        #[derive(Serialize, Deserialize)]
        struct $kind { note: String }

        impl JobArgs for $kind { const KIND: &'static str = stringify!($kind); }
    )+};
}

kinds!(Stepped, Gathered, Transacted);

/// A line of the enclosing spans for each event and each field recorded. It does not wait for spans
/// to close, since SQLite's threads may hold them for a while.
#[derive(Clone, Default)]
struct Log(Arc<Mutex<String>>);

impl Log {
    fn write<'a>(&self, scope: Option<Scope<'a, impl LookupSpan<'a>>>, what: &str) {
        let mut line = String::new();
        for span in scope.into_iter().flat_map(Scope::from_root) {
            let extensions = span.extensions();
            let fields = extensions.get::<FormattedFields<DefaultFields>>().unwrap();
            line += &format!("{}{{{fields}}}:", span.name());
        }
        *self.0.lock() += &format!("{line}{what}\n");
    }
}

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for Log {
    fn on_record(&self, span: &Id, _: &Record<'_>, context: Context<'_, S>) {
        self.write(context.span_scope(span), "");
    }

    fn on_event(&self, event: &Event<'_>, context: Context<'_, S>) {
        self.write(context.event_scope(event), event.metadata().target());
    }
}

async fn stepped(job: Job<Stepped>) -> Result<(), JobError> {
    job.step("pay", || async { Ok::<_, JobError>(1) }).await?;
    match job.row().attempt {
        1 => Err(JobError::retry_after(Default::default(), "not yet")),
        _ => Ok(()),
    }
}

async fn transacted(_: Vec<Item<Transacted>>, _: &mut Transaction) -> Result<(), JobError> {
    tracing::info!("transacting");
    Ok(())
}

#[tokio::test]
async fn all_work_is_in_a_span_that_says_how_it_ended_and_holds_no_payload() {
    let log = Log::default();
    let formatter = fmt::layer().with_ansi(false).with_writer(std::io::sink);
    let subscriber = tracing_subscriber::registry()
        .with(formatter)
        .with(log.clone());
    // With one subscriber only, a span that another thread meets first is disabled for all.
    let _second = tracing::Dispatch::new(tracing_subscriber::registry());
    let _default = tracing::subscriber::set_default(subscriber);

    let database = TestDatabase::sqlite().await;
    let builder = Engine::builder().worker(stepped);
    let builder = builder.batch_worker(1, async |jobs: Vec<Job<Gathered>>| {
        tracing::info!("gathering");
        Ok(jobs.iter().map(|job| job.outcome(Ok(()))).collect())
    });
    let builder = builder.transactional_worker(1, transacted);
    let (engine, running) = crate::start(builder, database.url()).await;
    let note = || "secret".to_owned();
    engine.insert(Stepped { note: note() }).await.unwrap();
    engine.insert(Gathered { note: note() }).await.unwrap();
    engine.insert(Transacted { note: note() }).await.unwrap();
    database.until(UNFINISHED, &["0"]).await;
    running.stop().await.unwrap();

    let file = database.folder().join("notes.txt");
    std::fs::write(&file, "secret\n").unwrap();
    database.sql("CREATE TABLE notes (note text)").await;
    let notes = Pipeline::read("notes", Lines::open(file)).durable("kept");
    let notes = notes.map("wrap", |note| Stepped { note });
    let run = notes.write("store", Table::named("notes")).run(&engine);
    run.await.unwrap();

    let log = log.0.lock().replace('"', "");
    let first = "attempt{job.id=1 job.kind=Stepped job.queue=default job.attempt=1";
    for expected in [
        &format!("{first}}}:deterministic.effect.capture{{"),
        &format!("{first} outcome=failed}}"),
        "job.kind=Stepped job.queue=default job.attempt=2 outcome=completed}",
        "job.kind=Gathered job.queue=default job.attempt=1 outcome=completed}",
        "batch{job.kind=Gathered job.queue=default jobs=1}:operations::spans",
        "batch{job.kind=Gathered job.queue=default jobs=1 outcome=returned}",
        "batch{job.kind=Transacted job.queue=default jobs=1}:operations::spans",
        "batch{job.kind=Transacted job.queue=default jobs=1 outcome=committed}",
        "\ncommit{pipeline=notes run=1 segment=0 chunks=1 outcome=committed}",
        "\ncommit{pipeline=notes run=1 segment=1 chunks=1 outcome=committed}",
    ] {
        assert!(log.contains(expected), "{expected} in {log}");
    }
    assert!(!log.contains("secret"), "{log}");
}
