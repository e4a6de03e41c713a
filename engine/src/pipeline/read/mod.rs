//! A source without its types, and the reading of one of its splits.

mod entries;
mod split;

use std::any::Any;
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use braidway_store::explain;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::time::timeout;

use self::entries::Parsing;
pub(super) use self::split::{DEATHS, Read, Reading, Step};
use super::process::{Chunk, Ledger, guarded_call};
use crate::BoxError;
use crate::source::{Listing, Record, Source, Splits, check_verbatim, encode_position};

/// A source's position.
pub(super) type Position = dyn Any + Send + Sync;

/// How long a source may take to hear of a commit.
const ACKNOWLEDGE: Duration = Duration::from_secs(30);

const OWN: &str = "a source is given its own positions";

pub(super) trait AnySource: Send + Sync {
    fn name(&self) -> String;

    fn list(&self, listing: Listing) -> BoxFuture<'_, (Listing, Result<(), BoxError>)>;

    /// Reads a split until it ends, fails or is to be given up. The last read says which.
    fn read(self: Arc<Self>, reading: Reading) -> BoxFuture<'static, ()>;

    /// Parses an input of records.
    fn parse(&self, ledger: Ledger) -> Chunk;

    fn encode(&self, position: &Position) -> Result<String, BoxError>;

    fn committed<'a>(&'a self, split: &'a str, position: &'a Position) -> BoxFuture<'a, ()>;
}

impl<S: Source> AnySource for S {
    fn name(&self) -> String {
        Source::name(self)
    }

    fn list(&self, listing: Listing) -> BoxFuture<'_, (Listing, Result<(), BoxError>)> {
        let position = PhantomData;
        let mut splits = Splits { listing, position };
        Box::pin(async move {
            let listed = guarded_call(async { self.splits(&mut splits).await }).await;
            (splits.listing, listed)
        })
    }

    fn read(self: Arc<Self>, reading: Reading) -> BoxFuture<'static, ()> {
        async move { reading.read(&*self).await }.boxed()
    }

    fn parse(&self, ledger: Ledger) -> Chunk {
        Chunk::begin(ledger, |span, index| {
            let entries: &dyn Any = &*span.entries;
            let parsed = match entries.downcast_ref::<Parsing<S::Item>>() {
                Some(Parsing(records)) => records.parse(index),
                None => {
                    let bytes = span.entries.record(index).unwrap_or_default();
                    if !span.entries.is_exact() && span.split.file.is_some() {
                        check_verbatim(&String::from_utf8_lossy(&bytes))?;
                    }
                    let record = Record {
                        bytes: &bytes,
                        header: span.entries.header(),
                        file: span.split.file.as_deref(),
                    };
                    Source::parse(self, record)
                }
            };
            parsed.map_err(|error| explain(&*error))
        })
    }

    fn encode(&self, position: &Position) -> Result<String, BoxError> {
        encode_position(position.downcast_ref::<S::Position>().expect(OWN))
    }

    fn committed<'a>(&'a self, split: &'a str, position: &'a Position) -> BoxFuture<'a, ()> {
        acknowledge(self, split, position.downcast_ref().expect(OWN)).boxed()
    }
}

/// Tells a source that a position has committed. If that fails, the next one makes up for it.
async fn acknowledge<S: Source>(source: &S, split: &str, position: &S::Position) {
    let call = guarded_call(async { source.committed(split, position).await });
    let heard = timeout(ACKNOWLEDGE, call).await;
    if let Err(error) = heard.unwrap_or_else(|elapsed| Err(elapsed.into())) {
        let source = source.name();
        tracing::warn!(source, split, error, "a commit was not acknowledged");
    }
}
