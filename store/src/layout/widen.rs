//! Giving columns wider types, in a table and in the copies that are to replace it.

use super::column::{Change, LOCK_WAIT, TableColumn};
#[cfg(feature = "postgres")]
use super::postgres;
#[cfg(feature = "sqlite")]
use super::sqlite;
use crate::connection::Pool;
use crate::dialect::{Vendor, quote};
use crate::table::TableName;
use crate::{Access, DataType, Error, Session, Store};

/// The type that the column with an index among those named is to have, unless it stays as it is.
type Wider<'a> = &'a (dyn Fn(usize, &TableColumn) -> Option<DataType> + Sync);

impl Store {
    /// Gives each of these columns of the table `name` the type that `wider` makes of what it is now,
    /// in one transaction.
    pub async fn widen_table(
        &self,
        name: &str,
        columns: &[&str],
        wider: Wider<'_>,
    ) -> Result<(), Error> {
        let widening = Widening {
            name,
            columns,
            wider,
        };
        let widened = self.watched(async {
            match &*self.current()?.pool {
                #[cfg(feature = "postgres")]
                Pool::Postgres(_) => {
                    let mut tx = self.atomic(None, Access::Write).await?;
                    let limit = format!("SET LOCAL lock_timeout = {}", LOCK_WAIT.as_millis());
                    tx.run_once(sqlx::AssertSqlSafe(limit)).await?;
                    widening.commit(tx).await
                }
                #[cfg(feature = "sqlite")]
                Pool::Sqlite(pool) => {
                    use sqlx::{ConnectOptions, Connection};

                    let _turn = self.session(Access::Write).await?;
                    // Dropping a table would cascade, and that cannot be switched off for one transaction.
                    let options = (*pool.options).clone().foreign_keys(false);
                    let mut own = options.busy_timeout(LOCK_WAIT).connect().await?;
                    let conn = crate::connection::sqlite::Conn::Borrowed(&mut own);
                    let mut session = Session::borrowing(conn.into());
                    let widened = widening.commit(session.begin().await?).await;
                    drop(session);
                    own.close().await?;
                    widened
                }
            }
        });
        widened.await.map_err(|error| widening.explain(error))
    }
}

impl Change {
    /// Whether values that were compared by their meaning come to be compared by a spelling that need
    /// not be the one they were given in, as `2024-03-21T09:30:00` is not for `21/03/2024 09:30`.
    fn loses_spelling(&self, vendor: Vendor) -> bool {
        let is_text =
            |it| it == DataType::Text || (it, vendor) == (DataType::BigDecimal, Vendor::Sqlite);
        is_text(self.to) && !is_text(self.from) && self.from != DataType::Integer
    }
}

struct Widening<'a> {
    name: &'a str,
    columns: &'a [&'a str],
    wider: Wider<'a>,
}

impl Widening<'_> {
    async fn commit(&self, mut tx: Session<'_>) -> Result<(), Error> {
        let table = tx.tables().resolve(self.name).await?;
        if self.changes(&mut tx, &table).await?.is_empty() {
            return tx.commit().await;
        }
        // A commit takes its run's turn before the table's lock, and until we have that lock, another
        // process may copy or widen the table.
        tx.take_turn("define").await?;
        tx.sinks().staging_copies(&table.sql).await?;
        by_database!(tx, lock(&table.sql))?;
        let copies = tx.sinks().staging_copies(&table.sql).await?;
        let changes = self.changes(&mut tx, &table).await?;
        self.apply(&mut tx, &table, changes.clone()).await?;
        for bare in &copies {
            let sql = format!("{}.{}", tx.dialect().schema, quote(bare));
            let copy = TableName { sql, bare };
            let columns = tx.layout(&copy).await?.map_or(Vec::new(), |it| it.columns);
            let mut changes = changes.clone();
            changes.retain(|change| columns.iter().any(|it| it.name == change.name));
            self.apply(&mut tx, &copy, changes).await?;
        }
        tx.commit().await
    }

    async fn changes(
        &self,
        tx: &mut Session<'_>,
        table: &TableName<'_>,
    ) -> Result<Vec<Change>, Error> {
        let layout = tx.layout(table).await?;
        let layout = layout.ok_or_else(|| self.refusal("it does not exist; create it"))?;
        let (mut columns, mut changes) = (layout.columns, Vec::<Change>::new());
        let ignores_case = tx.vendor() == Vendor::Sqlite;
        for (index, &name) in self.columns.iter().enumerate() {
            let is_it = |it: &str| it == name || ignores_case && it.eq_ignore_ascii_case(name);
            let column = columns.iter_mut().find(|it| is_it(&it.name));
            let column =
                column.ok_or_else(|| self.refusal(format!("it has no column {name:?}; add it")))?;
            let Some(to) = (self.wider)(index, column) else {
                continue;
            };
            let from = std::mem::replace(&mut column.data_type, to);
            match changes.iter_mut().find(|it| is_it(&it.name)) {
                Some(earlier) => earlier.to = to,
                None => changes.push(Change {
                    name: column.name.clone(),
                    from,
                    to,
                }),
            }
        }
        let is_lost =
            |it: &&Change| layout.unique.contains(&it.name) && it.loses_spelling(tx.vendor());
        match changes.iter().find(is_lost) {
            Some(Change { name, .. }) => Err(self.refusal(format!(
                "column {name:?} is part of a key and would become text, in which the input may spell \
                 the stored keys in another way, so that their rows would be stored twice; correct the \
                 value that does not fit, or drop the table and load all of the input again"
            ))),
            None => Ok(changes),
        }
    }

    async fn apply(
        &self,
        tx: &mut Session<'_>,
        table: &TableName<'_>,
        changes: Vec<Change>,
    ) -> Result<(), Error> {
        if changes.is_empty() {
            return Ok(());
        }
        by_database!(tx, widen(table, &changes))?.map_err(|problem| self.refusal(problem))
    }

    fn explain(&self, error: Error) -> Error {
        if error.is_locked() || error.is_busy() {
            return self.refusal(format!(
                "another transaction has kept it locked for {LOCK_WAIT:?}; end that, and try again"
            ));
        }
        match error {
            Error::Database(sqlx::Error::Database(_)) if !Error::is_transient(&error) => {
                self.refusal(format!("{error}; change the column's type by hand"))
            }
            error => error,
        }
    }

    fn refusal(&self, problem: impl Into<String>) -> Error {
        let (table, problem) = (self.name.to_owned(), problem.into());
        Error::NotWidened { table, problem }
    }
}
