//! The spans and metrics of runs. Metrics name the pipeline, and only spans name the run.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use braidway_actors::telemetry::catalog::{
    RUN_BACKLOG, RUN_COMMIT_SECONDS, RUN_COMMITS, RUN_ITEMS, RUNS_ACTIVE,
};
use braidway_actors::telemetry::{Label, PIPELINES, Watch, shielded};
use braidway_store::RunRow;
use tracing::{Instrument, field::Empty};

use super::Account;
use super::context::Context;
use crate::Error;

fn label(pipeline: &str) -> Label {
    ("pipeline", PIPELINES.value(pipeline))
}

/// A run that counts as active until this is dropped.
pub(super) struct Active {
    /// It orders nothing else, so it is relaxed.
    backlog: Arc<AtomicU64>,
    _watch: Watch,
}

impl Active {
    pub(super) fn new(run: &RunRow) -> Self {
        let backlog = Arc::new(AtomicU64::new(run.account.held));
        let (labels, latest) = ([label(&run.pipeline)], backlog.clone());
        let _watch = Watch::new(move |reading| {
            reading.level(RUNS_ACTIVE, &labels, 1);
            reading.level(RUN_BACKLOG, &labels, latest.load(Relaxed));
        });
        Self { backlog, _watch }
    }

    pub(super) fn update(&self, run: &RunRow) {
        self.backlog.store(run.account.held, Relaxed);
    }
}

/// Runs all the `tries` of a commit in its span, and counts how it ended.
pub(super) async fn observe<T>(
    context: &Context,
    segment: u32,
    chunks: usize,
    tries: impl Future<Output = Result<T, Error>>,
    is_committed: impl Fn(&T) -> bool,
) -> Result<T, Error> {
    let pipeline = &*context.pipeline;
    let span = tracing::info_span!(
        "commit",
        pipeline,
        run = %context.run,
        segment,
        chunks,
        outcome = Empty,
    );
    let began = Instant::now();
    let result = tries.instrument(span.clone()).await;
    let outcome = match result.as_ref().map(is_committed) {
        Ok(true) => "committed",
        Ok(false) => "superseded",
        Err(_) => "failed",
    };
    shielded(|| {
        span.record("outcome", outcome);
        let pipeline = label(pipeline);
        (RUN_COMMITS.with(&[pipeline, ("outcome", outcome)])).increment(1);
        RUN_COMMIT_SECONDS.with(&[pipeline]).record(began.elapsed());
    });
    result
}

/// Counts the items of a commit.
pub(super) fn count_items(pipeline: &str, account: Account) {
    let fates = [
        ("read", account.read),
        ("added", account.added),
        ("written", account.written),
        ("rejected", account.rejected),
        ("filtered", account.filtered),
        ("absorbed", account.absorbed),
    ];
    shielded(|| {
        let pipeline = label(pipeline);
        for (fate, items) in fates {
            RUN_ITEMS.with(&[pipeline, ("fate", fate)]).increment(items);
        }
    });
}
