//! `braidway jobs`.

mod arguments;
mod change;
mod delete;
mod get;
mod insert;
mod json;
mod lines;
mod list;
mod options;
pub(crate) mod view;

use braidway::{Engine, JobId};

use self::arguments::id;
use self::change::Change;
use crate::failure::Failure;
use crate::output::Output;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Insert a job, or one for each line of standard input
    Insert(Box<insert::Insert>),
    /// List jobs, newest first
    List(list::List),
    /// Show a job, with its errors, logs, steps, waits and output
    Get {
        /// The job
        #[arg(value_parser = id)]
        id: JobId,
    },
    /// Make jobs available now, with one more attempt if they have none left
    Retry(Ids),
    /// Call jobs off. A running one is asked to end
    Cancel(Ids),
    /// Delete jobs, by their ids or by a filter
    Delete(delete::Delete),
    /// Send a signal to a job
    Signal(change::Signal),
    /// Take back the oldest signal of a name that a job has not received
    WithdrawSignal(change::Withdraw),
}

#[derive(clap::Args)]
pub(crate) struct Ids {
    /// The jobs
    #[arg(value_name = "ID", value_parser = id, required = true)]
    ids: Vec<JobId>,
}

impl Command {
    pub(crate) async fn run(self, engine: &Engine, output: Output) -> Result<(), Failure> {
        match self {
            Self::Insert(insert) => insert.run(engine, output).await,
            Self::List(list) => list.run(engine, output).await,
            Self::Get { id } => get::run(engine, id, output).await,
            Self::Retry(Ids { ids }) => Change::Retry.run(engine, &ids, output).await,
            Self::Cancel(Ids { ids }) => Change::Cancel.run(engine, &ids, output).await,
            Self::Delete(delete) => delete.run(engine, output).await,
            Self::Signal(signal) => signal.run(engine, output).await,
            Self::WithdrawSignal(withdraw) => withdraw.run(engine, output).await,
        }
    }
}
