//! One start of an engine, and what names it.

use crate::random::{new_token, random};

/// Ends each id that an engine makes up, and none that a River client does.
pub(crate) const SIGNATURE: &str = "@braidway";

/// One start of an engine.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Process {
    /// The engine's id, which a later start may reuse.
    pub engine_id: String,
    /// What tells this start from the others.
    pub token: i64,
}

impl Process {
    /// A new start of the engine `engine_id`.
    pub fn new(engine_id: impl Into<String>) -> Self {
        Self {
            engine_id: engine_id.into(),
            token: new_token(),
        }
    }
}

/// The host, the time and a random number, so that people can tell where an attempt ran. It
/// ends with `@braidway`, which promises that it is registered for as long as it owns jobs.
pub fn new_engine_id() -> String {
    let host = gethostname::gethostname()
        .to_string_lossy()
        .replace('.', "_");
    let host = &host[..host.floor_char_boundary(50)];
    let time = jiff::Timestamp::now().strftime("%Y_%m_%dT%H_%M_%S_%6f");
    format!("{host}_{time}_{:08x}{SIGNATURE}", random() as u32)
}

/// A registered [`Process`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ProcessRow {
    /// The start.
    pub process: Process,
    /// Whether it has failed to renew its lease in time. SQLite has no leases.
    pub lease_expired: bool,
}

/// The grounds for taking a process's jobs away.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Death {
    /// It has stopped, or its file lock was released.
    Certain,
    /// Its lease had expired. If it has renewed since, it keeps its jobs.
    Presumed,
}
