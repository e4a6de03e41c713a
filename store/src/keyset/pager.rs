//! The statements that page through a query.

use std::sync::Arc;

use super::Failure;
use super::deserialize::NamedValues;
#[cfg(feature = "postgres")]
use super::postgres;
use super::query::{Column, Keyed, qualified};
use super::row::PageRow;
#[cfg(feature = "sqlite")]
use super::sqlite;
use super::value::{Key, Value};
use crate::connection::Bound;
use crate::dialect::Vendor;
use crate::{Error, Query, Session, Store, TableColumn};

/// The form in which a page has its columns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    /// In their own types, for [`PageRow::decode`].
    Typed,
    /// For [`Pager::values`].
    Values,
}

/// A query whose columns and key are known.
#[derive(Debug)]
pub struct Pager {
    pub(super) store: Store,
    query: Keyed,
    columns: Vec<Column>,
    names: Arc<[String]>,
    pub(super) key: Vec<Column>,
}

/// How the key must compare with a value, if there is one.
type Condition<'a> = (&'static str, Option<&'a Key>);

/// Evaluates `$body` with a session in a transaction that only reads. In one, a slow statement is
/// told from a dead connection.
macro_rules! reading {
    ($store:expr, $session:ident => $body:expr) => {
        $store.watched(async {
            let mut tx = $store.begin(crate::Access::Read).await?;
            let $session = &mut tx.session;
            let value = $body;
            tx.session.commit().await?;
            Ok::<_, super::Failure>(value)
        })
    };
}
pub(super) use reading;

impl Pager {
    /// Asks the database about the query.
    pub async fn new(store: Store, mut query: Keyed) -> Result<Self, Failure> {
        let (columns, key) = reading!(store, session => {
            let mut key = query.key.clone();
            if let Some(name) = &query.table {
                let table = session.tables().resolve(name).await?;
                query.sql = format!("SELECT * FROM {}", table.sql);
                if key.is_empty() {
                    key = session.layout(&table).await?.map_or(key, |it| it.key);
                }
            }
            (by_database!(session, columns(&query))?, key)
        })
        .await?;
        let columns = columns.ok_or_else(|| {
            let bound = query.parameters();
            format!("its parameters are not the {bound} that were bound; `bind` one value for each")
        })?;
        if key.is_empty() {
            return Err("its table has no primary key; name a unique key with `then_by`".into());
        }
        let names = Arc::from_iter(columns.iter().map(|column| column.name.clone()));
        let find = |name: &String| {
            let found = columns.iter().find(|column| column.name == *name);
            found.cloned().ok_or_else(|| {
                format!("its key `{name}` is not among its columns, which are {names:?}")
            })
        };
        Ok(Self {
            key: key.iter().map(find).collect::<Result<_, _>>()?,
            store,
            query,
            columns,
            names,
        })
    }

    /// The names of the key's columns.
    pub fn key(&self) -> Vec<String> {
        self.key.iter().map(|column| column.name.clone()).collect()
    }

    /// The query's columns.
    pub fn columns(&self) -> impl Iterator<Item = &TableColumn> {
        self.columns.iter().map(|column| &column.described)
    }

    /// The names of those.
    pub fn names(&self) -> &Arc<[String]> {
        &self.names
    }

    /// The row with this key, as it is in the columns that come straight from a table. The key's are
    /// left out.
    pub async fn stored_row(&self, key: &Key) -> Result<Option<Vec<Value>>, Failure> {
        let is_key = |column: &Column| self.key.iter().any(|it| it.name == column.name);
        let stored = (self.columns.iter()).filter(|it| it.origin.is_some() && !is_key(it));
        let columns = String::from_iter(stored.map(|it| format!(", {}", it.as_value)));
        let (columns, within) = (format!("1{columns}"), [("=", Some(key))]);
        let rows = reading!(self.store, session => self.select(session, &columns, &within, "LIMIT 1").await?);
        let values = |row: PageRow| (1..row.len()).map(|place| row.value(place)).collect();
        let values: Option<sqlx::Result<_>> = rows.await?.pop().map(values);
        Ok(values.transpose()?)
    }

