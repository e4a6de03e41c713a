//! `braidway load`: a pipeline from a source of untyped rows to a table.
//!
//! Nothing is made or migrated until the input and the table have been looked at. A value that needs a
//! wider column stops the run before it commits, and the run is resumed once the column is wide enough.

mod columns;
mod fitting;
mod flags;
mod history;
mod input;
mod options;
mod preview;
mod summary;
mod target;

use std::process::ExitCode;
use std::sync::Arc;

use braidway::pipeline::{Report, Status, TableInfo};
use braidway::source::{Source, Tabular};
use braidway::{Engine, Pipeline};

use self::fitting::{Checked, Checks, Misfits};
use self::history::History;
use self::input::{Files, SourceTable};
use self::options::Format;
pub(crate) use self::options::Options;
use self::preview::Preview;
use self::summary::{Bar, Summary};
use self::target::{Design, Target};
use crate::connect::Connect;
use crate::failure::Failure;
use crate::output::{self, Output};
use crate::signal::Stops;

/// The exit status of a load that has rejected rows.
const REJECTED: u8 = 3;

/// The most cells and rows of a chunk. A cell takes memory even if it is empty.
const CHUNK_CELLS: usize = 32_768;
const CHUNK_ROWS: usize = 2048;

pub(crate) async fn run(
    options: &Options,
    connect: &Connect,
    output: Output,
) -> Result<ExitCode, Failure> {
    let target = Target { options, connect };
    let load = Load {
        options,
        target,
        output,
    };
    load.any_input()
        .await
        .map_err(|failure| failure.reworded(flags::in_flags))
}

struct Load<'a> {
    options: &'a Options,
    target: Target<'a>,
    output: Output,
}

