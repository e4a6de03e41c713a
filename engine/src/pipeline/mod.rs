//! Durable pipelines: a source, stages and sinks, with every item accounted for.
//!
//! Items travel in chunks that remember where each came from. Durable edges cut a pipeline into
//! segments, and each segment ends in one transaction that holds its output, its rejects, its
//! counts and its progress. So whatever a sink writes in that transaction is written exactly once,
//! however often the process is killed. Stages may run more than once on an item.
//!
//! A *run* is one pipeline, known by its name, over one input. Running it again resumes it, reads
//! what is new, or reports that it has finished.

// Each of these uses only those above it.
mod stop;

mod context;
mod outage;
mod paging;
mod report;
mod telemetry;

mod process;

mod state;

mod keyed;
mod read;
mod write;

mod operators;
mod plan;

mod commit;

mod work;

mod declare;
mod manage;

pub use braidway_graph::concurrent::Calls;
pub use braidway_store::{Account, Backlog, PartKind, Reject, RejectPage, RunId, RunState};

#[doc(hidden)]
pub use self::{declare::FinishFn, write::SinkFn};

pub use self::declare::{Complete, Open, Pipeline, Run, Serve, Stateless};
pub use self::manage::{Cause, ExportFormat, PartInfo, Retry, RunInfo, StateEntry, StateQuery};
pub use self::operators::{Join, KeyBy, KeyContext, Within};
pub use self::process::{IdempotencyKey, SharedCalls};
pub use self::report::{Progress, Report, Status};
pub use self::stop::CutOff;
pub use self::write::{
    CsvFile, DeliveryError, Destination, Items, Jobs, JsonLinesFile, PartFiles, PartFormat,
    PartItems, Sink, SinkContext, Slice, Table, TableInfo,
};
pub use crate::error::Outage;
pub use crate::source::effect::Effect;
pub use crate::source::skipped::Skipped;