    /// Fails if a row's key has a null, which no comparison would find.
    pub async fn check_nulls(&self) -> Result<(), Failure> {
        reading!(self.store, session => for column in &self.key {
            let rest = format!("WHERE {} IS NULL LIMIT 1", qualified(&column.name));
            if !self.select(session, "1", &[], &rest).await?.is_empty() {
                return Err(has_nulls(column));
            }
        })
        .await
    }

    /// The first `limit` rows whose keys are above `after` and not above `until`, in their order.
    /// It fails if the next page would skip a row.
    pub async fn page(
        &self,
        shape: Shape,
        [after, until]: [Option<&Key>; 2],
        limit: usize,
    ) -> Result<Vec<(Key, PageRow)>, Failure> {
        // A `FromRow` may take every column, so none is added if the key can be read from its own.
        let is_plain = |column: &Column| column.as_value == qualified(&column.name);
        let is_in_place = shape == Shape::Typed && self.key.iter().all(is_plain);
        let mut columns = match shape {
            Shape::Typed => "page.*".to_owned(),
            Shape::Values => list(&self.columns, |column| column.as_value.clone()),
        };
        if !is_in_place {
            columns += &format!(", {}", self.key_values());
        }
        let rest = format!("{} LIMIT {limit}", self.order("ASC"));
        reading!(self.store, session => {
            let mut page = Vec::new();
            for row in self.select(session, &columns, &[(">", after), ("<=", until)], &rest).await? {
                let key = match is_in_place {
                    true => self.key_at(&row, self.key.iter().map(|it| row.place(&it.name)))?,
                    false => self.key_of(&row)?,
                };
                page.push((key, row));
            }
            let pair = page.windows(2).find(|pair| pair[0].0 == pair[1].0);
            let mut repeated = pair.map(|pair| pair[0].0.clone());
            // The next page starts above the last key, and would skip its equals.
            if let Some((last, _)) = page.last().filter(|_| repeated.is_none())
                && self.select(session, "1", &[("=", Some(last))], "LIMIT 2").await?.len() > 1
            {
                repeated = Some(last.clone());
            }
            if let Some(value) = repeated {
                let key = self.key().join("`, `");
                let cause = format!("several rows have {value} as their `{key}`; use a unique key");
                return Err(cause.into());
            }
            page
        })
        .await
    }

    /// The columns of a row that has them as [`Shape::Values`].
    pub fn values(&self, row: &PageRow) -> Result<NamedValues, Error> {
        let values = (0..self.names.len()).map(|place| row.value(place));
        let (names, values) = (self.names.clone(), values.collect::<Result<_, _>>()?);
        Ok(NamedValues { names, values })
    }

    /// The key of the last of the next `rows` rows, if more follow it before `until`.
    pub async fn cut(
        &self,
        [after, until]: [Option<&Key>; 2],
        rows: u64,
    ) -> Result<Option<Key>, Failure> {
        let rest = format!("{} LIMIT 2 OFFSET {}", self.order("ASC"), rows - 1);
        let (key, within) = (self.key_values(), [(">", after), ("<=", until)]);
        let found =
            reading!(self.store, session => self.select(session, &key, &within, &rest).await?);
        match &found.await?[..] {
            [last, _] => Ok(Some(self.key_of(last)?)),
            _ => Ok(None),
        }
    }

    /// How many rows have a key that is above `after`, and not above `until`.
    pub async fn count(&self, after: Option<&Key>, until: &Key) -> Result<u64, Failure> {
        let within = [(">", after), ("<=", Some(until))];
        let rows =
            reading!(self.store, session => self.select(session, "count(*)", &within, "").await?);
        let (count,): (i64,) = rows.await?[0].decode()?;
        Ok(count as u64)
    }

