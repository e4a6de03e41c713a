//! Where a pipeline's items end up: the [`Sink`] trait, and the sinks that are built on it.

mod aggregate;
mod closure;
mod destination;
mod erased;
mod file;
mod items;
mod jobs;
mod sink;
mod table;

pub(super) use self::aggregate::{AGGREGATION, Aggregation};
pub(super) use self::closure::Closure;
pub use self::closure::SinkFn;
pub use self::destination::{DeliveryError, Destination};
pub(super) use self::erased::{AnySink, Piece, Selection, SinkCall, prepare, sink_failed};
pub use self::file::{CsvFile, JsonLinesFile, PartFiles, PartFormat, PartItems};
pub(super) use self::items::Refusals;
pub use self::items::{Items, SinkContext, Slice};
pub use self::jobs::Jobs;
pub use self::sink::Sink;
pub use self::table::{Table, TableInfo};
