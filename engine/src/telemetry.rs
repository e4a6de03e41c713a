//! Metrics and health.
//!
//! Engines and pipelines publish to whichever [`metrics`] recorder is installed, with no setting.
//! A [`Watch`] adds a graph or an admission runtime of your own, and
//! [`Running::health`](crate::Running::health) answers a readiness probe.
//!
//! ```
//! use braidway::{graph::Graph, telemetry::Watch};
//!
//! let mut graph = Graph::builder("prices");
//! let (_ticks, flow) = graph.source::<u32>("ticks");
//! flow.sink("publish", drop);
//! let running = graph.build()?.start()?;
//! let _watch = Watch::graph("prices", &running);
//! # Ok::<(), braidway::BoxError>(())
//! ```

use std::collections::BTreeMap;

use braidway_actors::telemetry::catalog::JOBS_INSERTED;
use braidway_actors::telemetry::{KINDS, QUEUES, shielded};
use braidway_store::Inserted;

pub use braidway_actors::telemetry::Watch;
pub use braidway_actors::{Health, Unready};

pub(crate) fn count_inserted(rows: &[Inserted]) {
    let mut counts = BTreeMap::<_, u64>::new();
    for Inserted { job, .. } in rows.iter().filter(|row| !row.duplicate) {
        *counts.entry((&job.queue, &job.kind)).or_default() += 1;
    }
    shielded(|| {
        for ((queue, kind), count) in counts {
            let labels = [("queue", QUEUES.value(queue)), ("kind", KINDS.value(kind))];
            JOBS_INSERTED.with(&labels).increment(count);
        }
    });
}
