//! Items as the rows of a table.

mod layout;
mod rows;
mod target;

use std::fmt;

use braidway_store::{Access, Layout, TableColumn, UnfitRow};
use serde::Serialize;

pub use self::layout::TableInfo;
use self::layout::wider;
use self::rows::{DeleteIf, ItemRows, ToRows};
use self::target::Target;
use super::{Items, Sink, SinkContext, Slice};
use crate::source::effect::Effect;
use crate::source::{Column, ColumnType};
use crate::{BoxError, Database, Engine, Error, Transaction};

/// A table in the engine's database, which takes each item as a row, or as [several](Self::rows).
///
/// The item is a struct or a map, and each field goes into the column of its serde name, as do those of
/// a `#[serde(flatten)]` field. It may be any table or view that `INSERT` can write to.
///
/// | Field | Is stored as |
/// | --- | --- |
/// | `None` | Null |
/// | One that `skip_serializing_if` leaves out, or that a map lacks | The column's default in a new row. An update leaves the column as it is |
/// | A string | Whatever its column's type reads in it, such as a date, a UUID or JSON |
/// | A sequence | An array or bytes, if the column holds those, and otherwise JSON |
/// | A map or a struct | JSON |
/// | A `serde_json::Value` | Itself in a JSON column. In any other, a scalar is what it stands for |
///
/// In a column for text, a value of an untyped [`Row`](crate::source::Row) is the text that it displays.
/// In SQLite's columns for dates and times, its text must be one in the form of ISO 8601, or in a
/// `DATETIME` or a `TIMESTAMP` a number. Otherwise the row is rejected.
///
/// A type that serialises as a bare string, such as a `#[serde(transparent)]` wrapper of a `Value`, counts
/// as a string. In an array of JSON, `None` is JSON's `null`.
///
/// Items may differ in their fields, and in the order of those. A field for which the table has no
/// column stops the run.
///
/// An item is rejected if the database [refuses it](Sink#refused-items), or could not store one of its
/// values as it was given:
///
/// - A map without entries, or a row that has one field twice.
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

impl Table {
    /// The existing table `name` or `schema.name`, to insert into.
    ///
    /// Both are taken exactly as they are written, with no quotes. A table that has the whole for its
    /// name, dot and all, comes first. On SQLite, the only schema is `main`.
    pub fn named(name: impl Into<String>) -> Self {
        let target = Target {
            name: name.into(),
            ..Target::default()
        };
        Self { target, rows: () }
    }

    /// Gives each item any number of rows, which are structs or maps that own their data.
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
    /// A field that an item leaves out keeps its value. But the database checks each item as a new row
    /// first, so it must have every `NOT NULL` column that has no default. An item that leaves out a
    /// column of the key is rejected. So is one that leaves out that of `if_newer`, if that has a
    /// default; otherwise it counts as null.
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

    /// Makes an [upsert](Self::upsert) update only these columns, and that of
    /// [`if_newer`](Self::if_newer). A new row still takes all the fields.
    #[must_use]
    pub fn update_only(mut self, columns: impl IntoIterator<Item: Into<String>>) -> Self {
        self.target.update_only = Some(columns.into_iter().map(Into::into).collect());
        self
    }

    /// Passes over an item that clashes with a row in a unique index, so the first in the source wins.
    /// It counts as written.
    ///
    /// With [`upsert`](Self::upsert), that holds only for its key, and any other clash is rejected.
    #[must_use]
    pub fn ignore_conflicts(mut self) -> Self {
        self.target.ignores_conflicts = true;
        self
    }

