//! `braidway runs`.

mod any_json;
mod arguments;
mod rejects;
mod retry;
mod state;
mod view;

use braidway::pipeline::{RunId, RunInfo, RunState};
use braidway::{Engine, Error};
use futures_util::{StreamExt, TryStreamExt};
use serde_json::json;

use self::arguments::{Run, id};
pub(crate) use self::view::{account_record, cause_record, has_absorbed};
use crate::confirm::Confirm;
use crate::escape;
use crate::failure::Failure;
use crate::human;
use crate::output::{self, Output};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// List runs, newest first
    List(List),
    /// Show a run's account, progress and parts
    Show(Run),
    /// Stop a run from committing, until it is resumed
    Pause(Run),
    /// Let a paused or failed run go on
    Resume(Run),
    /// End a run for good, and remove the items that it holds
    Cancel {
        #[command(flatten)]
        run: Run,
        #[command(flatten)]
        confirm: Confirm,
    },
    /// Forget a run, its rejects and its state, so that its input would load again
    Delete {
        #[command(flatten)]
        run: Run,
        #[command(flatten)]
        confirm: Confirm,
    },
    /// List, count or export the items that a run has set aside
    Rejects(rejects::Rejects),
    /// Put a run's rejects through the pipeline again. Deploy the fix first
    RetryRejects(retry::Retry),
    /// Put mended records in the place of a run's rejects, and retry them
    MendRejects(retry::Mend),
    /// List what a keyed stage or an aggregation keeps, by key
    State(state::List),
    /// Have a keyed stage or an aggregation begin afresh, so that a deploy can change it
    DropState(state::DropState),
}

#[derive(clap::Args)]
pub(crate) struct List {
    /// Only the runs of this pipeline
    #[arg(long, value_name = "NAME")]
    pipeline: Option<String>,
    /// The most runs to list, up to 10,000
    #[arg(long, value_name = "NUMBER", default_value_t = 100, value_parser = output::limit())]
    limit: u16,
    /// Go on from the run at which a listing was cut off
    #[arg(long, value_name = "ID", value_parser = id)]
    after: Option<RunId>,
}

impl Command {
    pub(crate) async fn run(self, engine: &Engine, output: Output) -> Result<(), Failure> {
        match self {
            Self::List(list) => list.run(engine, output).await,
            Self::Show(Run { id }) => {
                let run = engine.run_info(id).await?;
                output.show(&view::record(&run), || view::details(&run))
            }
            Self::Pause(Run { id }) => {
                changed(engine.pause_run(id).await?, RunState::Paused, output)
            }
            Self::Resume(Run { id }) => {
                changed(engine.resume_run(id).await?, RunState::Running, output)
            }
            Self::Cancel { run, confirm } => {
                let run = engine.run_info(run.id).await?;
                if !is_over(&run) {
                    confirm.ask(&cancelling(&run))?;
                }
                changed(
                    engine.cancel_run(run.id).await?,
                    RunState::Cancelled,
                    output,
                )
            }
            Self::Delete { run, confirm } => {
                let id = run.id;
                confirm.ask(&deleting(&engine.run_info(id).await?))?;
                engine.delete_run(id).await?;
                output.show(&json!({ "id": id.0 }), || format!("Run {id} is deleted."))
            }
            Self::Rejects(rejects) => rejects.run(engine, output).await,
            Self::RetryRejects(retry) => retry.run(engine, output).await,
            Self::MendRejects(mend) => mend.run(engine, output).await,
            Self::State(list) => list.run(engine, output).await,
            Self::DropState(drop) => drop.run(engine, output).await,
        }
    }
}

pub(crate) fn is_over(run: &RunInfo) -> bool {
    matches!(run.state, RunState::Finished | RunState::Cancelled)
}

/// The `most` newest runs that are older than `before`, and the last of them if there are more.
pub(crate) async fn page(
    engine: &Engine,
    pipeline: Option<&str>,
    before: Option<RunId>,
    most: usize,
) -> Result<(Vec<RunInfo>, Option<RunId>), Error> {
    let runs = engine.runs_before(pipeline, before.unwrap_or(RunId(i64::MAX)));
    let mut runs: Vec<_> = runs.take(most + 1).try_collect().await?;
    let last = (runs.len() > most).then(|| runs[most - 1].id);
    runs.truncate(most);
    Ok((runs, last))
}

/// Shows a run that should now be in the state `wanted`.
fn changed(run: RunInfo, wanted: RunState, output: Output) -> Result<(), Failure> {
    let RunInfo { id, state, .. } = &run;
    if *state != wanted {
        return Err(Failure::new(format!(
            "run {id} is {state}, so it cannot become {wanted}; see `braidway runs show {id}`"
        )));
    }
    output.show(&view::record(&run), || match state {
        RunState::Running => format!("Run {id} goes on wherever its pipeline is run or served."),
        _ => format!("Run {id} is {state}."),
    })
}

fn cancelling(run: &RunInfo) -> String {
    let held = human::counted(run.progress.account.held, "item");
    let held = match run.state {
        RunState::Running => {
            format!("the items that it holds: {held} now, and it is running")
        }
        _ => format!("the {held} that it holds"),
    };
    format!(
        "This ends run {} of pipeline {}, over {}, for good.\n\
         It removes {held}.\nIts {}, its state and what its sinks wrote stay.",
        run.id,
        escape::visible(&run.pipeline),
        escape::visible(&run.input),
        human::counted(run.progress.account.rejected, "reject"),
    )
}

fn deleting(run: &RunInfo) -> String {
    let account = run.progress.account;
    format!(
        "This removes run {} of pipeline {}, over {}, which is {}.\n\
         Its {}, its state and the {} that it holds go with it.\n\
         What its sinks wrote stays, and running the pipeline on that input would write it again.",
        run.id,
        escape::visible(&run.pipeline),
        escape::visible(&run.input),
        run.state,
        human::counted(account.rejected, "reject"),
        human::counted(if is_over(run) { 0 } else { account.held }, "item"),
    )
}

impl List {
    async fn run(self, engine: &Engine, output: Output) -> Result<(), Failure> {
        let pipeline = self.pipeline.as_deref();
        let (runs, last) = page(engine, pipeline, self.after, self.limit.into()).await?;
        let next = last.map(|id| id.0);
        let json = json!({ "runs": Vec::from_iter(runs.iter().map(view::record)), "next": next });
        output.show(&json, || match runs.is_empty() {
            true => "No runs match.".to_owned(),
            false => view::table(&runs).to_string(),
        })?;
        if let Some(id) = next {
            output::note(format!(
                "There are more runs. Raise --limit, or go on with --after {id}"
            ));
        }
        Ok(())
    }
}
