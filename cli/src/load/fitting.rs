//! The table as a sink that lets no value be cut to fit.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use braidway::pipeline::{Effect, Items, Sink, SinkContext, Slice, TableInfo};
use braidway::source::{Column, ColumnType, Row, SchemaError};
use braidway::{BoxError, Table, Transaction};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

type Prepared = <Table as Sink<Row>>::Prepared;

/// Stops the call before it writes a value that needs a wider column.
#[derive(Default)]
pub(super) struct Misfits {
    /// The columns that are too narrow, as they must become.
    wider: Mutex<BTreeMap<String, Column>>,
    pub(super) found: CancellationToken,
}

impl Misfits {
    pub(super) fn take(&self) -> Vec<Column> {
        std::mem::take(&mut *self.wider.lock())
            .into_values()
            .collect()
    }

    fn add(&self, column: &Column, needed: ColumnType) {
        let mut wider = self.wider.lock();
        let wider = wider
            .entry(column.name().to_owned())
            .or_insert_with(|| column.clone());
        wider.widen(needed);
    }
}

/// What is checked of each value.
pub(super) struct Checks {
    columns: HashMap<String, Column>,
    /// Only if the columns may be widened.
    misfits: Option<(TableInfo, Arc<Misfits>)>,
    may_round: bool,
}

impl Checks {
    pub(super) fn new(
        columns: &[Column],
        misfits: Option<(TableInfo, Arc<Misfits>)>,
        may_round: bool,
    ) -> Self {
        let named = |column: &Column| (column.name().to_owned(), column.clone());
        Self {
            columns: columns.iter().map(named).collect(),
            misfits,
            may_round,
        }
    }

    /// Refuses the rows that the database would round. It fails if a column is missing or too narrow.
    pub(super) fn run(&self, rows: &Items<Row>) -> Result<(), BoxError> {
        let (mut names, mut checked, mut all_fit) = (None, Vec::new(), true);
        for (index, row) in rows.iter().enumerate() {
            if names
                .replace(row.names())
                .is_none_or(|it| !Arc::ptr_eq(it, row.names()))
            {
                checked = self.checked(row.names())?;
            }
            let mut rounded = None;
            for &(at, column) in &checked {
                let value = &row.values()[at];
                match &self.misfits {
                    Some((table, misfits)) => {
                        if let Some(needed) = table.needs(column, value) {
                            misfits.add(column, needed);
                            all_fit = false;
                        }
                    }
                    None if !self.may_round && column.would_round(value) => {
                        rounded.get_or_insert((column, value));
                    }
                    None => {}
                }
            }
            if let Some((column, value)) = rounded {
                let name = column.name();
                rows.refuse(index, format!(
                    "column `{name}` has `{value}`: the table would round it; allow more decimals, or give --round"
                ));
            }
        }
        match self.misfits.as_ref().filter(|_| !all_fit) {
            Some((_, misfits)) => {
                misfits.found.cancel();
                Err("a column has to be widened".into())
            }
            None => Ok(()),
        }
    }

    /// The columns that need a check, each with its place among these names.
    fn checked(&self, names: &[String]) -> Result<Vec<(usize, &Column)>, SchemaError> {
        let mut checked = Vec::new();
        for (at, name) in names.iter().enumerate() {
            let column = self.columns.get(name);
            let column = column.ok_or_else(|| SchemaError::Unknown(name.clone()))?;
            if self.misfits.is_some() || column.decimals().is_some() {
                checked.push((at, column));
            }
        }
        Ok(checked)
    }
}

/// A table, behind [`Checks`].
pub(super) struct Checked(pub(super) Checks, pub(super) Table);

impl Sink<Row> for Checked {
    type Prepared = Prepared;

    fn effect(&self) -> Effect {
        Sink::<Row>::effect(&self.1)
    }

    fn prepare(&self, context: &SinkContext, rows: &Items<Row>) -> Result<Prepared, BoxError> {
        self.0.run(rows)?;
        self.1.prepare(context, rows)
    }

    async fn write(
        &self,
        context: &SinkContext,
        tx: &mut Transaction,
        slices: &[Slice<'_, Prepared>],
    ) -> Result<(), BoxError> {
        Sink::<Row>::write(&self.1, context, tx, slices).await
    }

    async fn finish(&self, context: &SinkContext, tx: &mut Transaction) -> Result<(), BoxError> {
        Sink::<Row>::finish(&self.1, context, tx).await
    }
}
