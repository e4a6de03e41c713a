//! Every metric, with its description. `docs/telemetry.md` gives their labels.

use super::Label;

macro_rules! kinds {
    ($($kind:ident: $register:ident, $describe:ident;)+) => {$(
        #[doc = concat!("The name and description of a ", stringify!($register), ".")]
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub struct $kind(&'static str, &'static str);

        impl $kind {
            /// Describes the metric to today's recorder, and looks up one of its series.
            pub fn with(self, labels: &[Label]) -> metrics::$kind {
                metrics::$describe!(self.0, self.1);
                let labels = labels.iter().map(|&(name, value)| metrics::Label::new(name, value));
                metrics::$register!(self.0, Vec::from_iter(labels))
            }
        }
    )+};
}

kinds! {
    Counter: counter, describe_counter;
    Gauge: gauge, describe_gauge;
    Histogram: histogram, describe_histogram;
}

macro_rules! catalog {
    ($($constant:ident: $kind:ident = $name:literal, $help:literal;)+) => {$(
        #[doc = $help]
        pub const $constant: $kind = $kind($name, $help);
    )+};
}

catalog! {
    JOBS_INSERTED: Counter = "braidway_jobs_inserted_total",
        "Jobs written by this process, duplicates left out.";
    JOBS_RUNNING: Gauge = "braidway_jobs_running",
        "Jobs that have a worker, or are in an open transactional batch.";
    WORKERS: Gauge = "braidway_workers",
        "Attempts that may run at once.";
    ATTEMPTS: Counter = "braidway_attempts_total",
        "Attempts that have ended, by outcome.";
    ATTEMPT_SECONDS: Histogram = "braidway_attempt_seconds",
        "How long attempts ran.";
    ATTEMPT_WAIT_SECONDS: Histogram = "braidway_attempt_wait_seconds",
        "How long jobs had been due when they were claimed.";
    BATCHES: Counter = "braidway_transactional_batches_total",
        "Batches of transactional workers, by outcome.";

    RUNS_ACTIVE: Gauge = "braidway_runs_active",
        "Runs that this process is working on.";
    RUN_ITEMS: Counter = "braidway_run_items_total",
        "Items that this process has committed, by fate.";
    RUN_BACKLOG: Gauge = "braidway_run_backlog_items",
        "Items waiting on the durable edges of the active runs.";
    RUN_COMMITS: Counter = "braidway_run_commits_total",
        "Commits of segments, by outcome.";
    RUN_COMMIT_SECONDS: Histogram = "braidway_run_commit_seconds",
        "How long commits took, with their retries.";

    EDGE_ITEMS: Counter = "braidway_edge_items_total",
        "Items that an edge has delivered.";
    EDGE_SHED: Counter = "braidway_edge_shed_total",
        "Items that an edge's overflow policy has dropped.";
    EDGE_DEPTH: Gauge = "braidway_edge_depth",
        "Items in an edge's ring.";
    EDGE_CAPACITY: Gauge = "braidway_edge_capacity",
        "Items that an edge's ring can hold.";

    ACTOR_PANICS: Counter = "braidway_actor_panics_total",
        "Panics of supervised actors.";
    ACTOR_RESTARTS: Counter = "braidway_actor_restarts_total",
        "Restarts of supervised actors after a panic.";

    ADMISSION_ACTIVE: Gauge = "braidway_admission_active",
        "Slots taken by operations in flight.";
    ADMISSION_QUEUED: Gauge = "braidway_admission_queued",
        "Requests waiting their turn.";
    ADMISSION_REFUSED: Counter = "braidway_admission_refused_total",
        "Requests refused for want of room.";
    ADMISSION_SECONDS: Histogram = "braidway_admission_operation_seconds",
        "How long operations took, from acceptance to release.";

    DATABASE_CALL_SECONDS: Histogram = "braidway_database_call_seconds",
        "How long the engine's own database calls took.";
    DATABASE_CALL_FAILURES: Counter = "braidway_database_call_failures_total",
        "The engine's own database calls that failed.";
    LISTENER_FAILURES: Counter = "braidway_listener_failures_total",
        "Times that the listening connection was lost, or could not be made.";

    WORKFLOW_STARTED: Counter = "workflow.started", "Runs of workflows that began.";
    WORKFLOW_COMPLETED: Counter = "workflow.completed", "Runs of workflows that succeeded.";
    WORKFLOW_FAILED: Counter = "workflow.failed", "Runs of workflows that failed.";
    WORKFLOW_CANCELED: Counter = "workflow.canceled",
        "Runs of workflows that were cancelled or put off.";
    WORKFLOW_TERMINATED: Counter = "workflow.terminated", "Runs of workflows that were dropped.";
    WORKFLOW_ACTIVE: Gauge = "workflow.active", "Runs of workflows under way.";
    WORKFLOW_DURATION: Histogram = "workflow.duration", "Seconds that runs of workflows took.";
    WORKFLOW_REPLAYS: Histogram = "workflow.replay.count",
        "Steps of each run that were answered from their records.";
    WORKFLOW_TICKS: Histogram = "workflow.logical.clock",
        "Each run's logical clock at its end.";
}