impl Load<'_> {
    async fn any_input(&self) -> Result<ExitCode, Failure> {
        let options = self.options;
        self.target.connect.url()?;
        let [input] = &*options.inputs else {
            return Err(Failure::new(
                "give one input; for several files, put their pattern in quotes, as in 'exports/*.csv'",
            ));
        };
        if let Some(name) = &options.database.from {
            let table = SourceTable::new(options, input, name)?;
            let key = table
                .keyset(false)
                .key()
                .await
                .map_err(braidway::Error::Source)?;
            let found = self.target.describe().await?;
            return self.load(|watch| table.keyset(watch), &key, found).await;
        }
        let files = Files::new(options, input)?;
        let format = files.format().await?;
        let found = self.target.describe().await?;
        if options.create && found.is_none() {
            files.check_all_are(format).await?;
        }
        match format {
            Format::Csv => self.load(|watch| files.csv(watch), &[], found).await,
            Format::Json => self.load(|watch| files.json(watch), &[], found).await,
            Format::Parquet => self.load(|watch| files.parquet(watch), &[], found).await,
        }
    }

    /// `source` makes the source, watched or not, and `key` is the input's own. `found` is the table, if it exists.
    async fn load<S: Tabular>(
        &self,
        source: impl Fn(bool) -> S,
        key: &[String],
        found: Option<TableInfo>,
    ) -> Result<ExitCode, Failure> {
        let (options, target) = (self.options, &self.target);
        let table = match found.clone() {
            Some(TableInfo { columns, key, .. }) => Design { columns, key },
            None if options.create => {
                let source = source(options.watch && !options.dry_run);
                target.design(source, key).await?
            }
            None => return Err(target.missing()),
        };
        let schema = columns::schema(options, &table.columns)?;
        if options.dry_run {
            let may_widen = options.create && found.as_ref().is_none_or(|it| it.is_guessed);
            let preview = Preview {
                table: &options.into,
                exists: found.is_some(),
                key: table.key,
                schema: if may_widen { schema.guessed() } else { schema },
                may_round: options.writing.round || may_widen,
            };
            preview.show(source(false), self.output).await?;
            return Ok(ExitCode::SUCCESS);
        }
        let engine = Engine::open(target.connect.new_or_existing()?).await?;
        let mut summary = Summary::default();
        let loaded = async {
            let table = match found {
                Some(table) => table,
                None => {
                    summary.is_created = target.create(&engine, &table).await?;
                    target.existing().await?
                }
            };
            self.fill(&engine, || source(options.watch), table, &mut summary)
                .await
        };
        let loaded = loaded.await;
        let ended = self.conclude(&engine, &summary, loaded).await;
        engine.close().await;
        ended
    }

    /// Runs the pipeline to its end, widening columns on the way.
    async fn fill<S: Tabular>(
        &self,
        engine: &Engine,
        source: impl Fn() -> S,
        mut table: TableInfo,
        summary: &mut Summary,
    ) -> Result<(), Failure> {
        let stops = Stops::listen()?;
        loop {
            let misfits = Arc::default();
            let report = self
                .call(engine, source(), &table, (&stops, &misfits), summary)
                .await;
            report.iter().for_each(|report| summary.add(report));
            let wider = misfits.take();
            if wider.is_empty() || stops.first.is_cancelled() {
                summary.status = Some(report?.status);
                return Ok(());
            }
            let widened = self.target.widen(engine, &table, &wider).await?;
            if widened == table {
                let name = wider[0].name();
                return Err(Failure::new(format!(
                    "column {name:?} cannot be widened; change its type, or leave out --create to reject what does not fit"
                )));
            }
            for (old, new) in table.columns.iter().zip(&widened.columns) {
                if old != new {
                    output::note(format_args!(
                        "Widened column {:?} to {}.",
                        new.name(),
                        new.column_type()
                    ));
                }
            }
            table = widened;
        }
    }

    /// Runs the pipeline once, on the table as it is.
    async fn call(
        &self,
        engine: &Engine,
        source: impl Tabular,
        table: &TableInfo,
        (stops, misfits): (&Stops, &Arc<Misfits>),
        summary: &mut Summary,
    ) -> Result<Report, Failure> {
        let Options {
            writing,
            into,
            create,
            ..
        } = self.options;
        let (schema, may_widen) = (
            columns::schema(self.options, &table.columns)?,
            *create && table.is_guessed,
        );
        let source = source.schema(if may_widen { schema.guessed() } else { schema });
        let checks = Checks::new(
            &table.columns,
            may_widen.then(|| (table.clone(), misfits.clone())),
            writing.round,
        );
        let sink = writing.table(into, |name| columns::named(&table.columns, name))?;
        let history = History::new(engine, self.options).await?;
        let (pipeline, key) = history.place(&Source::name(&source)).await?;
        let bar = Bar::new("Reading the input");
        let mut run = Pipeline::read(&pipeline, source)
            .chunk_size((CHUNK_CELLS / table.columns.len().max(1)).clamp(1, CHUNK_ROWS))
            .write("table", Checked(checks, sink))
            .run(engine)
            .on_progress(|progress| {
                (summary.run, summary.account) = (Some(progress.run), progress.account);
                bar.show(&progress);
            })
            .stop_on(stops.first.cancelled())
            .abort_on(async {
                tokio::select! {
                    () = stops.second.cancelled() => {}
                    () = misfits.found.cancelled() => {}
                }
            });
        if let Some(key) = key {
            run = run.run_key(key);
        }
        if let Some(most) = writing.max_rejects {
            run = run.max_rejects(most);
        }
        if let Some(share) = writing.reject_limit {
            run = run.reject_limit(share);
        }
        Ok(run.await?)
    }

    async fn conclude(
        &self,
        engine: &Engine,
        summary: &Summary,
        loaded: Result<(), Failure>,
    ) -> Result<ExitCode, Failure> {
        let run = summary.run.map_or_else(String::new, |run| run.to_string());
        let remedy = match self.options.database.from {
            Some(_) => "\nThe table was not read again. For what has changed in it since, give --upsert, --replace or --watch."
                .to_owned(),
            None => format!("\nTo load it again, first run `braidway runs delete {run}`."),
        };
        if loaded.is_ok() || summary.account.read > 0 {
            let shown = summary
                .show(engine, &self.options.into, &remedy, self.output)
                .await;
            loaded.and(shown)?;
        } else {
            loaded?;
        }
        match summary.status {
            Some(Status::Stopped) if !self.options.watch => Err(Failure::new(
                "the load was stopped; run the same command again to resume it",
            )),
            Some(Status::Cancelled) => Err(Failure::new(format!(
                "run {run} has been cancelled; to load this input anew, remove its rows and run `braidway runs delete {run}`"
            ))),
            _ if summary.rejected > 0 => Ok(ExitCode::from(REJECTED)),
            _ => Ok(ExitCode::SUCCESS),
        }
    }
}
