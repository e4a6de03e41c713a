//! The keyed stages of a run: their key groups, the items that wait for those, their cells of state and
//! their clocks.
//!
//! Only the worker that has a key group changes its cells, and each commit proves that by the group's version.

mod aggregation;
mod cell;
mod clock;
mod dropping;
mod group;
mod listing;
#[cfg(feature = "postgres")]
mod postgres;
mod shuffle;
#[cfg(feature = "sqlite")]
mod sqlite;
mod stage;
mod status;
mod table;

pub use self::clock::{ClockRow, OpenSplit};
pub use self::group::ClaimedGroup;
pub use self::listing::{ListedCell, StageRow};
pub use self::shuffle::ShuffleRow;
pub use self::stage::Misfit;
pub use self::status::{GroupStatus, StageStatus};
pub use self::table::{CellBytes, CellKind, CellRow, CellWrites, KEY_GROUPS, KeyGroup, Outlook};

view! {
    /// The keyed stages of the runs, and their state.
    Stages, stages
}
