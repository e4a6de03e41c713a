//! The trait of everything that a pipeline can write to.

use super::{Items, SinkContext, Slice};
use crate::source::effect::Effect;
use crate::{BoxError, Transaction};

/// Something that takes each item of type `T` exactly once.
///
/// A sink in the engine's database only [writes](Self::write), in the transaction that records the
/// progress. A sink elsewhere [stages](Self::stage) its output where nobody reads it, and returns a
/// token. That commits with the progress, and the sink then [publishes](Self::publish) it, after a
/// crash too. For a system that can do neither, implement [`Destination`](super::Destination).
///
/// | Ours | Each item becomes |
/// | --- | --- |
/// | [`Table`](super::Table) | a row, or several |
/// | [`Jobs`](super::Jobs) | a job |
/// | [`JsonLinesFile`](super::JsonLinesFile), [`CsvFile`](super::CsvFile) | a line of a file |
/// | [`PartFiles`](super::PartFiles) | part of a file in a folder, in a format of yours |
///
/// This one puts each commit's texts into a file of their own:
///
/// ```
/// use std::path::PathBuf;
///
/// use braidway::pipeline::{Items, Sink, SinkContext, Slice};
/// use braidway::BoxError;
///
/// struct Folder(PathBuf);
///
/// impl Sink<String> for Folder {
///     type Prepared = Items<String>;
///
///     fn prepare(&self, _: &SinkContext, items: &Items<String>) -> Result<Items<String>, BoxError> {
///         Ok(items.clone())
///     }
///
///     async fn stage(
///         &self,
///         _: &SinkContext,
///         slices: &[Slice<'_, Items<String>>],
///     ) -> Result<Option<Vec<u8>>, BoxError> {
///         let texts = Vec::from_iter(slices.iter().flat_map(|slice| slice.items()).cloned());
///         let name = format!("{:016x}", fastrand::u64(..));
///         std::fs::write(self.0.join(format!(".{name}")), texts.join("\n"))?;
///         Ok(Some(name.into()))
///     }
///
///     async fn publish(&self, _: &SinkContext, token: &[u8]) -> Result<(), BoxError> {
///         let name = str::from_utf8(token)?;
///         match std::fs::rename(self.0.join(format!(".{name}")), self.0.join(name)) {
///             Err(error) if error.kind() != std::io::ErrorKind::NotFound => Err(error.into()),
///             _ => Ok(()),
///         }
///     }
/// }
/// ```
///
/// # Refused items
///
/// An item that one sink refuses is rejected alone, and reaches no other sink of its branch. A sink
/// that knows which item is at fault says so, with [`Items::refuse`] or [`Slice::refuse`]. What it
/// made in that call is then dropped or rolled back, and it is called again without the item.
///
/// If `prepare` or `write` panics, or `write` returns the database's refusal of its data (a broken
/// constraint, deferred or not, a value that does not fit, a trigger's objection), it is called with
/// ever fewer items until the one at fault is found. No stage runs again. Items that refer to each
/// other in a circle are all rejected if that search has to part them.
///
/// An [`Outage`](crate::pipeline::Outage) or a transient failure of a database is waited out, and rejects
/// nothing. Any other error, such as a missing table or column, stops the run.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is no sink for items of type `{T}`",
    note = "a table or a file needs items that are `Serialize`, and `Jobs` items that are `JobArgs`"
)]
pub trait Sink<T>: Send + Sync + 'static {
    /// Some items, made ready to be written any number of times.
    type Prepared: Send + Sync + 'static;

    /// Whether nothing takes back what [`Self::stage`] has done. If so, the other sinks' writes are
    /// first tried and rolled back, so that it gets no item that they refuse.
    const STAGE_IS_FINAL: bool = false;

    /// What the order and the repetition of items do to it.
    fn effect(&self) -> Effect {
        Effect::Ordered
    }

    /// Whether an item takes the place of an earlier one with its key, so that a window which has gone on
    /// can be put right. By default that is so for [`Effect::Upserts`].
    fn revises(&self) -> bool {
        self.effect() == Effect::Upserts
    }

    /// Does the work that needs no waiting, such as encoding, for at least one item. This runs on the
    /// stages' threads, for several chunks at once.
    fn prepare(&self, context: &SinkContext, items: &Items<T>) -> Result<Self::Prepared, BoxError>;

    /// Puts the items of one commit aside, before its transaction. It returns the token, of up to
    /// 16 MiB, by which to publish them, or `None` if there is nothing more to do.
    ///
    /// Not all that is staged commits, and its items are then staged again.
    fn stage(
        &self,
        context: &SinkContext,
        slices: &[Slice<'_, Self::Prepared>],
    ) -> impl Future<Output = Result<Option<Vec<u8>>, BoxError>> + Send {
        let _ = (context, slices);
        async { Ok(None) }
    }

    /// Writes at least one item, in the commit's transaction, after the sinks declared before it.
    ///
    /// Whatever it writes there may be rolled back, and the call made again. It must not leave the
    /// transaction idle for [`Transaction::IDLE_LIMIT`].
    fn write(
        &self,
        context: &SinkContext,
        tx: &mut Transaction,
        slices: &[Slice<'_, Self::Prepared>],
    ) -> impl Future<Output = Result<(), BoxError>> + Send {
        let _ = (context, tx, slices);
        async { Ok(()) }
    }

    /// Makes visible what was staged under a token that has committed.
    ///
    /// Tokens come in the order of their commits. One may come again, even late or in two processes
    /// at once, and must then change nothing.
    fn publish(
        &self,
        context: &SinkContext,
        token: &[u8],
    ) -> impl Future<Output = Result<(), BoxError>> + Send {
        let _ = (context, token);
        async { Ok(()) }
    }

    /// Has the last word, in the transaction that finishes the run. Every token has been published,
    /// so whatever is still staged can be removed. The sink declared last finishes first.
    ///
    /// A run finishes again after it has read more, or has retried its rejects.
    fn finish(
        &self,
        context: &SinkContext,
        tx: &mut Transaction,
    ) -> impl Future<Output = Result<(), BoxError>> + Send {
        let _ = (context, tx);
        async { Ok(()) }
    }
}
