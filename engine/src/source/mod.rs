//! Where a pipeline's items come from.
//!
//! A [`Source`] is made of *splits*: a file, a range of a large one, a topic's partition. Each has a
//! position that commits with its items, and one reader at a time, in whichever process has room.
//!
//! | Source | Reads | Ends |
//! | --- | --- | --- |
//! | [`Csv`], [`JsonLines`], [`Lines`] | A file, or the files that match a glob | With the last file, unless it is watched |
//! | [`Keyset`] | A query or a table, in any database | When no row has a greater key, unless it is watched |
//! | [`Inbox`] | What the application sends | Never |
//! | Your own [`Source`] | Anything that has positions | When its splits do |
#![doc = include_str!("files.md")]

mod batch;
mod csv;
pub(crate) mod effect;
mod escape;
mod files;
mod inbox;
mod infer;
mod keyset;
mod lines;
mod listing;
mod mended;
mod names;
mod notation;
mod row;
pub(crate) mod skipped;
mod split;
mod splits;
mod stored;
mod tabular;

use serde::Serialize;
use serde::de::DeserializeOwned;

pub use self::batch::{Batch, ChunkLimits, Record, Records};
pub(crate) use self::batch::{Contents, RawRecords};
pub use self::csv::Csv;
pub(crate) use self::csv::{mended_header, written_header};
pub(crate) use self::escape::{check_verbatim, escape_invalid};
pub use self::files::detect::Format;
pub use self::inbox::Inbox;
pub use self::keyset::{BySerde, BySqlx, Keyset, Untyped};
pub use self::lines::{JsonLines, Lines};
pub(crate) use self::listing::{Listing, Outcome, Request, Role};
pub(crate) use self::mended::split_records;
pub use self::row::{Binding, Column, ColumnType, Row, Schema, SchemaError, Value};
pub use self::skipped::InputFile;
pub use self::split::{Known, Split};
pub use self::splits::Splits;
pub(crate) use self::stored::{decode_position, encode_position, split_id};
pub use self::tabular::Tabular;
use crate::BoxError;
pub use crate::threads::blocking;

/// An input that a pipeline can read, and resume reading after a crash.
///
/// This one counts up to a number:
///
/// ```
/// use braidway::BoxError;
/// use braidway::source::{Batch, ChunkLimits, Record, Source, Split, Splits};
///
/// struct Count(u64);
///
/// impl Source for Count {
///     type Item = u64;
///     type Position = u64;
///     type Reader = u64;
///
///     fn name(&self) -> String {
///         format!("the numbers below {}", self.0)
///     }
///
///     async fn splits(&self, splits: &mut Splits<u64>) -> Result<(), BoxError> {
///         splits.add(Split::new("all", 0));
///         Ok(())
///     }
///
///     async fn open(&self, _split: &str, position: u64) -> Result<u64, BoxError> {
///         Ok(position)
///     }
///
///     async fn read(&self, next: &mut u64, limits: ChunkLimits) -> Result<Batch<u64, u64>, BoxError> {
///         let numbers = *next..self.0.min(*next + limits.records as u64);
///         *next = numbers.end;
///         Ok(Batch::new(numbers.map(|n| (n, n.to_string())), *next).last(*next == self.0))
///     }
///
///     fn parse(&self, record: Record<'_>) -> Result<u64, BoxError> {
///         Ok(str::from_utf8(record.bytes)?.parse()?)
///     }
/// }
///
/// # #[tokio::main]
/// # async fn main() -> Result<(), BoxError> {
/// # let engine = braidway::testing::engine().await?;
/// let report = braidway::Pipeline::read("count", Count(10_000))
///     .write_with("nowhere", async |_, _| Ok(()))
///     .run(&engine)
///     .await?;
/// assert_eq!(report.account.written, 10_000);
/// # Ok(())
/// # }
/// ```
///
/// # Errors
///
/// An [`Outage`](crate::pipeline::Outage), or a transient failure of a database, is waited out for up
/// to 15 minutes, and a split is then opened again after its last batch. After any other error in
/// `open` or `read`, this process leaves the split to the others. If none can read it, the call
/// fails with that error, and the next call tries again. While the source is [listed again and
/// again](Splits::again_after), a split in sequence is first tried for a minute, and for ever if no sink
/// needs order.
///
/// The async methods run on tokio's workers, so they pass blocking work to [`blocking`]. Any of their
/// futures may be dropped, and a reader is dropped with its `read`.
pub trait Source: Send + Sync + 'static {
    /// What one record parses to.
    type Item: Send + 'static;
    /// A point between two records of a split. It is stored as JSON.
    type Position: Clone + Serialize + DeserializeOwned + Send + Sync + 'static;
    /// What it keeps while it reads one split.
    type Reader: Send + 'static;

    /// Says which input this is, such as a path or a topic, without any secret. A pipeline goes on
    /// with the run that last had this name.
    fn name(&self) -> String;

    /// Lists the splits, at the start of each call that runs the pipeline.
    ///
    /// It is called again from the beginning if another process has meanwhile saved a listing.
    fn splits(
        &self,
        splits: &mut Splits<Self::Position>,
    ) -> impl Future<Output = Result<(), BoxError>> + Send;

    /// Opens the split with this id, to give exactly the records that follow `position`.
    ///
    /// After an outage that is where the last batch ended, which may not have committed. So
    /// acknowledge nothing here.
    fn open(
        &self,
        split: &str,
        position: Self::Position,
    ) -> impl Future<Output = Result<Self::Reader, BoxError>> + Send;

    /// Reads the next records, up to the limits.
    ///
    /// It may wait for as long as there are none. Before it begins to, it returns [`Batch::idle`].
    fn read(
        &self,
        reader: &mut Self::Reader,
        limits: ChunkLimits,
    ) -> impl Future<Output = Result<Batch<Self::Item, Self::Position>, BoxError>> + Send;

    /// Makes an item of a record that was read, or of a reject that is retried. An error rejects it.
    ///
    /// This runs on the stages' threads, for several batches at once.
    fn parse(&self, record: Record<'_>) -> Result<Self::Item, BoxError>;

    /// Hears that a split's position has committed, so that whatever came before can be
    /// acknowledged upstream.
    ///
    /// A crash or a stop may skip a call, so it hears the stored position again whenever a process takes
    /// the split up. The splits of one commit hear of it side by side. An error is logged, as is a call
    /// that takes over 30 s and is dropped.
    fn committed(
        &self,
        split: &str,
        position: &Self::Position,
    ) -> impl Future<Output = Result<(), BoxError>> + Send {
        let _ = (split, position);
        async { Ok(()) }
    }
}
