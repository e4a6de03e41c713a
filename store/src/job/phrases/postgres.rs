//! PostgreSQL's expressions over the row `job`.

/// The columns of a job. An array would fail the whole batch if it had a null, a second dimension,
/// or a first index other than 1, which a slice resets.
#[rustfmt::skip]
macro_rules! columns {
    ($args:literal, $metadata:literal, $errors:literal) => { concat!("
    job.id, job.kind, job.queue, job.state::text, ", $args, "::text, ", $metadata, "::text,
    CASE array_ndims(job.tags) WHEN 1 THEN array_remove(job.tags[:]::text[], NULL) END,
    job.priority, job.attempt, job.max_attempts,
    CASE array_ndims(job.attempted_by) WHEN 1 THEN array_remove(job.attempted_by[:], NULL) END,
    ", $errors, "::text,
    job.created_at, job.scheduled_at, job.attempted_at, job.finalized_at,
    job.unique_key, coalesce(job.unique_states::int4, 0)") };
}

pub(crate) const COLUMNS: &str = columns!("job.args", "job.metadata", "to_json(job.errors)");

pub(crate) const ABRIDGED_COLUMNS: &str = columns!(
    "to_json(left(job.args::text, 256))",
    "'{}'",
    "(SELECT json_build_array(json_build_object('at', entry -> 'at', 'attempt', entry -> 'attempt',
          'error', left(coalesce(entry ->> 'error', entry #>> '{}'), 256)))
      FROM (SELECT job.errors[array_upper(job.errors, 1)] AS entry) AS newest
      WHERE entry IS NOT NULL)"
);

/// What a claim keeps of `attempted_by`. Nothing can be appended to an array of two dimensions.
pub(crate) const EARLIER_OWNERS: &str =
    "CASE array_ndims(attempted_by) WHEN 1 THEN attempted_by[cardinality(attempted_by) - 98:] END";

/// A fence could not match a negative number.
pub(crate) const NEXT_ATTEMPT: &str = "greatest(least(attempt, 32766::int2), 0::int2) + 1::int2";
pub(crate) const OWNER: &str = "attempted_by[cardinality(attempted_by)]";
