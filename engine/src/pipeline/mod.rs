//! Durable pipelines: a source, stages and sinks, with every item accounted for.
//!
//! Items travel in chunks that remember where each came from. Durable edges cut a pipeline into
//! segments, and each segment ends in one transaction that holds its output, its rejects, its
//! counts and its progress. So whatever a sink writes in that transaction is written exactly once,
//! however often the process is killed. Stages may run more than once on an item.
//!
//! A *run* is one pipeline, known by its name, over one input, known by its content. Running it
//! again resumes it, or reports that it has finished.

mod batch;
mod branch;
mod calls;
mod chunk;
mod commit;
mod control;
mod crew;
mod declare;
mod info;
mod intake;
mod opening;
mod origin;
mod payload;
mod reading;
mod reject_limit;
mod rejects;
mod replay;
mod report;
mod run;
mod seal;
mod segment;
mod serve;
mod service;
mod shared;
mod shift;
mod sink;
mod stages;
mod stop;
mod telemetry;
mod work;
mod writing;

pub use braidway_graph::concurrent::Calls;
use braidway_store::Part;
pub use braidway_store::{
    Account, Backlog, PartKind, Reject, RejectPage, RunId, RunState, Skipped,
};

pub(crate) use self::commit::KIND as JOB_KIND;
pub use self::declare::{Complete, Open, Pipeline};
pub use self::info::{PartInfo, RunInfo};
pub use self::origin::IdempotencyKey;
pub use self::rejects::ExportFormat;
pub use self::report::{Progress, Report, Status};
pub use self::run::Run;
pub use self::serve::Serve;
pub use self::shared::SharedCalls;
pub use self::sink::{
    CsvFile, DeliveryError, Destination, Jobs, JsonLinesFile, Sink, SinkFn, Table,
};
pub use self::stages::Stateless;
pub use self::stop::CutOff;
pub use crate::error::Outage;
