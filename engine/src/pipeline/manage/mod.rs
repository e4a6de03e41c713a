//! Reading and steering runs. None of it needs the pipeline's code, so any process can do it.

mod control;
mod export;
mod info;
mod mend;
mod rejects;
mod retry;
mod state;

pub use self::export::ExportFormat;
pub use self::info::{PartInfo, RunInfo};
pub use self::rejects::Cause;
pub use self::retry::Retry;
pub use self::state::{StateEntry, StateQuery};
