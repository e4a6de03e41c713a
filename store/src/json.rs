//! Writing and reading the JSON that columns and parameters hold.

pub(crate) fn to_json(value: &impl serde::Serialize) -> String {
    serde_json::to_string(value).expect("the store's own values have string keys")
}

/// Reads a JSON column in which null, and anything unreadable, means empty.
pub(crate) fn from_stored_json<T: Default + serde::de::DeserializeOwned>(json: Option<&str>) -> T {
    json.and_then(|json| serde_json::from_str(json).ok())
        .unwrap_or_default()
}
