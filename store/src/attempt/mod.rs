//! Beginning and ending attempts at jobs.
//!
//! Every write that ends an attempt carries that attempt's [`Fence`], and changes nothing once the
//! job has passed to another.

mod batch;
mod claim;
mod fence;
#[cfg(feature = "postgres")]
mod postgres;
mod recovery;
mod running;
mod settle;
mod settlement;
#[cfg(feature = "sqlite")]
mod sqlite;
mod unbegun;

pub use self::batch::{Pick, Rank, Supply, Taken, Taking};
pub use self::claim::Bookmark;
pub use self::fence::Fence;
pub use self::recovery::Recovery;
pub use self::settlement::{Removal, Settlement, Transition};
pub use self::unbegun::UNBEGUN;

view! {
    /// The attempts at jobs.
    Attempts, attempts
}
