//! Sinks without their types, and what they have made ready of a chunk.
//!
//! Whatever is prepared can be written in part, any number of times. So a commit can be tried again,
//! or halved to find an item that is refused, without running a stage again.

use std::any::Any;
use std::marker::PhantomData;
use std::ops::Range;
use std::sync::Arc;

use braidway_store::{Blame, explain};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use super::{Items, Refusals, Sink, SinkContext, Slice};
use crate::pipeline::context::Context;
use crate::pipeline::process::{Chunk, Origin, Provenance, panic_to_reason};
use crate::source::effect::Effect;
use crate::{BoxError, Error, Transaction};

type Prepared = dyn Any + Send + Sync;

/// Neighbouring items that reached the end of one branch. Each goes to all its sinks, or to none.
pub(in crate::pipeline) struct Piece {
    /// One for each item.
    pub(in crate::pipeline) origins: Vec<Origin>,
    /// The indexes of its sinks among the pipeline's.
    pub(in crate::pipeline) sinks: Range<usize>,
    /// What each of those has made of the items, by its name.
    prepared: Vec<(Arc<str>, Box<Prepared>)>,
}

/// Some items of the piece with this index.
pub(in crate::pipeline) type Selection<'a> = (usize, &'a Piece, Range<usize>);

/// One call of a sink.
#[derive(Clone, Copy)]
pub(in crate::pipeline) struct SinkCall<'a> {
    pub(in crate::pipeline) context: &'a SinkContext,
    pub(in crate::pipeline) selections: &'a [Selection<'a>],
    pub(in crate::pipeline) refused: &'a Refusals,
}

type Done<'a, T = ()> = BoxFuture<'a, Result<T, BoxError>>;

/// A [`Sink`] with its name.
pub(in crate::pipeline) trait AnySink: Send + Sync {
    fn name(&self) -> &Arc<str>;
    fn effect(&self) -> Effect;
    fn revises(&self) -> bool;
    fn stage_is_final(&self) -> bool;
    /// `items` are its [`Items`].
    fn prepare(&self, context: &SinkContext, items: &dyn Any) -> Result<Box<Prepared>, BoxError>;
    fn stage<'a>(&'a self, call: SinkCall<'a>) -> Done<'a, Option<Vec<u8>>>;
    fn write<'a>(&'a self, call: SinkCall<'a>, tx: &'a mut Transaction) -> Done<'a>;
    fn publish<'a>(&'a self, context: &'a SinkContext, token: &'a [u8]) -> Done<'a>;
    fn finish<'a>(&'a self, context: &'a SinkContext, tx: &'a mut Transaction) -> Done<'a>;
}

impl dyn AnySink {
    pub(in crate::pipeline) fn new<T: 'static>(name: &str, sink: impl Sink<T>) -> Arc<Self> {
        Arc::new(Typed {
            name: name.into(),
            sink,
            item: PhantomData,
        })
    }

    pub(in crate::pipeline) fn context(&self, run: &Context, may_be_stale: bool) -> SinkContext {
        SinkContext {
            engine: run.engine.clone(),
            pipeline: run.pipeline.clone(),
            name: self.name().clone(),
            run: run.run,
            created_at: run.created_at,
            may_be_stale,
            blame: Blame::Alone,
        }
    }
}

struct Typed<S, T> {
    name: Arc<str>,
    sink: S,
    item: PhantomData<fn(T)>,
}

impl<S: Sink<T>, T> Typed<S, T> {
    fn slices<'a>(&self, call: SinkCall<'a>) -> Vec<Slice<'a, S::Prepared>> {
        let slice = |(index, piece, range): &Selection<'a>| {
            let own = piece.prepared.iter().find(|(sink, _)| *sink == self.name);
            let prepared = own.and_then(|(_, prepared)| prepared.downcast_ref());
            Slice {
                prepared: prepared.expect("a sink is given what it prepared"),
                range: range.clone(),
                piece: *index,
                refused: call.refused,
            }
        };
        call.selections.iter().map(slice).collect()
    }
}

