//! A source without its types, and the reading of one of its splits.

mod entries;
mod idling;
mod split;

use std::any::Any;
use std::marker::PhantomData;
use std::sync::Arc;

use braidway_store::explain;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use self::entries::Parsing;
pub(super) use self::idling::{Clock, IDLE};
use self::split::acknowledge;
pub(super) use self::split::{Ahead, DEATHS, Position, Read, Reading, Release, SplitUpdate};
use super::process::{Accounting, Chunk, panic_to_error};
use crate::BoxError;
use crate::source::{Listing, Record, Source, Splits, check_verbatim, encode_position};

const OWN: &str = "a source is given its own positions";

pub(super) trait AnySource: Send + Sync {
    fn name(&self) -> String;

    fn list(&self, listing: Listing) -> BoxFuture<'_, (Listing, Result<(), BoxError>)>;

    /// Reads a split until it ends, fails or is to be given up. The last read says which.
    fn read(self: Arc<Self>, reading: Reading) -> BoxFuture<'static, ()>;

    /// Parses an input of records.
    fn parse(&self, accounting: Accounting) -> Chunk;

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
            let listed = panic_to_error(async { self.splits(&mut splits).await }).await;
            (splits.listing, listed)
        })
    }

    fn read(self: Arc<Self>, reading: Reading) -> BoxFuture<'static, ()> {
        async move { reading.read(&*self).await }.boxed()
    }

    fn parse(&self, accounting: Accounting) -> Chunk {
        Chunk::begin(accounting, |span, index| {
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
