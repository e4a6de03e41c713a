//! Which run of which workflow this is, for spans and metrics.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use braidway_actors::telemetry::catalog::{
    Counter, WORKFLOW_ACTIVE, WORKFLOW_CANCELED, WORKFLOW_COMPLETED, WORKFLOW_DURATION,
    WORKFLOW_FAILED, WORKFLOW_REPLAYS, WORKFLOW_STARTED, WORKFLOW_TERMINATED, WORKFLOW_TICKS,
};
use braidway_actors::telemetry::{KINDS, Label, QUEUES};
use metrics::Gauge;
use serde_json::Value;
use tracing::{Instrument, Span};

use super::{Error, Metadata};

/// One run of a workflow. Clones share its two counts.
#[derive(Clone, Debug)]
pub struct Context {
    /// The family of workflows. A job's is its kind.
    pub namespace: String,
    /// What is the same in every run. A job's is the name of its scope.
    pub workflow_id: String,
    /// What differs between runs. A job's is the time at which its attempt began.
    pub run_id: String,
    /// The queue that it came from.
    pub queue: String,
    /// Whatever else should be among its [fields](Self::fields).
    pub metadata: Metadata,
    counts: Arc<Counts>,
}

/// They order nothing else, so they are relaxed.
#[derive(Debug, Default)]
struct Counts {
    ticks: AtomicU64,
    replays: AtomicU64,
}

impl Context {
    /// A run that has done nothing yet.
    pub fn new(namespace: &str, workflow_id: &str, run_id: &str, queue: &str) -> Self {
        Self {
            namespace: namespace.to_owned(),
            workflow_id: workflow_id.to_owned(),
            run_id: run_id.to_owned(),
            queue: queue.to_owned(),
            metadata: Metadata::new(),
            counts: Arc::default(),
        }
    }

    /// Advances the logical clock, as every step does, and gives its new time.
    pub fn tick(&self) -> u64 {
        self.counts.ticks.fetch_add(1, Relaxed) + 1
    }

    /// How many ticks there have been.
    pub fn logical_clock(&self) -> u64 {
        self.counts.ticks.load(Relaxed)
    }

    /// How many steps were answered from their records.
    pub fn replay_count(&self) -> u64 {
        self.counts.replays.load(Relaxed)
    }

    pub(super) fn count_replay(&self) {
        self.counts.replays.fetch_add(1, Relaxed);
    }

    /// The fields of [`Self::span`], with each key of the metadata as `workflow.metadata.{key}`.
    pub fn fields(&self) -> Metadata {
        let own: [(_, Value); _] = [
            ("namespace", self.namespace.as_str().into()),
            ("id", self.workflow_id.as_str().into()),
            ("run_id", self.run_id.as_str().into()),
            ("queue", self.queue.as_str().into()),
            ("logical_clock", self.logical_clock().into()),
            ("replay_count", self.replay_count().into()),
        ];
        let own = own.map(|(name, value)| (format!("workflow.{name}"), value));
        let given = self.metadata.iter();
        let given = given.map(|(key, value)| (format!("workflow.metadata.{key}"), value.clone()));
        given.chain(own).collect()
    }

    /// A span named `workflow`, with the counts as they are now.
    pub fn span(&self) -> Span {
        tracing::info_span!(
            "workflow",
            workflow.namespace = self.namespace,
            workflow.id = self.workflow_id,
            workflow.run_id = self.run_id,
            workflow.queue = self.queue,
            workflow.logical_clock = self.logical_clock(),
            workflow.replay_count = self.replay_count(),
            workflow.metadata = %serde_json::json!(self.metadata),
        )
    }

    /// Runs `work` in the [span](Self::span), and counts it in the `workflow.*` metrics. If it is
    /// dropped, it counts as terminated. A job that uses steps is counted without this.
    pub async fn observe<T>(
        &self,
        work: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        let (measure, span) = (Measure::start(self), self.span());
        let result = work.instrument(span.clone()).await;
        span.record("workflow.logical_clock", self.logical_clock());
        span.record("workflow.replay_count", self.replay_count());
        measure.end(result.as_ref().err());
        result
    }
}

/// A run that is counted as active until this is dropped.
pub(crate) struct Measure {
    counts: Arc<Counts>,
    labels: [Label; 2],
    active: Gauge,
    began: Instant,
    ending: Counter,
}

impl Measure {
    pub(crate) fn start(context: &Context) -> Self {
        let labels = [
            ("namespace", KINDS.value(&context.namespace)),
            ("queue", QUEUES.value(&context.queue)),
        ];
        WORKFLOW_STARTED.with(&labels).increment(1);
        let active = WORKFLOW_ACTIVE.with(&labels);
        active.increment(1);
        Self {
            counts: context.counts.clone(),
            labels,
            active,
            began: Instant::now(),
            ending: WORKFLOW_TERMINATED,
        }
    }

    pub(crate) fn end(mut self, error: Option<&Error>) {
        self.ending = match error.map(Error::code) {
            None => WORKFLOW_COMPLETED,
            Some(Error::CANCELED) => WORKFLOW_CANCELED,
            Some(_) => WORKFLOW_FAILED,
        };
    }
}

impl Drop for Measure {
    fn drop(&mut self) {
        self.active.decrement(1);
        self.ending.with(&self.labels).increment(1);
        for (metric, value) in [
            (WORKFLOW_DURATION, self.began.elapsed().as_secs_f64()),
            (WORKFLOW_REPLAYS, self.counts.replays.load(Relaxed) as f64),
            (WORKFLOW_TICKS, self.counts.ticks.load(Relaxed) as f64),
        ] {
            metric.with(&self.labels).record(value);
        }
    }
}
