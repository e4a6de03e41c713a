//! Where a pipeline's items end up. All sinks of a pipeline get the same items, in one transaction.

use std::ops::Range;
use std::sync::Arc;

use braidway_store::{Rows, Store, UnfitRow};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use serde::Serialize;

use super::batch::{Action, Batch, Prepared, Write};
use super::chunk::{Chunk, Ledger};
use crate::{BoxError, Transaction};

/// A table in the engine's database, which takes each item as a row.
///
/// The item is a struct, and each field goes into the column of its serde name. `None` and skipped
/// fields are null; sequences, maps and nested structs are JSON text; use `serde_bytes` for a blob.
/// Rows are loaded with `COPY` on PostgreSQL, and with multi-row inserts on SQLite.
///
/// An item with a value that the database could not store faithfully is rejected: text with a NUL
/// on PostgreSQL; NaN, or an integer beyond `i64`, on SQLite. Any error from the database itself,
/// such as a broken constraint, stops the run.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Table {
    pub(super) name: String,
}

impl Table {
    /// The existing table of exactly this name.
    pub fn named(name: impl Into<String>) -> Self {
        Self { name: name.into() }
    }
}

/// An async function or closure that [`write_with`](super::Pipeline::write_with) takes.
///
/// It is implemented for all that fit, and says what `AsyncFnOnce` cannot: that the future is `Send`.
pub trait SinkFn<'a, T: 'a>: FnOnce(&'a mut Transaction, &'a [T]) -> Self::Future {
    /// The future of one call.
    type Future: Future<Output = Result<(), BoxError>> + Send + 'a;
}

impl<'a, T: 'a, F, Fut> SinkFn<'a, T> for F
where
    F: FnOnce(&'a mut Transaction, &'a [T]) -> Fut,
    Fut: Future<Output = Result<(), BoxError>> + Send + 'a,
{
    type Future = Fut;
}

type Closure<T> = dyn for<'a> Fn(&'a mut Transaction, &'a [T]) -> BoxFuture<'a, Result<(), BoxError>>
    + Send
    + Sync;

impl<T: Send + Sync> Write for (Arc<Closure<T>>, Arc<Vec<T>>) {
    fn apply<'a>(
        &'a self,
        tx: &'a mut Transaction,
        items: Range<usize>,
    ) -> BoxFuture<'a, Result<(), BoxError>> {
        (self.0)(tx, &self.1[items])
    }
}

enum Unfit {
    /// The index of each item that cannot be a row, with the reason.
    Items(Vec<(usize, String)>),
    Type(&'static str),
}

type Encode<T> = fn(&Store, &[T]) -> Result<Rows, Unfit>;

pub(super) struct Sinks<T> {
    tables: Vec<(Arc<str>, Arc<Table>, Encode<T>)>,
    closures: Vec<(Arc<str>, Arc<Closure<T>>)>,
}

impl<T> Default for Sinks<T> {
    fn default() -> Self {
        Self {
            tables: Vec::new(),
            closures: Vec::new(),
        }
    }
}

impl<T: Send + Sync + 'static> Sinks<T> {
    pub(super) fn add_table(&mut self, sink: &str, table: Table)
    where
        T: Serialize,
    {
        self.tables.push((sink.into(), table.into(), encode));
    }

    pub(super) fn add_closure<F>(&mut self, sink: &str, write: F)
    where
        F: for<'a> SinkFn<'a, T> + Clone + Send + Sync + 'static,
    {
        let write: Arc<Closure<T>> = Arc::new(move |tx, items| write.clone()(tx, items).boxed());
        self.closures.push((sink.into(), write));
    }

    /// Adds the writes of a chunk's items to its ledger, or stops the run.
    pub(super) fn prepare(&self, mut chunk: Chunk<T>) -> Option<Ledger> {
        // An item that one table cannot take reaches no sink, so the others start over without it.
        let mut writes = Vec::new();
        while let Some((sink, table, encode)) = self.tables.get(writes.len()) {
            match encode(&chunk.ledger.ticket.store, &chunk.items) {
                Ok(rows) => writes.push(Prepared {
                    sink: sink.clone(),
                    action: Action::Load(table.clone(), rows),
                }),
                Err(Unfit::Type(why)) => {
                    let reason = format!("sink `{sink}` cannot take its items: {why}");
                    chunk.ledger.ticket.refuse(reason);
                    return None;
                }
                Err(Unfit::Items(unfit)) => {
                    chunk.set_aside(sink, unfit);
                    writes.clear();
                }
            }
        }
        let Chunk {
            items,
            origins,
            mut ledger,
        } = chunk;
        ledger.account.written += items.len() as u64;
        let items = Arc::new(items);
        writes.extend(self.closures.iter().map(|(sink, write)| Prepared {
            sink: sink.clone(),
            action: Action::Call(Box::new((write.clone(), items.clone()))),
        }));
        ledger.output.batches.push(Batch { origins, writes });
        Some(ledger)
    }
}

fn encode<T: Serialize>(store: &Store, items: &[T]) -> Result<Rows, Unfit> {
    let (mut rows, mut unfit) = (store.rows(), Vec::new());
    for (index, item) in items.iter().enumerate() {
        match rows.push(item) {
            Ok(()) => {}
            Err(UnfitRow::Value(why)) => unfit.push((index, why)),
            Err(UnfitRow::Shape(why)) => return Err(Unfit::Type(why)),
        }
    }
    if unfit.is_empty() {
        Ok(rows)
    } else {
        Err(Unfit::Items(unfit))
    }
}