impl<S: Sink<T>, T: 'static> AnySink for Typed<S, T> {
    fn name(&self) -> &Arc<str> {
        &self.name
    }

    fn effect(&self) -> Effect {
        self.sink.effect()
    }

    fn revises(&self) -> bool {
        self.sink.revises()
    }

    fn stage_is_final(&self) -> bool {
        S::STAGE_IS_FINAL
    }

    fn prepare(&self, context: &SinkContext, items: &dyn Any) -> Result<Box<Prepared>, BoxError> {
        let items = items
            .downcast_ref()
            .expect("a sink is given its branch's items");
        Ok(Box::new(self.sink.prepare(context, items)?))
    }

    fn stage<'a>(&'a self, call: SinkCall<'a>) -> Done<'a, Option<Vec<u8>>> {
        async move { self.sink.stage(call.context, &self.slices(call)).await }.boxed()
    }

    fn write<'a>(&'a self, call: SinkCall<'a>, tx: &'a mut Transaction) -> Done<'a> {
        async move { self.sink.write(call.context, tx, &self.slices(call)).await }.boxed()
    }

    fn publish<'a>(&'a self, context: &'a SinkContext, token: &'a [u8]) -> Done<'a> {
        async move { self.sink.publish(context, token).await }.boxed()
    }

    fn finish<'a>(&'a self, context: &'a SinkContext, tx: &'a mut Transaction) -> Done<'a> {
        async move { self.sink.finish(context, tx).await }.boxed()
    }
}

/// Takes a chunk's items, and has the sinks at the end of their branch prepare them. Those are `own`
/// among `all`. An error is a reason to stop the run.
///
/// An item that one sink refuses or panics on must reach none, so all start over on either side of it.
pub(in crate::pipeline) fn prepare<T: 'static>(
    chunk: &mut Chunk,
    all: &[Arc<dyn AnySink>],
    own: Range<usize>,
    may_be_stale: bool,
) -> Result<Vec<Piece>, String> {
    let (items, origins) = chunk.finish::<T>();
    let (accounting, sinks, count) = (&mut chunk.accounting, &all[own.clone()], items.len());
    for sink in sinks {
        accounting.enter(sink.name(), count);
    }
    let origins: Arc<[Origin]> = origins.into();
    let provenance = Provenance {
        input: accounting.input.clone(),
        origins: origins.clone(),
    };
    let mut items = Items {
        all: Arc::new((items, provenance)),
        range: 0..count,
        refused: Arc::default(),
    };
    let contexts = Vec::from_iter(
        sinks
            .iter()
            .map(|sink| sink.context(&accounting.context, may_be_stale)),
    );
    let (mut pieces, mut left) = (Vec::new(), vec![items.range.clone()]);
    'ranges: while let Some(range) = left.pop() {
        if range.is_empty() {
            continue;
        }
        items.range = range.clone();
        let mut prepared = Vec::new();
        for (sink, context) in sinks.iter().zip(&contexts) {
            let outcome = panic_to_reason(|| Ok(sink.prepare(context, &items)));
            let mut refused = std::mem::take(&mut *items.refused.lock());
            match outcome {
                Ok(Ok(ready)) if refused.is_empty() => {
                    prepared.push((sink.name().clone(), ready));
                    continue;
                }
                Ok(Err(error)) if refused.is_empty() => {
                    let (name, why) = (sink.name(), explain(&*error));
                    return Err(format!("sink `{name}` cannot take its items: {why}"));
                }
                Err(panic) if range.len() == 1 => refused.push((range.start, panic)),
                Err(_) if refused.is_empty() => {
                    let middle = range.start.midpoint(range.end);
                    left.extend([middle..range.end, range.start..middle]);
                    continue 'ranges;
                }
                _ => {}
            }
            refused.sort_by_key(|&(index, _)| index);
            refused.dedup_by_key(|&mut (index, _)| index);
            for (index, reason) in &refused {
                accounting.reject(sink.name(), origins[*index], reason);
            }
            let mut end = range.end;
            for &(index, _) in refused.iter().rev() {
                left.push(index + 1..std::mem::replace(&mut end, index));
            }
            left.push(range.start..end);
            continue 'ranges;
        }
        accounting.account.written += range.len() as u64;
        pieces.push(Piece {
            origins: origins[range].to_vec(),
            sinks: own.clone(),
            prepared,
        });
    }
    Ok(pieces)
}

/// The error for a call of the sink with this name.
pub(in crate::pipeline) fn sink_failed(sink: &str, cause: BoxError) -> Error {
    let sink = sink.to_owned();
    Error::Sink { sink, cause }
}
