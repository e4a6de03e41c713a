//! Items as the rows of a table.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;

use braidway_store::{Blame, Replacing, Rows, Session, UnfitRow, Upsert};
use serde::Serialize;

use super::{Items, Sink, SinkContext, Slice};
use crate::source::effect::Effect;
use crate::{BoxError, Transaction};

/// A table in the engine's database, which takes each item as a row, or as [several](Self::rows).
///
/// The item is a struct, and each field goes into the column of its serde name. It may be any table or
/// view that `INSERT` can write to.
///
/// | Field | Is stored as |
/// | --- | --- |
/// | `None`, or one that `skip_serializing_if` leaves out | Null |
/// | A string | Whatever its column's type reads in it, such as a date, a UUID or JSON |
/// | A sequence | An array or bytes, if the column holds those, and otherwise JSON |
/// | A map or a struct | JSON |
/// | A `serde_json::Value` | Itself in a JSON column. In any other, a scalar is what it stands for |
///
/// A type that serialises as a bare string, such as a `#[serde(transparent)]` wrapper of a `Value`, counts
/// as a string. In an array of JSON, `None` is JSON's `null`.
///
/// An item is rejected if the database [refuses it](Sink#refused-items), or could not store one of its
/// values as it was given:
///
/// - A NaN or an infinity within a sequence, a map or a struct.
/// - On PostgreSQL, text with a NUL. Also a time that has no zone, or a date such as `03/04/2024`, if
///   the role cannot see the `TimeZone` or `DateStyle` under which `psql` would read it.
/// - On SQLite, a NaN, an integer beyond `i64`, text that the column would turn into another number,
///   and text that is no number in a column declared for numbers.
#[derive(Clone, PartialEq, Eq)]
pub struct Table<F = ()> {
    target: Target,
    rows: F,
}

/// A table, and how rows get into it.
#[derive(Clone, Debug, PartialEq, Eq)]
struct Target {
    name: String,
    key: Vec<String>,
    if_newer: Option<String>,
    replace: bool,
}

impl Table {
    /// The existing table of exactly this name, to insert into.
    pub fn named(name: impl Into<String>) -> Self {
        let target = Target {
            name: name.into(),
            key: Vec::new(),
            if_newer: None,
            replace: false,
        };
        Self { target, rows: () }
    }

    /// Gives each item any number of rows, which are structs of another type that own their data.
    ///
    /// An item's rows, in all the tables of its branch, are stored or refused together. Declare a
    /// table before those that refer to it. `rows` may be called again for an item.
    ///
    /// ```
    /// # use braidway::{Pipeline, Table};
    /// # use serde::Serialize;
    /// # struct Order { id: i64, lines: Vec<Line> }
    /// # #[derive(Serialize)]
    /// # struct Head { id: i64 }
    /// # #[derive(Clone, Serialize)]
    /// # struct Line { order_id: i64, cents: i64 }
    /// # fn declare(orders: Pipeline<Order>) {
    /// let pipeline = orders
    ///     .write("order", Table::named("orders").rows(|order: &Order| [Head { id: order.id }]))
    ///     .write("lines", Table::named("lines").rows(|order: &Order| order.lines.clone()));
    /// # }
    /// ```
    pub fn rows<T, F, I>(self, rows: F) -> Table<F>
    where
        F: Fn(&T) -> I + Send + Sync + 'static,
        I: IntoIterator<Item: Serialize>,
    {
        let target = self.target;
        Table { target, rows }
    }
}

impl<F> Table<F> {
    /// Makes an item update the row that has its values in the columns of `key`, if there is one.
    ///
    /// The columns must be fields of the item, and have a unique index. Of several items with one
    /// key, the last in the source wins.
    ///
    /// A retried reject may be older than the row with its key. So if there is such a row, it stays
    /// rejected, unless [`if_newer`](Self::if_newer) decides or the retry says to overwrite.
    #[must_use]
    pub fn upsert(mut self, key: impl IntoIterator<Item: Into<String>>) -> Self {
        self.target.key = key.into_iter().map(Into::into).collect();
        self
    }