    /// Makes each item for which `is_deletion` holds delete the row with its key, in order with the
    /// [upserts](Self::upsert) of the others. It counts as written, also if there is no such row.
    ///
    /// A deletion needs only the key's fields. If it has that of [`if_newer`](Self::if_newer) too, it
    /// spares a newer row. Nothing remembers a deleted row, so any later item brings it back. That is
    /// why a retried upsert whose key has no row stays rejected, unless the retry says to overwrite.
    ///
    /// ```
    /// # use braidway::{Pipeline, Table};
    /// # use serde::Serialize;
    /// #[derive(Serialize)]
    /// #[serde(untagged)]
    /// enum Change {
    ///     Put { id: i64, name: String },
    ///     Delete { id: i64 },
    /// }
    ///
    /// # fn declare(changes: Pipeline<Change>) {
    /// let is_deletion = |change: &Change| matches!(change, Change::Delete { .. });
    /// let users = Table::named("users").upsert(["id"]).delete_if(is_deletion);
    /// let pipeline = changes.write("apply", users);
    /// # }
    /// ```
    ///
    /// If a field that is no column says so, leave that out with [`rows`](Table::rows), called first.
    pub fn delete_if<T, P>(self, is_deletion: P) -> Table<DeleteIf<F, P>>
    where
        P: Fn(&T) -> bool + Send + Sync + 'static,
    {
        let Self { mut target, rows } = self;
        target.deletes = true;
        Table {
            target,
            rows: DeleteIf { rows, is_deletion },
        }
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
    /// A field that only some rows have takes its default in the others, when they are read. The run
    /// fails if that default is not known until the end: a number from a sequence, a trigger's value
    /// for a column with constraints, or any of a view's.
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

impl<F> Table<F> {
    /// Its columns and its key, or `None` if the table, its schema or the SQLite file is missing.
    ///
    /// It finds the table as writing does, makes and changes nothing, and needs no migration.
    ///
    /// - A column is [required](Column::required) if it is `NOT NULL`, and no default, identity or trigger
    ///   could fill it. Generated columns are left out.
    /// - It has [decimals](Column::decimals) where PostgreSQL would round.
    /// - A type that has no [`ColumnType`], such as an enum or an array, is text, which the database reads.
    /// - On SQLite, the declared type counts. A `DATETIME` or a `TIMESTAMP` that [`create`](Self::create) did
    ///   not make is only [guessed](Column::guessed) to have no offset, since people also keep times with
    ///   one there, and numbers. A column without a type is text that [keeps numbers](Column::keep_number).
    pub async fn describe(
        &self,
        database: impl Into<Database>,
    ) -> Result<Option<TableInfo>, Error> {
        let layout = Layout::read(database.into(), &self.target.name).await?;
        Ok(layout.map(TableInfo::new))
    }

    /// Its name in a form that all its spellings share, such as `orders` for `public.orders`. It need not
    /// exist. A pipeline that is named after its table should use this.
    pub async fn canonical_name(&self, engine: &Engine) -> Result<String, Error> {
        let mut session = engine.store().session(Access::Read).await?;
        Ok(session.tables().shortest_name(&self.target.name).await?)
    }

    /// Makes the table unless it exists, with the key of [`upsert`](Self::upsert) as its primary key.
    /// Any number of processes may call it at once.
    ///
    /// ```
    /// use braidway::source::{Schema, Tabular};
    /// use braidway::{BoxError, Engine, Keyset, Pipeline, Table};
    ///
    /// async fn copy(engine: &Engine) -> Result<(), BoxError> {
    ///     let orders = Keyset::table("postgres://reader@prod/shop", "orders").untyped();
    ///     let (columns, key) = (orders.infer().await?, orders.key().await?);
    ///     let table = Table::named("orders").upsert(key);
    ///     table.create(engine, &columns).await?;
    ///     let orders = Pipeline::read("copy", orders.schema(Schema::new(columns)));
    ///     orders.write("store", table).run(engine).await?;
    ///     Ok(())
    /// }
    /// ```
    ///
    /// | Type | PostgreSQL | SQLite |
    /// | --- | --- | --- |
    /// | `Bool`, `Integer`, `Float` | `boolean`, `bigint`, `double precision` | `BOOLEAN`, `BIGINT`, `REAL` |
    /// | `Decimal` | `numeric` | `DECIMAL`, which holds numbers |
    /// | `BigDecimal` | `numeric` | `DECIMAL_TEXT`, which holds text |
    /// | `Date`, `Time`, `DateTime`, `Timestamp` | `date`, `time`, `timestamp`, `timestamptz` | `DATE`, `TIME`, `DATETIME`, `TIMESTAMPTZ`, which hold ISO 8601 text |
    /// | `Uuid`, `Bytes`, `Text` | `uuid`, `bytea`, `text` | `UUID`, `BLOB`, `TEXT` |
    /// | `Json` | `json`, or `jsonb` in the key | `JSON_TEXT` |
    ///
    /// From PostgreSQL to PostgreSQL, a column keeps its built-in type, such as `smallint` or `text[]`,
    /// but not a size that its source may outgrow: `varchar(10)` is `text`, and `numeric(10,2)` is `numeric`.
    /// Only the key is `NOT NULL`. A comment marks the table as [guessed](TableInfo::is_guessed).
    ///
    /// It fails for a name that the database would cut, reserves or takes for another's, and for more
    /// than 1,600 columns on PostgreSQL or 2,000 on SQLite.
    ///
    /// # Cancel safety
    ///
    /// The table is made whole or not at all.
    pub async fn create(&self, engine: &Engine, columns: &[Column]) -> Result<(), Error> {
        let (target, columns) = (
            &self.target,
            Vec::from_iter(columns.iter().map(Column::stored)),
        );
        Ok(engine
            .store()
            .create_table(&target.name, &columns, &target.key)
            .await?)
    }

    /// Fails as [`create`](Self::create) would for these names, or for so many columns.
    ///
    /// It makes and changes nothing, and needs no migration. An SQLite file need not exist.
    pub async fn check_new(
        &self,
        database: impl Into<Database>,
        columns: &[Column],
    ) -> Result<(), Error> {
        let Target { name, key, .. } = &self.target;
        let columns = Vec::from_iter(columns.iter().map(Column::stored));
        Ok(Layout::check_new(database.into(), name, &columns, key).await?)
    }

    /// Makes the table's column of each name hold that column's values too: it gets the type that
    /// [`ColumnType::widen`] makes of both. One that would round them, or is too narrow an integer, loses
    /// that limit. One that holds them is left alone.
    ///
    /// Stored values keep their meaning, and as text they are what a [`Value`](crate::source::Value) displays. The table keeps
    /// its indexes, keys and triggers, and the rows that wait to [replace](Self::replace) it are widened too.
    ///
    /// It rewrites the table in one transaction, for which it waits up to 30 s. It fails on PostgreSQL if a
    /// view uses the column.
    ///
    /// It refuses to make text of a column in the primary key or in a unique index, unless that holds
    /// integers. The input may spell a stored key in another way, and its row would then be stored twice.
    /// On SQLite, a `BigDecimal` counts as text.
    ///
    /// # Cancel safety
    ///
    /// All the columns are widened, or none is.
    pub async fn widen(&self, engine: &Engine, columns: &[Column]) -> Result<(), Error> {
        let names = Vec::from_iter(columns.iter().map(Column::name));
        let wider = |index: usize, now: &TableColumn| {
            wider(&Column::of(now), &columns[index]).map(ColumnType::stored)
        };
        Ok(engine
            .store()
            .widen_table(&self.target.name, &names, &wider)
            .await?)
    }
}

impl<F> fmt::Debug for Table<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Table").field(&self.target).finish()
    }
}

