//! SQLite's expressions over a job's row.

use crate::dialect::{as_array, sound};

pub(crate) const METADATA: &str = sound!("metadata");
pub(crate) const ERRORS: &str = as_array!("errors");

/// The columns of a job. It is one value, since sqlx copies and frees each under a lock of
/// SQLite's.
///
/// The JSON columns follow the others, each after the byte 1, which JSON cannot hold. They are read
/// apart, since even JSONB that SQLite calls valid may not print as JSON, or as UTF-8.
#[rustfmt::skip]
macro_rules! columns {
    ($args:expr, $metadata:expr, $errors:expr) => { concat!("
    concat(
        json_array(
            id, kind || '', queue || '', state,
            CAST(priority AS integer), CAST(attempt AS integer), CAST(max_attempts AS integer),
            created_at || '', scheduled_at || '', attempted_at || '', finalized_at || '',
            iif(unique_key IS NULL, NULL, hex(unique_key)), CAST(unique_states AS integer)),
        x'01', json(", $args, "),
        x'01', json(", $metadata, "),
        x'01', json(", sound!("tags"), "),
        x'01', json(", sound!("attempted_by"), "),
        x'01', json(", $errors, "))") };
}

pub(crate) const COLUMNS: &str = columns!(sound!("args"), sound!("metadata"), sound!("errors"));

#[rustfmt::skip]
pub(crate) const ABRIDGED_COLUMNS: &str = columns!(
    concat!("json_quote(substr(json(", sound!("args"), "), 1, 256))"),
    "'{}'",
    concat!("iif(json_array_length(", sound!("errors"), ") > 0, json_array(json_object(
        'at', errors ->> '$[#-1].at', 'attempt', errors ->> '$[#-1].attempt',
        'error', substr(coalesce(errors ->> '$[#-1].error', errors ->> '$[#-1]'), 1, 256))), NULL)")
);

pub(crate) const OWNER: &str = concat!(sound!("attempted_by"), " ->> '$[#-1]'");

/// A fence could not match a number that is negative or not whole.
pub(crate) const NEXT_ATTEMPT: &str = "max(min(CAST(attempt AS integer), 32766), 0) + 1";

/// A job's `attempted_by` once `owner` has claimed it. The last 100 are kept.
pub(crate) fn signed(owner: &str) -> String {
    format!(
        "CASE WHEN attempted_by IS NULL THEN jsonb_array({owner})
         WHEN json_array_length({earlier}) < 100 THEN jsonb_insert({earlier}, '$[#]', {owner})
         ELSE jsonb_insert(jsonb_remove(attempted_by, '$[0]'), '$[#]', {owner}) END",
        earlier = as_array!("attempted_by")
    )
}

/// Whether a row holds its unique key. SQLite finds the index by the shape of its condition, so this
/// is spelled as the migration is.
pub(crate) const HOLDS_KEY: &str = "
      unique_key IS NOT NULL
      AND unique_states IS NOT NULL
      AND CASE state
          WHEN 'available' THEN unique_states & (1 << 0)
          WHEN 'cancelled' THEN unique_states & (1 << 1)
          WHEN 'completed' THEN unique_states & (1 << 2)
          WHEN 'discarded' THEN unique_states & (1 << 3)
          WHEN 'pending' THEN unique_states & (1 << 4)
          WHEN 'retryable' THEN unique_states & (1 << 5)
          WHEN 'running' THEN unique_states & (1 << 6)
          WHEN 'scheduled' THEN unique_states & (1 << 7)
          ELSE 0
      END >= 1";