    /// Makes an [upsert](Self::upsert) keep, for each key, the row with the highest value in
    /// `column`, such as a version or the time of a change. It is a field outside the key.
    ///
    /// Values compare as the database compares them, and null is lower than all others. Of rows
    /// with equal values, the one written later wins. An item that loses counts as written.
    #[must_use]
    pub fn if_newer(mut self, column: impl Into<String>) -> Self {
        self.target.if_newer = Some(column.into());
        self
    }

    /// Makes the table hold exactly the rows of the run's input, from the moment the run finishes.
    ///
    /// Until then it keeps its old rows, also if the run fails, and readers never see a mixture.
    /// An input without records empties it. With [`upsert`](Self::upsert), a key may repeat.
    ///
    /// Rows wait in a copy of the table, which the engine creates in its schema. That refuses an
    /// item for its types, `NOT NULL`, checks, unique indexes and references to other tables. The
    /// transaction that finishes the run deletes the old rows and inserts the new, while other
    /// writers wait. So the table keeps its indexes, grants and views, and its defaults and
    /// triggers act then. If a trigger objects, or a reference within the table leads nowhere, the
    /// run fails.
    ///
    /// # Tables that refer to it
    ///
    /// Replacing never cascades. If other tables refer to this one, a row that is still in the
    /// input is updated in place. It is known by the key of `upsert`, or else by the columns that
    /// are referred to. The run fails if a row that has left the input is still referred to, and
    /// may fail if a unique value passes from one updated row to another. One pipeline can replace
    /// those tables too: declare them after this one.
    ///
    /// # Rejects
    ///
    /// Those that are retried after the run has finished go straight into the table. They stay
    /// rejected if another run has replaced it since.
    #[must_use]
    pub fn replace(mut self) -> Self {
        self.target.replace = true;
        self
    }
}

impl<F> fmt::Debug for Table<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Table").field(&self.target).finish()
    }
}

/// The rows of some items.
#[derive(Debug)]
pub struct ItemRows {
    rows: Rows,
    /// Where each item's rows begin, and then where the last one's end.
    bounds: Vec<usize>,
}

/// How a [`Table`] makes rows of an item: `()` takes the item itself, and a function what it returns.
pub trait ToRows<T>: Send + Sync + 'static {
    fn push(&self, item: &T, rows: &mut Rows) -> Result<(), UnfitRow>;
}

impl<T: Serialize> ToRows<T> for () {
    fn push(&self, item: &T, rows: &mut Rows) -> Result<(), UnfitRow> {
        rows.push(item)
    }
}

impl<T, F, I> ToRows<T> for F
where
    F: Fn(&T) -> I + Send + Sync + 'static,
    I: IntoIterator<Item: Serialize>,
{
    fn push(&self, item: &T, rows: &mut Rows) -> Result<(), UnfitRow> {
        self(item).into_iter().try_for_each(|row| rows.push(&row))
    }
}

impl<T, F: ToRows<T>> Sink<T> for Table<F> {
    type Prepared = ItemRows;

    fn effect(&self) -> Effect {
        match (self.target.replace, self.target.key.is_empty()) {
            (true, _) => Effect::Replaces,
            (false, false) => Effect::Upserts,
            (false, true) => Effect::Adds,
        }
    }

    fn prepare(&self, context: &SinkContext, items: &Items<T>) -> Result<ItemRows, BoxError> {
        self.target.check()?;
        let mut rows = context.engine().store().rows();
        let mut bounds = Vec::with_capacity(items.len() + 1);
        bounds.push(0);
        for (index, item) in items.iter().enumerate() {
            if index == 1 {
                rows.reserve(items.len() - 1);
            }
            match self.rows.push(item, &mut rows) {
                Ok(()) => bounds.push(rows.len()),
                Err(UnfitRow::Value(reason)) => items.refuse(index, reason),
                Err(UnfitRow::Shape(rule)) => return Err(rule.into()),
            }
        }
        Ok(ItemRows { rows, bounds })
    }

