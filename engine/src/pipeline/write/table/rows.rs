//! How an item becomes rows.

use std::any::type_name;
use std::borrow::Cow;
use std::fmt;

use braidway_store::{Rows, UnfitRow};
use serde::Serialize;

use crate::pipeline::write::Slice;
use crate::source::Row;

/// The rows of some items.
#[derive(Debug)]
pub struct ItemRows {
    pub(super) rows: Rows,
    /// Where each item's rows begin, and then where the last one's end.
    pub(super) bounds: Vec<usize>,
}

/// How a [`Table`](super::Table) makes rows of an item: `()` takes the item itself, and a function
/// what it returns.
pub trait ToRows<T>: Send + Sync + 'static {
    /// With `delete_by`, the rows are deletions, of which only those fields are read.
    fn push(&self, item: &T, rows: &mut Rows, delete_by: Option<&[&str]>) -> Result<(), UnfitRow>;

    fn is_deletion(&self, _: &T) -> bool {
        false
    }
}

fn push<R: Serialize>(
    row: &R,
    rows: &mut Rows,
    delete_by: Option<&[&str]>,
) -> Result<(), UnfitRow> {
    if type_name::<R>() == type_name::<Row>() {
        rows.untyped();
    }
    match delete_by {
        None => rows.push(row),
        Some(fields) => rows.push_deletion(row, fields),
    }
}

impl<T: Serialize> ToRows<T> for () {
    fn push(&self, item: &T, rows: &mut Rows, delete_by: Option<&[&str]>) -> Result<(), UnfitRow> {
        push(item, rows, delete_by)
    }
}

impl<T, F, I> ToRows<T> for F
where
    F: Fn(&T) -> I + Send + Sync + 'static,
    I: IntoIterator<Item: Serialize>,
{
    fn push(&self, item: &T, rows: &mut Rows, delete_by: Option<&[&str]>) -> Result<(), UnfitRow> {
        self(item)
            .into_iter()
            .try_for_each(|row| push(&row, rows, delete_by))
    }
}

/// The rows of a [`Table`](super::Table) that [deletes](super::Table::delete_if) for some items.
#[derive(Clone)]
pub struct DeleteIf<F, P> {
    pub(super) rows: F,
    pub(super) is_deletion: P,
}

impl<T, F, P> ToRows<T> for DeleteIf<F, P>
where
    F: ToRows<T>,
    P: Fn(&T) -> bool + Send + Sync + 'static,
{
    fn push(&self, item: &T, rows: &mut Rows, delete_by: Option<&[&str]>) -> Result<(), UnfitRow> {
        self.rows.push(item, rows, delete_by)
    }

    fn is_deletion(&self, item: &T) -> bool {
        (self.is_deletion)(item) || self.rows.is_deletion(item)
    }
}

impl<F, P> fmt::Debug for DeleteIf<F, P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DeleteIf").finish_non_exhaustive()
    }
}

pub(super) fn rows_of<'a>(slice: &Slice<'a, ItemRows>) -> Cow<'a, Rows> {
    let ItemRows { rows, bounds } = slice.prepared;
    let range = bounds[slice.range.start]..bounds[slice.range.end];
    match range.len() == rows.len() {
        true => Cow::Borrowed(rows),
        false => Cow::Owned(rows.select(range)),
    }
}
