//! What the sinks have made ready of a chunk, ahead of its transaction.
//!
//! Every write can be applied to any range of its items, any number of times. So a commit can be
//! tried again, or bisected to find an item that is refused, without running a stage again.

use std::ops::Range;
use std::sync::Arc;

use braidway_store::Rows;
use futures_util::future::BoxFuture;

use super::Table;
use super::origin::Origin;
use super::sink::{Delivery, Lines};
use crate::{BoxError, Transaction};

/// The items that reached the end of one branch. Each goes to all of its writes, or to none.
pub(super) struct Batch {
    /// One for each item.
    pub(super) origins: Vec<Origin>,
    pub(super) writes: Vec<Prepared>,
}

/// One sink's part of a [`Batch`].
pub(super) struct Prepared {
    pub(super) sink: Arc<str>,
    pub(super) action: Action,
}

pub(super) enum Action {
    /// A row for each item.
    Load(Arc<Table>, Rows),
    /// Statements in the transaction.
    Call(Box<dyn Write>),
    /// Text for a file, which is written once the transaction holds the run's lock.
    Append(Lines),
    /// Calls to another system, which come before the transaction.
    Send(Box<dyn Delivery>),
}

/// Statements that write any range of a [`Batch`]'s items.
pub(super) trait Write: Send + Sync {
    /// `items` is not empty.
    fn apply<'a>(
        &'a self,
        tx: &'a mut Transaction,
        items: Range<usize>,
    ) -> BoxFuture<'a, Result<(), BoxError>>;
}

/// The error of a [`Write`] that cannot take one of its items, which is then found and rejected.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(super) struct Unwritable(pub(super) String);
