//! The spans and metrics of steps and gates.

use std::collections::BTreeMap;
use std::future::pending;
use std::sync::Arc;

use braidway::replay::{Context, Error};
use braidway::{Engine, Job};
use braidway_testbed::TestDatabase;
use futures_util::FutureExt;
use metrics::{Counter, Gauge, Histogram, Key, KeyName, Metadata, SharedString, Unit};
use parking_lot::Mutex;
use serde_json::json;
use tracing_subscriber::fmt::format::FmtSpan;

use crate::effects::{fails, gives, never, scope};
use crate::script::{Script, open, play};

#[tokio::test]
async fn spans_nest_in_the_callers_and_hold_no_payload() {
    let log = tempfile::NamedTempFile::new().unwrap();
    let subscriber = tracing_subscriber::fmt().with_span_events(FmtSpan::CLOSE);
    let subscriber = subscriber
        .with_writer(log.reopen().unwrap())
        .with_ansi(false);
    // With one subscriber only, a span that another thread meets first is disabled for all.
    let _second = tracing::Dispatch::new(tracing_subscriber::registry());
    let _default = tracing::subscriber::set_default(subscriber.finish());

    let mut context = Context::new("shop", "order-7", "run-1", "default");
    context.metadata.insert("region".into(), "north".into());
    let scope = scope().with_context(context.clone());
    let run = || {
        scope.gate("tax", 1, 2).run(async |branch| {
            let facts = branch.metadata();
            assert_eq!(facts["recordedAt"], branch.recorded_at.to_string());
            let names = [
                "changeId",
                "version",
                "isNew",
                "workflow.id",
                "workflow.logical_clock",
            ];
            assert_eq!(
                json!(names.map(|name| &facts[name])),
                json!(["tax", 2, true, "order-7", 1])
            );
            assert_eq!(facts["workflow.metadata.region"], "north");
            let error = branch.step("b", fails("secret")).await.unwrap_err();
            error.span().in_scope(|| tracing::warn!("gave up"));
            Ok(branch.step("a", gives("secret".to_owned())).await?)
        })
    };
    context
        .observe(async { run().await.and(run().await) })
        .await
        .unwrap();

    let log = std::fs::read_to_string(log.path()).unwrap();
    let in_order = |line: &str, words: &[&str]| {
        let rest = words
            .iter()
            .try_fold(line, |rest, word| Some(rest.split_once(word)?.1));
        rest.is_some()
    };
    let (execute, capture) = (
        "deterministic.workflow.execute",
        "deterministic.effect.capture",
    );
    for words in [
        &[
            "workflow.namespace=\"shop\"",
            execute,
            "version_gate.require",
            "version=2",
            "is_new=true",
            "recorded_at=",
        ][..],
        &[
            execute,
            "change_id=\"tax\"",
            capture,
            "tax::v2::a",
            "version=2",
            "replayed=false",
            "recorded_at=",
        ],
        &[capture, "tax::v2::b", "error.code=\"error.failed\""],
        &[
            execute,
            "is_new=false",
            "replayed=true",
            capture,
            "replayed=true",
        ],
        &[
            "stepId=\"tax::v2::b\"",
            "changeId=\"tax\"",
            "maxVersion=2",
            "gave up",
        ],
        &["workflow.logical_clock=4", "workflow.replay_count=1"],
    ] {
        assert!(
            log.lines().any(|line| in_order(line, words)),
            "{words:?} in {log}"
        );
    }
    assert!(!log.contains("secret"), "{log}");
}

/// The sum of what each metric has been given.
#[derive(Clone, Default)]
struct Sums(Arc<Mutex<BTreeMap<String, f64>>>, String);

impl Sums {
    fn of(&self, key: &Key) -> Arc<Self> {
        Arc::new(Self(self.0.clone(), key.name().to_owned()))
    }

    fn add(&self, value: f64) {
        *self.0.lock().entry(self.1.clone()).or_default() += value;
    }

    fn read<const N: usize>(&self, names: [&str; N]) -> [f64; N] {
        names.map(|name| self.0.lock()[&format!("workflow.{name}")])
    }
}

impl metrics::CounterFn for Sums {
    fn increment(&self, value: u64) {
        self.add(value as f64);
    }
    fn absolute(&self, _: u64) {}
}

impl metrics::GaugeFn for Sums {
    fn increment(&self, value: f64) {
        self.add(value);
    }
    fn decrement(&self, value: f64) {
        self.add(-value);
    }
    fn set(&self, _: f64) {}
}

impl metrics::HistogramFn for Sums {
    fn record(&self, value: f64) {
        self.add(value);
    }
}

impl metrics::Recorder for Sums {
    fn describe_counter(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_gauge(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_histogram(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn register_counter(&self, key: &Key, _: &Metadata<'_>) -> Counter {
        Counter::from_arc(self.of(key))
    }
    fn register_gauge(&self, key: &Key, _: &Metadata<'_>) -> Gauge {
        Gauge::from_arc(self.of(key))
    }
    fn register_histogram(&self, key: &Key, _: &Metadata<'_>) -> Histogram {
        Histogram::from_arc(self.of(key))
    }
}

#[tokio::test]
async fn every_run_is_counted_by_how_it_ended() {
    let sums = Sums::default();
    let _recorder = metrics::set_default_local_recorder(&sums);
    let context = || Context::new("shop", "order-7", "run-1", "default");
    for code in [Error::CANCELED, Error::FAILED] {
        let failing = async { Err::<(), _>(Error::new(code, "")) };
        context().observe(failing).await.unwrap_err();
    }
    let endless = context();
    let mut endless = Box::pin(endless.observe(pending::<Result<(), Error>>()));
    assert!((&mut endless).now_or_never().is_none());
    assert_eq!(sums.read(["active"]), [1.0]);
    drop(endless);

    let database = TestDatabase::sqlite().await;
    let engine = open(&database, Engine::builder(), async |job: Job<Script>| {
        if job.args.part == "steps" {
            job.step("a", gives(1)).await?;
            job.step("a", never).await?;
        }
        Ok(())
    });
    let engine = engine.await;
    play(&engine, "steps").await;
    play(&engine, "none").await;

    assert_eq!(
        sums.read(["completed", "failed", "canceled", "terminated"]),
        [1.0; 4]
    );
    assert_eq!(
        sums.read(["started", "active", "logical.clock", "replay.count"]),
        [4.0, 0.0, 2.0, 1.0]
    );
    assert!(sums.read(["duration"])[0] > 0.0);
}
