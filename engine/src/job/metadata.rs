//! The engine's own keys in the metadata of a job that is about to be inserted.

use std::collections::BTreeMap;

use braidway_actors::PARENT;
use braidway_store::{JobId, NewJob};
use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};

/// Sets a key of the engine's own in a prepared job's metadata, and leaves the others as they are.
pub(crate) fn annotate(job: &mut NewJob, key: &str, value: impl Serialize) {
    const OBJECT: &str = "a prepared job's metadata is a JSON object";
    let mut keys: BTreeMap<String, Box<RawValue>> =
        serde_json::from_str(&job.metadata).expect(OBJECT);
    keys.insert(key.to_owned(), to_raw_value(&value).expect(OBJECT));
    job.metadata = serde_json::to_string(&keys).expect(OBJECT);
}

/// Tells whichever engine ends the child whom to wake.
pub(crate) fn name_parent(child: &mut NewJob, parent: JobId) {
    annotate(child, PARENT, parent.0);
}
