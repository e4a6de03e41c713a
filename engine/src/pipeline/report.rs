//! What a run tells about itself.

use std::time::Duration;

use braidway_store::{RunRow, RunState};

use super::{Account, CutOff, RunId, Skipped};

/// How a call to [`Pipeline::run`](super::Pipeline::run) ended.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Report {
    /// The run, for [`Engine::rejects`](crate::Engine::rejects). `None` if the call was stopped before it had identified
    /// its input.
    pub run: Option<RunId>,
    /// Whether it has work left.
    pub status: Status,
    /// What became of its items, over all the calls and processes that worked on it.
    pub account: Account,
    /// What was under way in this call when a stop's time ran out. A clean stop leaves it empty.
    pub cut_off: Vec<CutOff>,
    /// The files that the run leaves out because other runs of the pipeline had loaded them, in
    /// order. Their records are not in its account.
    pub skipped: Vec<Skipped>,
}

/// Whether a run has work left.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    /// Every record is now written, rejected or filtered.
    Finished,
    /// So it was before this call, which did nothing.
    AlreadyFinished,
    /// It was told to stop. Running it again resumes it.
    Stopped,
    /// It has been cancelled, during this call or before.
    Cancelled,
}

/// How far a run has come. All of it has been committed.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Progress {
    /// What became of its items so far.
    pub account: Account,
    /// The share of the work that is done, from 0 to 1, if the source knows its size.
    pub fraction: Option<f64>,
    /// The items settled each second, by all processes, since the run was last started or resumed.
    /// It is 0 unless the run is running.
    pub rate: f64,
    /// How long the rest will take at that rate, if there are a rate and a fraction.
    pub time_left: Option<Duration>,
}

impl Progress {
    pub(super) fn of(run: &RunRow) -> Self {
        let account = run.account;
        let share = |part: u64, whole: u64| match whole {
            0 => 1.0,
            _ => part as f64 / whole as f64,
        };
        let settled = share(account.settled(), account.read + account.added);
        let fraction = match run.input_size {
            _ if run.source_ended => Some(settled),
            size => size.map(|size| share(run.progress, size).min(1.0) * settled),
        };
        let seconds = run.seen_at.duration_since(run.resumed_at).as_secs_f64();
        let rate = match run.state {
            RunState::Running if seconds > 0.0 => {
                account.settled().saturating_sub(run.resumed_from) as f64 / seconds
            }
            _ => 0.0,
        };
        let time_left = fraction.and_then(|done| {
            let items = account.settled() as f64 * (1.0 - done) / done;
            Duration::try_from_secs_f64(items / rate).ok()
        });
        Self {
            account,
            fraction,
            rate,
            time_left,
        }
    }
}