impl<T, F: ToRows<T>> Sink<T> for Table<F> {
    type Prepared = ItemRows;

    fn effect(&self) -> Effect {
        match (self.target.replace, self.target.key.is_empty()) {
            (true, _) => Effect::Replaces,
            (false, false) => Effect::Upserts,
            // Without a key, nothing says that a repeated item would clash.
            (false, true) if self.target.ignores_conflicts => Effect::Ordered,
            (false, true) => Effect::Adds,
        }
    }

    fn revises(&self) -> bool {
        self.effect() == Effect::Upserts && !self.target.ignores_conflicts
    }

    fn prepare(&self, context: &SinkContext, items: &Items<T>) -> Result<ItemRows, BoxError> {
        self.target.check()?;
        let mut rows = context.engine().store().rows();
        let mut bounds = Vec::with_capacity(items.len() + 1);
        bounds.push(0);
        let Target { key, if_newer, .. } = &self.target;
        let delete_by = Vec::from_iter(key.iter().chain(if_newer).map(String::as_str));
        for (index, item) in items.iter().enumerate() {
            if index == 1 {
                rows.reserve(items.len() - 1);
            }
            let delete_by = self.rows.is_deletion(item).then_some(&*delete_by);
            match self.rows.push(item, &mut rows, delete_by) {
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
