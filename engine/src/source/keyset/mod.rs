//! The source that pages through a query, on the engine's database or another.

mod cell;
mod decoding;
mod input;
mod listing;
mod position;
mod reader;
mod tail;
mod types;
mod untyped;
mod witness;

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use braidway_store::Keyed;
use serde::Serialize;
use sqlx::SqlSafeStr;
use tokio::sync::OnceCell;

use self::decoding::Decoding;
pub use self::decoding::{BySerde, BySqlx};
use self::input::{Input, Origin};
use self::listing::Lister;
use self::position::KeysetPosition;
use self::reader::KeysetReader;
pub use self::untyped::Untyped;
use super::{Batch, ChunkLimits, Column, Record, Row, Schema, Source, Splits, Tabular};
use crate::{BoxError, Database, Engine, Parameter};

#[doc = include_str!("keyset.md")]
pub struct Keyset<T, D = BySqlx> {
    input: Input,
    item: PhantomData<fn(D) -> T>,
}

impl<T> Keyset<T> {
    /// The input `name`: the rows of the `SELECT` `sql` on the engine's database, by its column `key`.
    pub fn new(engine: &Engine, name: &str, sql: &'static str, key: &str) -> Self {
        let origin = Origin::Open(engine.store().clone());
        Self::of(Input::new(origin, name, Keyed::query(sql, key)))
    }

    /// The same on any database: a URL, the path of an SQLite file, or an sqlx pool. It connects when
    /// the pipeline runs, which fails within 10 s if the database does not answer.
    pub fn open(
        database: impl Into<Database>,
        name: &str,
        sql: impl SqlSafeStr,
        key: &str,
    ) -> Self {
        let origin = Origin::Given(database.into(), OnceCell::new());
        let query = Keyed::query(sql.into_sql_str().as_str(), key);
        Self::of(Input::new(origin, name, query))
    }

    /// All of `table` or `schema.table`, which is found as a [`Table`](crate::Table::named) is, and is also
    /// the input's name. The key is its primary key, unless [`then_by`](Self::then_by) names the columns
    /// of another, as it must for a view.
    pub fn table(database: impl Into<Database>, table: &str) -> Self {
        let origin = Origin::Given(database.into(), OnceCell::new());
        Self::of(Input::new(origin, table, Keyed::table(table)))
    }

    /// Makes each `T` with serde: a struct or a map by the columns' names, and a tuple in their order.
    ///
    /// | A column of | Gives |
    /// | --- | --- |
    /// | Booleans, integers, floats, text or bytes | Those. A `bool` also reads 0 and 1, and a `String` any number |
    /// | `numeric` or `money` | Its exact text, which a field for a number parses |
    /// | `date`, `timestamp` or `timestamptz` | ISO 8601 text, which the types of jiff read |
    /// | `json` or `jsonb` | Its text, or its value for a `serde_json::Value` |
    /// | Any other type, such as `uuid`, an enum or an array | PostgreSQL's text for it |
    ///
    /// A flattened field gets JSON as its value, and a float that is not finite as text, if it takes those.
    ///
    /// A field that has parts, such as a `Vec` or a struct, reads JSON. So select `to_json(tags)` for
    /// an array. In a reject's content, bytes are `{"hex": ..}`, JSON is `{"json": ..}` and a float that
    /// is not finite is `{"float": ..}`.
    #[must_use]
    pub fn serde(self) -> Keyset<T, BySerde> {
        Keyset::of(self.input)
    }
}

impl Keyset<Row> {
    /// Gives untyped [`Row`]s, which makes it [`Tabular`]. Each value has its column's type.
    ///
    /// Arrays, enums, other types, and times such as `infinity` are PostgreSQL's text for them. On SQLite,
    /// a value has the declared type only if it is of that type, and so `infer` reads all the rows.
    ///
    /// In a reject's content, a value for which JSON has no form is its text after its type, as in
    /// `{"date": "2024-03-21"}`.
    #[must_use]
    pub fn untyped(self) -> Keyset<Row, Untyped> {
        Keyset::of(self.input)
    }
}

impl<T, D> Keyset<T, D> {
    fn of(input: Input) -> Self {
        let item = PhantomData;
        Self { input, item }
    }

    /// Adds a column to the key, which orders the rows that are equal in the earlier ones.
    #[must_use]
    pub fn then_by(mut self, column: &str) -> Self {
        self.input.query.key.push(column.to_owned());
        self
    }

    /// The columns of its key: those that were named, or else those of the table's primary key.
    pub async fn key(&self) -> Result<Vec<String>, BoxError> {
        let pager = self.input.pager().await;
        Ok(pager.map_err(|cause| self.input.failed(cause))?.key())
    }

