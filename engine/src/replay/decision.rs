//! What a gate has decided.

use jiff::Timestamp;
use serde_json::Value;

/// The version of one change that a piece of work follows.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Decision {
    /// The change's id.
    pub change: String,
    /// The version.
    pub version: i32,
    /// Whether this very call recorded it.
    pub is_new: bool,
    /// When it was recorded.
    pub recorded_at: Timestamp,
    pub(super) bounds: (i32, i32),
}

impl Decision {
    pub(super) fn facts(&self) -> impl Iterator<Item = (&'static str, Value)> + use<> {
        facts(&self.change, self.bounds).chain([("version", self.version.into())])
    }
}

/// What an error says of the gate that it came from.
pub(super) fn facts(
    change: &str,
    (min, max): (i32, i32),
) -> impl Iterator<Item = (&'static str, Value)> + use<> {
    let bounds = [("minVersion", min.into()), ("maxVersion", max.into())];
    [("changeId", change.into())].into_iter().chain(bounds)
}
