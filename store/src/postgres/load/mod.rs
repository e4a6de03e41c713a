//! Bulk loading: `COPY` where that does what `INSERT` would, and otherwise one statement over arrays.

mod catalog;
mod column;
mod copy;
mod insertion;
mod locale;
mod sift;

use std::iter::Peekable;

use sqlx::{AssertSqlSafe, Executor};

use self::catalog::Traits;
use self::column::{Column, Type};
use self::copy::{Binary, Format};
use self::insertion::{Insertion, arrays, given};
use self::locale::Earlier;
use super::pooler::Route;
use super::{Link, codes};
use crate::class::Class;
use crate::table::{Blame, Cell, Load, RefusedRow, Row, quote};

/// The server works on one piece of a `COPY` while the next is encoded.
const PIECE_BYTES: usize = 128 * 1024;

/// Nobody reads notices while a `COPY` is sent.
const BEGIN: &str = "SET LOCAL client_min_messages = error; SAVEPOINT braidway_load";
const UNDO: &str = "ROLLBACK TO braidway_load";
const END: &str = "RELEASE braidway_load";

/// An upsert has met two rows with one key.
const TWICE: &str = "21000";

#[derive(Clone, Copy)]
pub(crate) struct Cells;

impl Cells {
    #[inline(always)]
    pub(crate) fn check(self, cell: Cell<'_>) -> Result<(), String> {
        match cell {
            Cell::Text(text, _) if text.bytes().fold(false, |nul, byte| nul | (byte == 0)) => {
                Err("PostgreSQL cannot store text that contains a NUL".into())
            }
            _ => Ok(()),
        }
    }
}