    async fn write(
        &self,
        context: &SinkContext,
        tx: &mut Transaction,
        slices: &[Slice<'_, ItemRows>],
    ) -> Result<(), BoxError> {
        let mut session = context.engine().store().join(tx)?;
        self.target.write(context, &mut session, slices).await
    }

    async fn finish(&self, context: &SinkContext, tx: &mut Transaction) -> Result<(), BoxError> {
        let Target { name, key, .. } = &self.target;
        self.target.check()?;
        if self.target.replace {
            let mut session = context.engine().store().join(tx)?;
            session
                .sinks()
                .replace(context.run(), context.name(), name, key)
                .await?;
        }
        Ok(())
    }
}

impl Target {
    fn check(&self) -> Result<(), String> {
        match &self.if_newer {
            Some(column) if self.key.is_empty() => Err(format!(
                "`if_newer({column:?})` chooses among the rows of one key; name that with `upsert`"
            )),
            Some(column) if self.key.contains(column) => Err(format!(
                "`if_newer({column:?})` names a column of the key, in which its rows cannot differ; \
                 name another"
            )),
            _ => Ok(()),
        }
    }

    async fn write(
        &self,
        context: &SinkContext,
        session: &mut Session<'_>,
        slices: &[Slice<'_, ItemRows>],
    ) -> Result<(), BoxError> {
        let selected = Vec::from_iter(slices.iter().map(rows_of));
        let rows = Vec::from_iter(selected.iter().map(|rows| &**rows));
        // A row that another of its item takes with it must not count against a later one.
        let is_plain = |slice: &Slice<'_, ItemRows>| {
            let bounds = &slice.prepared.bounds[slice.range.start..=slice.range.end];
            bounds.windows(2).all(|pair| pair[1] - pair[0] <= 1)
        };
        let upsert = Upsert {
            blame: match slices.iter().all(is_plain) {
                true => context.blame,
                false => Blame::Alone,
            },
            key: &self.key,
            if_newer: self.if_newer.as_deref(),
            may_be_stale: context.may_be_stale(),
        };
        let (run, name) = (context.run(), &self.name);
        let replacing = match self.replace {
            true => {
                session
                    .sinks()
                    .replacing(run, context.name(), name, &rows)
                    .await?
            }
            false => Replacing::Done,
        };
        let refused = match replacing {
            Replacing::Done => session.tables().upsert(name, upsert, &rows).await?,
            Replacing::Staging(staging) => {
                session.sinks().stage_rows(&staging, upsert, &rows).await?
            }
            Replacing::Superseded => {
                let reason = format!(
                    "a later run has replaced table `{name}`; put the record into the current input"
                );
                for slice in slices {
                    (slice.range.clone()).for_each(|index| slice.refuse(index, &reason));
                }
                return Ok(());
            }
        };
        let mut items = BTreeMap::new();
        for refusal in &refused {
            let slice = &slices[refusal.batch];
            let bounds = &slices[refusal.batch].prepared.bounds;
            let row = bounds[slice.range.start] + refusal.row;
            let index = bounds.partition_point(|&start| start <= row) - 1;
            items
                .entry((refusal.batch, index))
                .or_insert(&refusal.reason);
        }
        for ((slice, index), reason) in items {
            slices[slice].refuse(index, reason);
        }
        Ok(())
    }
}

fn rows_of<'a>(slice: &Slice<'a, ItemRows>) -> Cow<'a, Rows> {
    let ItemRows { rows, bounds } = slice.prepared;
    let range = bounds[slice.range.start]..bounds[slice.range.end];
    match range.len() == rows.len() {
        true => Cow::Borrowed(rows),
        false => Cow::Owned(rows.select(range)),
    }
}