    /// The greatest key, if it is above `after`.
    pub(super) async fn greatest(
        &self,
        session: &mut Session<'_>,
        after: Option<&Key>,
    ) -> Result<Option<Key>, Failure> {
        let (key, rest) = (self.key_values(), format!("{} LIMIT 1", self.order("DESC")));
        let rows = self.select(session, &key, &[(">", after)], &rest).await?;
        rows.first().map(|row| self.key_of(row)).transpose()
    }

    /// These end the list of a `SELECT`, under names that hide none of the query's.
    fn key_values(&self) -> String {
        list(&self.key, |it| {
            format!("{} AS \"braidway key\"", it.as_value)
        })
    }

    fn key_of(&self, row: &PageRow) -> Result<Key, Failure> {
        self.key_at(row, (row.len() - self.key.len()..row.len()).map(Ok))
    }

    fn key_at(
        &self,
        row: &PageRow,
        places: impl Iterator<Item = sqlx::Result<usize>>,
    ) -> Result<Key, Failure> {
        let values = self.key.iter().zip(places).map(|(column, place)| {
            let place = place?;
            match row.value(place)? {
                Value::Null => Err(has_nulls(column)),
                // It would be bound as bytes, which come after all text.
                Value::Bytes { hex } if row.is_text(place) => {
                    let (name, text) = (&column.name, hex.escape_ascii());
                    let cause = format!(
                        "its key `{name}` has the text \"{text}\", which is not UTF-8; select it as \
                         a blob, or use another key"
                    );
                    Err(cause.into())
                }
                value => Ok(value),
            }
        });
        values.collect::<Result<_, Failure>>().map(Key)
    }

    fn order(&self, direction: &str) -> String {
        let term = |column: &Column| format!("{} {direction}", qualified(&column.name));
        format!("ORDER BY {}", list(&self.key, term))
    }

    /// The key is compared in its columns' own types, which need not order as text does.
    async fn select(
        &self,
        session: &mut Session<'_>,
        columns: &str,
        conditions: &[Condition<'_>],
        rest: &str,
    ) -> Result<Vec<PageRow>, Error> {
        let key = list(&self.key, |column| qualified(&column.name));
        let (mut filter, mut values) = (String::new(), Vec::new());
        for (test, bound) in conditions {
            let Some(Key(bound)) = bound else { continue };
            let places = self.key.iter().zip(bound).map(|(column, value)| {
                values.push((column, value));
                let place = self.query.parameters() + values.len();
                match &column.cast {
                    Some(cast) => format!("${place}::text::{cast}"),
                    None => format!("${place}"),
                }
            });
            let places = Vec::from_iter(places).join(", ");
            let word = if filter.is_empty() { "WHERE" } else { "AND" };
            filter += &format!("{word} ({key}) {test} ({places}) ");
        }
        let table = self.query.as_table();
        let sql = format!("SELECT {columns} FROM {table} {filter}{rest}");
        let query = (values.into_iter()).fold(self.query.bound(session.query(&sql)), bind);
        on_database!(query.0, Bound(query, connection) => {
            // PostgreSQL refuses a kept statement once a column has another type.
            let is_kept = self.store.vendor() == Vendor::Sqlite;
            let rows = query.persistent(is_kept).fetch_all(connection).await?;
            Ok(rows.into_iter().map(|row| PageRow(row.into())).collect())
        })
    }
}

fn bind<'a>(query: Query<'a>, (column, value): (&Column, &Value)) -> Query<'a> {
    match (&column.cast, value) {
        (None, Value::Integer(integer)) => query.bind(*integer),
        (None, Value::Real(real)) => query.bind(*real),
        (None, Value::NotFinite { float }) => query.bind(float.parse::<f64>().ok()),
        (None, Value::Bytes { hex }) => query.bind(hex.clone()),
        _ => query.bind(value.text()),
    }
}

fn list(columns: &[Column], term: impl Fn(&Column) -> String) -> String {
    Vec::from_iter(columns.iter().map(term)).join(", ")
}

fn has_nulls(Column { name, .. }: &Column) -> Failure {
    format!("its key `{name}` is null in some rows; leave them out of it").into()
}
