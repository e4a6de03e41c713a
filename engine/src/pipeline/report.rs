//! What a run tells about itself.

use std::time::Duration;

use braidway_store::{RunRow, RunState};

use super::{Account, CutOff, PartKind, RunId, Skipped};

/// The fraction of a run whose items have all been taken, and whose keyed stages have yet to close.
const BEFORE_CLOSING: f64 = 0.99;

/// How a call to [`Pipeline::run`](super::Pipeline::run) ended.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Report {
    /// The run, for [`Engine::rejects`](crate::Engine::rejects). `None` if the call was stopped
    /// before it had found that.
    pub run: Option<RunId>,
    /// Whether it has work left.
    pub status: Status,
    /// What became of its items, over all the calls and processes that worked on it.
    pub account: Account,
    /// How many items this call itself has written, unless a stop cut it off as it committed.
    pub written: u64,
    /// How many it has rejected, retried ones too.
    pub rejected: u64,
    /// What was under way in this call when a stop's time ran out. A clean stop leaves it empty.
    pub cut_off: Vec<CutOff>,
    /// The files that the run leaves out because other runs of the pipeline had loaded them, in
    /// order. Their records are not in its account.
    pub skipped: Vec<Skipped>,
}

/// Whether a run has work left.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    /// Every record is now written, rejected, filtered or absorbed.
    Finished,
    /// So it was before this call, which did nothing.
    AlreadyFinished,
    /// It was told to stop, or [was idle](super::Run::until_idle). Running it again resumes it.
    Stopped,
    /// It has been cancelled, during this call or before.
    Cancelled,
}

/// How far a run has come. All of it has been committed.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Progress {
    /// The run.
    pub run: RunId,
    /// What became of its items so far.
    pub account: Account,
    /// The share of the work that is done, from 0 to 1, if the sources know the sizes of their splits.
    /// Keyed stages emit what they still have after the input has ended, which counts as the last hundredth.
    pub fraction: Option<f64>,
    /// The items settled each second, by all processes, since the run was last started or resumed.
    /// It is 0 unless the run is running.
    pub rate: f64,
    /// How long the rest will take at that rate, or at the pace of the durable edge that is furthest
    /// behind, if that is longer. It needs a fraction, and a commit after each edge that holds items.
    /// It is not known while keyed stages emit the last of their state.
    pub time_left: Option<Duration>,
}

impl Progress {
    pub(super) fn of(run: &RunRow) -> Self {
        let account = run.account;
        let settled = share(account.settled(), account.read + account.added);
        let read = match run.input_size {
            _ if run.state == RunState::Finished => Some(1.0),
            size => size.map(|size| share(run.progress, size).min(1.0)),
        };
        let is_keyed = (run.terms.shape.iter()).any(|part| part.kind == PartKind::Keyed);
        let may_close = is_keyed && run.state != RunState::Finished;
        let most = if may_close { BEFORE_CLOSING } else { 1.0 };
        let fraction = read.map(|read| read * settled * most);
        let seconds = run.seen_at.duration_since(run.resumed_at).as_secs_f64();
        let rate = match run.state {
            RunState::Running if seconds > 0.0 => {
                account.settled().saturating_sub(run.resumed_from) as f64 / seconds
            }
            _ => 0.0,
        };
        let is_closing = may_close && read == Some(1.0) && account.held == 0;
        let time_left = read.filter(|_| !is_closing).and_then(|read| {
            let rest = |done: f64| (1.0 - done) / done;
            let time = |seconds| Duration::try_from_secs_f64(seconds).ok();
            let at_rate = time(account.settled() as f64 * rest(read * settled) / rate)?;
            // A branch that settles early flatters the rate. This counts what an edge passed before
            // a resume as passed since, so it never overstates.
            let at_slowest = time(seconds * rest(read * through_slowest_edge(run)))?;
            Some(at_rate.max(at_slowest))
        });
        Self {
            run: run.id,
            account,
            fraction,
            rate,
            time_left,
        }
    }
}

fn share(part: u64, whole: u64) -> f64 {
    match whole {
        0 => 1.0,
        _ => part as f64 / whole as f64,
    }
}

/// The share of what has been read that is past the durable edge which is furthest behind.
fn through_slowest_edge(run: &RunRow) -> f64 {
    let parts = &run.terms.shape;
    let passed = |part: usize| run.counts.passed.of(&parts[part].name);
    let mut through = vec![1.0_f64; parts.len()];
    for (at, part) in parts.iter().enumerate() {
        let Some(feeder) = part.fed_by else { continue };
        through[at] = through[feeder].min(through[part.joins.unwrap_or(feeder)]);
        if part.kind == PartKind::Edge {
            // An edge that a deploy has added never got all that its feeder has passed.
            let held = passed(feeder).saturating_sub(passed(at));
            through[at] *= share(passed(at), passed(at) + held.min(run.account.held));
        }
    }
    through.into_iter().fold(1.0, f64::min)
}