    /// Gives the query's next parameter its value. Both databases number them `$1`, `$2` and so on.
    #[must_use]
    pub fn bind<As: 'static>(
        mut self,
        value: impl Parameter<As> + Serialize + Clone + Send + Sync + 'static,
    ) -> Self {
        self.input.parameters.push(serde_json::to_string(&value));
        self.input.query.bind(value);
        self
    }

    /// Keeps reading rows as they are inserted, until the call is stopped. It looks four times a second,
    /// and also goes on with a run that had finished. It sees no update or delete of a row that it has read.
    ///
    /// It misses no row that commits late: it reads up to a key only when the transactions that were
    /// writing to the table as that key appeared have ended, however long they take. For that, the key
    /// must be a table's counter, drawn by the transaction that inserts the row:
    ///
    /// - on PostgreSQL, a `serial` or identity column whose sequence caches no numbers, and not on a standby;
    /// - on SQLite, an `INTEGER PRIMARY KEY AUTOINCREMENT`.
    ///
    /// With any other key, such as a time or a UUID, the call fails and says that this needs the database's
    /// change feed. So it does if more rows lie behind the last key than were read, because one was given
    /// its key by hand or has come to match the query. It counts them for a hundredth of its time, and rows
    /// that have been deleted hide as many from that count.
    #[must_use]
    pub fn watch(mut self) -> Self {
        self.input.watch = true;
        self
    }

    /// Sets the rows of a page, from 1 to those of a chunk: 1,024 by default. Several pages are in
    /// memory at once, so lower it for very large rows.
    #[must_use]
    pub fn page_rows(mut self, rows: usize) -> Self {
        self.input.page_rows = rows.max(1);
        self
    }

    /// Sets the rows of a range of keys, which one process reads at a time: 65,536 by default. Finding
    /// the ranges takes one more pass over the keys.
    #[must_use]
    pub fn split_rows(mut self, rows: u32) -> Self {
        self.input.split_rows = rows.max(1).into();
        self
    }

    /// Says [which database this is](Self#which-run-it-is), in place of what it says of itself. To go on
    /// after a move, give the id that it had. That is an SQLite file's real path, and for any database
    /// what follows the space in the `fingerprint` of the run's rows in `braidway_split`.
    #[must_use]
    pub fn database_id(mut self, id: impl Into<String>) -> Self {
        self.input.database_id = Some(id.into());
        self
    }
}

impl<T: Send + 'static, D: Decoding<T>> Source for Keyset<T, D> {
    type Item = T;
    type Position = KeysetPosition;
    type Reader = KeysetReader;

    fn name(&self) -> String {
        match self.input.address() {
            Some(address) => format!("{} of {address}", self.input.title()),
            None => self.input.title(),
        }
    }

    async fn splits(&self, splits: &mut Splits<KeysetPosition>) -> Result<(), BoxError> {
        let listed = Lister::list(&self.input, splits).await;
        listed.map_err(|cause| self.input.failed(cause))
    }

    async fn open(&self, _: &str, position: KeysetPosition) -> Result<KeysetReader, BoxError> {
        let reader = KeysetReader::open(&self.input, position).await;
        reader.map_err(|cause| self.input.failed(cause))
    }

    async fn read(
        &self,
        reader: &mut KeysetReader,
        limits: ChunkLimits,
    ) -> Result<Batch<T, KeysetPosition>, BoxError> {
        let batch = reader.read::<T, D>(&self.input, limits).await;
        batch.map_err(|cause| self.input.failed(cause))
    }

    fn parse(&self, record: Record<'_>) -> Result<T, BoxError> {
        D::parse(str::from_utf8(record.bytes)?, self.input.schema.as_ref())
    }
}

impl Tabular for Keyset<Row, Untyped> {
    async fn infer(&self) -> Result<Vec<Column>, BoxError> {
        let columns = untyped::infer(&self.input).await;
        columns.map_err(|cause| self.input.failed(cause))
    }

    fn schema(mut self, schema: Schema) -> Self {
        self.input.schema = Some(Arc::new(schema));
        self
    }

    async fn dialect(&self) -> Result<Vec<String>, BoxError> {
        let (key, store) = (self.key().await?, self.input.store().await?);
        let kind = store.file().map_or("PostgreSQL", |_| "SQLite");
        Ok(vec![
            kind.to_owned(),
            format!("in the order of {}", key.join(", ")),
        ])
    }
}

impl<T, D> fmt::Debug for Keyset<T, D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Keyset")
            .field("name", &self.input.name)
            .field("query", &self.input.query)
            .finish_non_exhaustive()
    }
}
