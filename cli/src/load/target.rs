//! The table that is loaded.

use braidway::pipeline::TableInfo;
use braidway::source::{Column, ColumnType, Schema, Tabular};
use braidway::{Engine, Error, Table};

use super::columns;
use super::history::History;
use super::input::PAUSE;
use super::options::Options;
use super::summary::Bar;
use crate::connect::Connect;
use crate::failure::Failure;

pub(super) struct Target<'a> {
    pub(super) options: &'a Options,
    pub(super) connect: &'a Connect,
}

/// A table as it is, or as it would be made.
pub(super) struct Design {
    pub(super) columns: Vec<Column>,
    pub(super) key: Vec<String>,
}

impl Target<'_> {
    fn table(&self) -> Table {
        Table::named(&self.options.into)
    }

    pub(super) async fn describe(&self) -> Result<Option<TableInfo>, Failure> {
        Ok(self
            .table()
            .describe(self.connect.new_or_existing()?)
            .await?)
    }

    /// [`Self::describe`], for a table that must exist.
    pub(super) async fn existing(&self) -> Result<TableInfo, Failure> {
        self.describe().await?.ok_or_else(|| self.missing())
    }

    pub(super) fn missing(&self) -> Failure {
        Failure::new(format!(
            "table {:?} does not exist; check its name and the database, or give --create",
            self.options.into
        ))
    }

    /// The table that would hold the input. A watch waits for something to go by.
    pub(super) async fn design(
        &self,
        source: impl Tabular,
        key: &[String],
    ) -> Result<Design, Failure> {
        let _bar = Bar::new("Finding the input's types");
        // What is left out must not be asked about.
        let source = source.schema(self.options.matching.ignoring(Schema::new([])));
        let input = loop {
            match source.infer().await.map_err(Error::Source)? {
                none if none.is_empty() && self.options.watch && !self.options.dry_run => {
                    tokio::time::sleep(PAUSE).await;
                }
                input => break input,
            }
        };
        let Options {
            matching, writing, ..
        } = self.options;
        let columns = matching.of_new_table(&input)?;
        if columns.is_empty() {
            return Err(Failure::new(
                "the input has no columns to make a table of; check it, and any --ignore",
            ));
        }
        let key = match &*writing.upsert {
            [] => matching.key_of_new_table(&columns, key),
            named => Result::from_iter(named.iter().map(|it| columns::named(&columns, it)))?,
        };
        // A wrong flag must not leave a table behind.
        writing.table(&self.options.into, |name| columns::named(&columns, name))?;
        let table = self.table().upsert(&key);
        table
            .check_new(self.connect.new_or_existing()?, &columns)
            .await?;
        Ok(Design { columns, key })
    }

    /// Makes the table, unless another process has. Says whether it was missing.
    ///
    /// What was loaded into an earlier table of its name went with that, so those runs are deleted. They
    /// are listed before the table is found missing, and so none can be of another process's new table.
    pub(super) async fn create(&self, engine: &Engine, new: &Design) -> Result<bool, Failure> {
        let earlier = History::new(engine, self.options).await?.runs().await?;
        if self.describe().await?.is_some() {
            return Ok(false);
        }
        for run in earlier {
            match engine.delete_run(run).await {
                Ok(_) | Err(Error::RunNotFound(_)) => {}
                Err(error) => return Err(error.into()),
            }
        }
        self.table()
            .upsert(&new.key)
            .create(engine, &new.columns)
            .await?;
        Ok(true)
    }

    /// Widens these columns of `table`, and returns that as it is then.
    pub(super) async fn widen(
        &self,
        engine: &Engine,
        table: &TableInfo,
        wider: &[Column],
    ) -> Result<TableInfo, Failure> {
        if let Some(version) = &self.options.writing.if_newer {
            let version = columns::named(&table.columns, version)?;
            let is_text = |column: &Column| match column.column_type() {
                ColumnType::BigDecimal => {
                    self.connect.url().is_ok_and(|it| it.starts_with("sqlite:"))
                }
                other => other == ColumnType::Text,
            };
            if wider.iter().any(|it| it.name() == version && is_text(it)) {
                return Err(Failure::new(format!(
                    "column {version:?} has a value that only text would hold, and --if-newer would then compare \
                     it as text; correct the value, or leave out --create to reject its row"
                )));
            }
        }
        self.table().widen(engine, wider).await?;
        self.existing().await
    }
}
