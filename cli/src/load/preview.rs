//! A dry run: the start of the real pipeline, on a database that is thrown away.

use std::fmt::Write;
use std::sync::Arc;

use braidway::pipeline::{Effect, Items, Reject, Sink, SinkContext, Slice};
use braidway::source::{Row, Schema, Tabular, Value};
use braidway::{BoxError, Error, Pipeline, Transaction, testing};
use futures_util::{StreamExt, TryStreamExt};
use parking_lot::Mutex;
use serde_json::json;
use tokio_util::sync::CancellationToken;

use super::fitting::Checks;
use super::flags::in_flags;
use crate::escape::{abridged, visible};
use crate::failure::Failure;
use crate::output::{Output, Table};

/// The rows that are shown, and the most rejects.
const ROWS: usize = 10;

/// Keeps the first rows.
struct First(Checks, Arc<Mutex<Vec<Row>>>);

impl Sink<Row> for First {
    type Prepared = Items<Row>;

    fn effect(&self) -> Effect {
        Effect::Ordered
    }

    fn prepare(&self, _: &SinkContext, rows: &Items<Row>) -> Result<Items<Row>, BoxError> {
        self.0.run(rows).map(|()| rows.clone())
    }

    async fn write(
        &self,
        _: &SinkContext,
        _: &mut Transaction,
        slices: &[Slice<'_, Items<Row>>],
    ) -> Result<(), BoxError> {
        let mut kept = self.1.lock();
        let room = ROWS - kept.len();
        kept.extend(slices.iter().flat_map(Slice::items).take(room).cloned());
        Ok(())
    }
}

pub(super) struct Preview<'a> {
    pub(super) table: &'a str,
    pub(super) exists: bool,
    pub(super) key: Vec<String>,
    pub(super) schema: Schema,
    pub(super) may_round: bool,
}

impl Preview<'_> {
    pub(super) async fn show(&self, source: impl Tabular, output: Output) -> Result<(), Failure> {
        let source = source.schema(self.schema.clone());
        let dialect = source.dialect().await.map_err(Error::Source)?;
        let (rows, rejects) = self.first_rows(source).await?;
        let column = |it: &braidway::source::Column| json!({ "name": it.name(), "type": it.column_type().to_string() });
        let reject = |it: &Reject| json!({ "file": it.file, "line": it.line, "reason": it.reason });
        let json = json!({
            "table": self.table,
            "exists": self.exists,
            "dialect": dialect,
            "key": self.key,
            "columns": Vec::from_iter(self.schema.columns().iter().map(column)),
            "rows": rows,
            "rejects": Vec::from_iter(rejects.iter().map(reject)),
        });
        output.show(&json, || self.text(&dialect, &rows, &rejects))
    }

    async fn first_rows(&self, source: impl Tabular) -> Result<(Vec<Row>, Vec<Reject>), Error> {
        let (engine, enough, rows) = (
            testing::engine().await?,
            CancellationToken::new(),
            Arc::default(),
        );
        let checks = Checks::new(self.schema.columns(), None, self.may_round);
        let report = Pipeline::read("preview", source)
            .chunk_size(ROWS)
            .write("table", First(checks, Arc::clone(&rows)))
            .run(&engine)
            .reject_limit(1.0)
            .on_progress(|now| {
                if now.account.settled() >= ROWS as u64 {
                    enough.cancel();
                }
            })
            .abort_on(enough.cancelled())
            .await?;
        let rejects = match report.run {
            Some(run) => engine.rejects(run).take(ROWS).try_collect().await?,
            None => Vec::new(),
        };
        engine.close().await;
        Ok((std::mem::take(&mut rows.lock()), rejects))
    }

    fn text(&self, dialect: &[String], rows: &[Row], rejects: &[Reject]) -> String {
        let state = if self.exists {
            "exists"
        } else {
            "would be made"
        };
        let facts = Table::facts([
            (
                "Input",
                Some(in_flags(&dialect.join("; "))).filter(|it| !it.is_empty()),
            ),
            ("Table", Some(format!("{}, which {state}", self.table))),
            ("Key", Some(self.key.join(", ")).filter(|it| !it.is_empty())),
        ]);
        let is_given =
            |name: &str| rows.is_empty() || rows.iter().any(|row| row.get(name).is_some());
        let (mut types, mut given) = (Table::new(["COLUMN", "TYPE", ""]), Vec::new());
        for column in self.schema.columns() {
            let name = column.name();
            let remark = if is_given(name) {
                ""
            } else {
                "takes its default"
            };
            types.row([name, &column.column_type().to_string(), remark]);
            given.extend(is_given(name).then_some(name));
        }
        let mut first = Table::without_headings();
        first.row(&given);
        for row in rows {
            first.row(given.iter().map(|name| match row.get(name) {
                None => "DEFAULT".to_owned(),
                Some(Value::Null) => "NULL".to_owned(),
                Some(value) => abridged(&value.to_string(), 40),
            }));
        }
        let mut text = format!("{facts}\n\n{types}\n\n{first}\n");
        for Reject { line, reason, .. } in rejects {
            let _ = write!(
                text,
                "\nLine {line} would be rejected: {}",
                visible(&in_flags(reason))
            );
        }
        text + if rejects.is_empty() { "" } else { "\n" } + "\nNothing has been changed."
    }
}
