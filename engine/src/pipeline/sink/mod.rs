//! Where a pipeline's items end up. All sinks of a branch get the same items.

mod aggregate;
mod closure;
mod csv;
mod file;
mod jobs;
mod outside;
mod table;

use std::fmt;
use std::sync::Arc;

pub use self::closure::SinkFn;
pub use self::csv::CsvFile;
pub use self::file::JsonLinesFile;
pub(super) use self::file::Lines;
pub use self::jobs::Jobs;
pub(super) use self::outside::Delivery;
pub use self::outside::{DeliveryError, Destination};
pub use self::table::Table;
use super::batch::{Action, Batch, Prepared};
use super::chunk::{Chunk, Ledger};
use super::origin::Origin;

/// Anything that [`write`](super::Pipeline::write) can write items of type `T` to.
///
/// | Made from | Each item becomes | How often |
/// | --- | --- | --- |
/// | [`Table`] | a row, inserted or upserted | exactly once |
/// | [`Jobs`] | a job | exactly once |
/// | [`JsonLinesFile`], [`CsvFile`] | a line of a file | exactly once |
/// | a [`Destination`] | part of a call to another system | at least once |
///
/// # Refused items
///
/// An item that one sink refuses is rejected alone, and reaches no other sink of its branch. The
/// database refuses an item with a broken constraint, deferred or not, a value that does not fit its
/// column, or a trigger's objection. The item is found by writing ever smaller parts of its chunk
/// under savepoints, so no stage runs again. Items that refer to each other in a circle are all
/// rejected if that search has to part them.
///
/// An outage is waited out, and rejects nothing. Any other error, such as a missing table or column,
/// stops the run.
pub struct Sink<T>(Box<Prepare<T>>);

type Prepare<T> = dyn Fn(&Offer<'_, T>) -> Result<Action, Unfit> + Send + Sync;

impl<T> Sink<T> {
    fn new(
        prepare: impl Fn(&Offer<'_, T>) -> Result<Action, Unfit> + Send + Sync + 'static,
    ) -> Self {
        Self(Box::new(prepare))
    }
}

impl<T> fmt::Debug for Sink<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sink").finish_non_exhaustive()
    }
}

/// A chunk, as one sink is shown it.
struct Offer<'a, T> {
    sink: &'a str,
    items: &'a Arc<Vec<T>>,
    origins: &'a [Origin],
    ledger: &'a Ledger,
}

impl<T> Offer<'_, T> {
    /// Shows `take` every item, and gathers those that it cannot take.
    fn each(&self, mut take: impl FnMut(&T) -> Result<(), Flaw>) -> Result<(), Unfit> {
        let mut unfit = Vec::new();
        for (index, item) in self.items.iter().enumerate() {
            match take(item) {
                Ok(()) => {}
                Err(Flaw::Value(why)) => unfit.push((index, why)),
                Err(Flaw::Shape(why)) => return Err(Unfit::All(why)),
            }
        }
        if unfit.is_empty() {
            Ok(())
        } else {
            Err(Unfit::Items(unfit))
        }
    }
}

/// Why a sink cannot take one item.
enum Flaw {
    /// Others of its type may do.
    Value(String),
    /// Its type will not do.
    Shape(String),
}

enum Unfit {
    /// The index of each item that the sink cannot take, with the reason.
    Items(Vec<(usize, String)>),
    All(String),
}

/// The sinks at the end of one branch.
pub(super) struct Sinks<T>(Vec<(Arc<str>, Sink<T>)>);

impl<T> Default for Sinks<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T: Send + Sync + 'static> Sinks<T> {
    pub(super) fn add(&mut self, name: &str, sink: Sink<T>) {
        self.0.push((name.into(), sink));
    }

    /// Adds the writes of a chunk's items to its ledger, or stops the run.
    pub(super) fn prepare(&self, mut chunk: Chunk<T>) -> Option<Ledger> {
        let mut items = Arc::new(std::mem::take(&mut chunk.items));
        for (name, _) in &self.0 {
            chunk.ledger.output.enter(name, items.len());
        }
        let mut writes = Vec::new();
        while let Some((name, sink)) = self.0.get(writes.len()) {
            let offer = Offer {
                sink: name,
                items: &items,
                origins: &chunk.origins,
                ledger: &chunk.ledger,
            };
            match sink.0(&offer) {
                Ok(action) => writes.push(Prepared {
                    sink: name.clone(),
                    action,
                }),
                Err(Unfit::All(why)) => {
                    let reason = format!("sink `{name}` cannot take its items: {why}");
                    chunk.ledger.ticket.refuse(reason);
                    return None;
                }
                // These items must reach no sink, so the others start over without them.
                Err(Unfit::Items(unfit)) => {
                    writes.clear();
                    chunk.items = Arc::into_inner(items).expect("only writes share the items");
                    chunk.set_aside(name, unfit);
                    items = Arc::new(std::mem::take(&mut chunk.items));
                }
            }
        }
        let Chunk {
            origins,
            mut ledger,
            ..
        } = chunk;
        ledger.account.written += items.len() as u64;
        ledger.output.batches.push(Batch { origins, writes });
        Some(ledger)
    }
}
