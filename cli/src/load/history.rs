//! What the database remembers of a table's loads.
//!
//! Loads that add rows share one pipeline, whose ledger keeps any input from loading twice. An input
//! that may load twice, and must even if an earlier one had its content, has a pipeline to itself.

use braidway::pipeline::{RunId, RunInfo, RunState};
use braidway::{Engine, Error, Table};
use futures_util::{TryStreamExt, future};

use super::input::is_pattern;
use super::options::Options;
use crate::escape::visible;
use crate::failure::Failure;

pub(super) struct History<'a> {
    engine: &'a Engine,
    options: &'a Options,
    /// The shared pipeline, under any spelling of the table's name.
    shared: String,
}

impl<'a> History<'a> {
    pub(super) async fn new(engine: &'a Engine, options: &'a Options) -> Result<Self, Error> {
        let table = Table::named(&options.into).canonical_name(engine).await?;
        let shared = format!("load {table}");
        Ok(Self {
            engine,
            options,
            shared,
        })
    }

    fn own(&self, input: &str) -> String {
        format!("{} <- {}", self.shared, visible(input))
    }

    /// The runs of all its pipelines.
    pub(super) async fn runs(&self) -> Result<Vec<RunId>, Error> {
        let own = self.own("");
        let is_its = |run: &RunInfo| run.pipeline == self.shared || run.pipeline.starts_with(&own);
        let runs = self
            .engine
            .runs(None)
            .try_filter(|run| future::ready(is_its(run)));
        runs.map_ok(|run| run.id).try_collect().await
    }

    /// The pipeline for the source with this name. If each command reads all of that, also the key of a
    /// run that has not finished.
    pub(super) async fn place(&self, input: &str) -> Result<(String, Option<String>), Failure> {
        let Options {
            inputs,
            database,
            writing,
            watch,
            ..
        } = self.options;
        let (is_table, upserts) = (database.from.is_some(), !writing.upsert.is_empty());
        let rereads = writing.replace || (is_table && upserts && !watch);
        let is_apart = match is_table {
            true => rereads,
            false => upserts && !is_pattern(&inputs[0]),
        };
        let pipeline = if is_apart {
            self.own(input)
        } else {
            self.shared.clone()
        };
        if !rereads {
            if is_table && !upserts {
                self.check_is_uncopied(input).await?;
            }
            return Ok((pipeline, None));
        }
        let is_done = |run: &RunInfo| run.input == input && run.state == RunState::Finished;
        let last = self
            .latest(&pipeline, is_done)
            .await?
            .map_or(0, |run| run.id.0);
        Ok((pipeline, Some(format!("{input} after run {last}"))))
    }

    /// Fails if another database's table has been loaded by a run that this call would not go on with.
    async fn check_is_uncopied(&self, input: &str) -> Result<(), Failure> {
        let has_read = |run: &RunInfo| run.progress.account.read > 0;
        let is_respelt = |run: &RunInfo| has_read(run) && is_respelling(&run.input, input);
        let problem = if let Some(run) = self.latest(&self.own(input), has_read).await? {
            format!(
                "run {} has copied this input with --replace or --upsert",
                run.id
            )
        } else if let Some(run) = self.latest(&self.shared, is_respelt).await? {
            format!(
                "run {} has loaded {}, which seems to be this input",
                run.id, run.input
            )
        } else {
            return Ok(());
        };
        Err(Failure::new(format!(
            "{problem}, so adding its rows would repeat them; write the command as it was then, or \
             give --upsert COLUMNS, which also goes with --watch"
        )))
    }

    async fn latest(
        &self,
        pipeline: &str,
        is_it: impl Fn(&RunInfo) -> bool,
    ) -> Result<Option<RunInfo>, Error> {
        let runs = self
            .engine
            .runs(Some(pipeline))
            .try_filter(|run| future::ready(is_it(run)));
        std::pin::pin!(runs).try_next().await
    }
}

/// Whether two keysets' names differ only in the case of their tables, or in a schema that one lacks.
fn is_respelling(one: &str, other: &str) -> bool {
    let parts = |name: &str| {
        let (table, database) = name.split_once('"')?.1.split_once('"')?;
        Some((table.to_lowercase(), database.to_owned()))
    };
    let is_within = |long: &str, short: &str| long.split_once('.').is_some_and(|it| it.1 == short);
    one != other
        && parts(one)
            .zip(parts(other))
            .is_some_and(|((a, here), (b, there))| {
                here == there && (a == b || is_within(&a, &b) || is_within(&b, &a))
            })
}