impl Link<'_> {
    pub(crate) async fn load(&mut self, load: &Load<'_>) -> sqlx::Result<Vec<RefusedRow>> {
        let mut columns = self.columns(load).await?;
        let (load, mut refused, earlier) = self.fit(load, &mut columns).await?;
        if refused.is_empty() {
            refused = self.load_fitted(&load, &columns).await?;
        }
        self.restore_locale(earlier).await?;
        Ok(refused)
    }

    /// [`Load::fit`], under the database's locale if a time needs that.
    async fn fit<'a>(
        &mut self,
        load: &'a Load<'_>,
        columns: &mut [Column],
    ) -> sqlx::Result<(Load<'a>, Vec<RefusedRow>, Earlier)> {
        let (fitted, unfit) = load.fit(columns);
        if unfit.is_empty()
            || !columns
                .iter()
                .any(|it| matches!(it.kind, Type::Time { .. }))
        {
            return Ok((fitted, unfit, Earlier::default()));
        }
        let (locale, earlier) = self.adopt_locale().await?;
        columns.iter_mut().for_each(|column| column.locale = locale);
        let (fitted, unfit) = load.fit(columns);
        Ok((fitted, unfit, earlier))
    }

    async fn load_fitted(
        &mut self,
        load: &Load<'_>,
        columns: &[Column],
    ) -> sqlx::Result<Vec<RefusedRow>> {
        let traits = &match load.name {
            Some(_) => self.traits(load).await?,
            None => Traits::OWN,
        };
        let insertion = Insertion {
            load,
            columns,
            traits,
        };
        if load.name.is_none() {
            return self.write(&insertion).await.map(|()| Vec::new());
        }
        self.handle.execute(BEGIN).await?;
        let refused = match self.write(&insertion).await {
            Ok(()) => Vec::new(),
            Err(error) => match self.sift(&insertion, &error).await? {
                Some(refused) => load.refuse_each(refused),
                None => return Err(error),
            },
        };
        self.handle.execute(END).await?;
        Ok(refused)
    }

    async fn write(&mut self, insertion: &Insertion<'_>) -> sqlx::Result<()> {
        let Insertion {
            load,
            columns,
            traits,
        } = insertion;
        // After a failed `COPY`, PgBouncer may lose count of the server's replies.
        if !load.key.is_empty() || self.route != Route::Direct || !traits.takes_copy() {
            return self.insert_arrays(insertion).await;
        }
        let types: Option<Vec<_>> = columns.iter().map(|it| Binary::of(it.oid)).collect();
        let mut rows = load.rows().peekable();
        if let Some(types) = types {
            self.copy(load, &mut rows, Format::Binary(&types)).await?;
        }
        if rows.peek().is_some() {
            self.copy(load, &mut rows, Format::Text).await?;
        }
        Ok(())
    }

    /// The rows to which `error` is due, unless it cannot name any. If there are none, it has written
    /// all the rows.
    async fn sift(
        &mut self,
        insertion: &Insertion<'_>,
        error: &sqlx::Error,
    ) -> sqlx::Result<Option<Vec<(usize, String)>>> {
        let Insertion { load, traits, .. } = insertion;
        let may_blame = |code: &str| match (code, load.blame) {
            (codes::NO_PRIVILEGE, _) => traits.has_policies,
            _ if codes::class_of(code) != Class::Refusal => false,
            (codes::NO_PARENT, _) if traits.refers_to_itself => false,
            (_, Blame::InOrder) => true,
            (_, Blame::Alone) => codes::is_of_one_row(code),
        };
        let answer = error
            .as_database_error()
            .filter(|it| codes::class(*it) == Some(Class::Refusal));
        let code = answer.and_then(|answer| answer.code()).unwrap_or_default();
        if answer.is_none() || load.len() == 1 || !(code == TWICE || may_blame(&code)) {
            return Ok(None);
        }
        self.handle.execute(UNDO).await?;
        if traits.is_direct && matches!(&*code, codes::NULL | codes::CHECK) {
            // It fails if a value is not even of its column's type.
            match self.failing_checks(insertion).await {
                Ok(refused) if !refused.is_empty() => return Ok(Some(refused)),
                _ => self.handle.execute(UNDO).await.map(drop)?,
            }
        }
        if load.keys_are_new {
            return Ok(None);
        }
        let failures = self.write_in_order(insertion).await?;
        let is_written = failures.is_empty();
        let blamed = failures.into_iter().filter(|(_, code, _)| may_blame(code));
        let refused = Vec::from_iter(blamed.map(|(row, _, message)| (row, message)));
        Ok((is_written || !refused.is_empty()).then_some(refused))
    }

    /// The indexes of the rows for which `table` has one with the same values. Each pair is a column
    /// of that table and the index of a field.
    pub(crate) async fn find(
        &mut self,
        load: &Load<'_>,
        table: &str,
        pairs: &[(&str, usize)],
    ) -> sqlx::Result<Vec<i64>> {
        let mut columns = self.columns(load).await?;
        let (load, _, earlier) = self.fit(load, &mut columns).await?;
        let same = |&(column, field): &(&str, usize)| {
            let value = columns[field].value(&format!("given.c{field}"));
            format!("held.{} = {value}", quote(column))
        };
        let mut fields = Vec::from_iter(pairs.iter().map(|&(_, field)| field));
        fields.sort_unstable();
        fields.dedup();
        let sql = format!(
            "SELECT position - 1 FROM {} WHERE EXISTS (SELECT FROM {table} AS held WHERE {})",
            given(&fields),
            Vec::from_iter(pairs.iter().map(same)).join(" AND "),
        );
        let query = sqlx::query_scalar_with(AssertSqlSafe(sql), arrays(&load, &fields)?);
        let found = query.persistent(false).fetch_all(&mut *self.handle).await?;
        self.restore_locale(earlier).await.map(|()| found)
    }

    /// Copies `rows` up to the first that cannot be written in `format`.
    async fn copy<'a>(
        &mut self,
        load: &Load<'_>,
        rows: &mut Peekable<impl Iterator<Item = Row<'a>>>,
        format: Format<'_>,
    ) -> sqlx::Result<()> {
        let (name, header, trailer) = format.frame();
        let statement = format!("COPY {} FROM STDIN (FORMAT {name})", load.target());
        let mut stream = self.handle.copy_in_raw(&statement).await?;
        let mut piece = Vec::with_capacity(2 * PIECE_BYTES);
        piece.extend_from_slice(header);
        while let Some(row) = rows.peek()
            && format.write(row.clone(), &mut piece)
        {
            rows.next();
            if piece.len() >= PIECE_BYTES {
                stream.send(&*piece).await?;
                piece.clear();
            }
        }
        piece.extend_from_slice(trailer);
        stream.send(piece).await?;
        stream.finish().await.map(drop)
    }
}
