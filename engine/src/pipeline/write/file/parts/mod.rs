//! A folder of part files that hold each item once, in any format and on any storage.

mod folder;
mod format;
mod ledger;
mod staging;

pub(super) use self::folder::Folder;
pub use self::folder::PartItems;
pub use self::format::{PartFiles, PartFormat};
pub(super) use self::ledger::is_ledger;
