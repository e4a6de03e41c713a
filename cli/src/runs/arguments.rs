//! Reading the arguments that several commands take.

use braidway::pipeline::RunId;

#[derive(Clone, Copy, clap::Args)]
pub(crate) struct Run {
    /// The run
    #[arg(value_parser = id)]
    pub(super) id: RunId,
}

pub(super) fn id(text: &str) -> Result<RunId, &'static str> {
    let problem = "a run's id is a number, as `braidway runs list` shows";
    text.parse().map(RunId).map_err(|_| problem)
}
