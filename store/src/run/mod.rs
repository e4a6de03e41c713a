//! A run: one pipeline over one input.
//!
//! Whatever changes a run's work locks the run's row before the rows of that work, and raises its
//! revision. That lock orders the commits and keeps the account balanced, and a worker that waits
//! need only watch the revision.

mod account;
mod changes;
mod chunk;
mod claim;
mod columns;
mod control;
mod counts;
mod file;
mod keyed;
mod ledger;
mod listing;
mod lock;
mod progress;
mod reading;
mod reject;
mod replace;
mod retry;
mod row;
mod split;
mod staged;
mod status;
mod worker;

pub use self::account::Account;
pub use self::changes::{Change, Changes, NewRun, NewSplit};
pub use self::chunk::{Backlog, ClaimedChunk};
pub use self::claim::Claim;
pub use self::counts::Counts;
pub use self::file::Extent;
pub use self::keyed::{
    CellBytes, CellKind, CellRow, CellWrites, ClaimedGroup, ClockRow, GroupStatus, KEY_GROUPS,
    KeyGroup, ListedCell, Misfit, OpenSplit, Outlook, ShuffleRow, StageRow, StageStatus, Stages,
};
pub use self::ledger::{Lookup, SplitRow};
pub use self::progress::Tally;
pub use self::reject::{Reject, RejectCursor, RejectPage};
pub use self::replace::Replacing;
pub use self::retry::{Marking, StoredReject};
pub use self::row::{Part, PartKind, RunRow, RunState, Terms};
pub use self::split::Move;
pub use self::status::RunStatus;
use crate::dialect::Dialect;

view! {
    /// The runs, and the workers on them.
    Runs, runs
}

view! {
    /// The splits of the runs' inputs.
    Splits, splits
}

view! {
    /// The chunks on the runs' durable edges.
    Chunks, chunks
}

view! {
    /// The items that runs have set aside.
    Rejects, rejects
}

view! {
    /// What the runs' sinks keep: files, tokens to publish, and staging tables.
    Sinks, sinks
}

/// The assignment with which every change to a run's work begins.
const REVISE: &str = "revision = revision + 1";

/// The assignments that start a run's rate afresh.
fn restart_clock(dialect: &Dialect) -> String {
    let now = dialect.now;
    format!(
        "resumed_at = {now}, resumed_from = run.written + run.rejected + run.filtered + run.absorbed"
    )
}
