-- Under the older index every key is held, so a job that has let go of its key must lose it.
UPDATE {schema}.river_job SET unique_key = NULL
WHERE unique_states IS NOT NULL AND NOT {schema}.river_job_state_in_bitmask(unique_states, state);

DROP INDEX {schema}.river_job_unique_idx;
ALTER TABLE {schema}.river_job DROP unique_states;
DROP FUNCTION {schema}.river_job_state_in_bitmask(bit(8), {schema}.river_job_state);

CREATE UNIQUE INDEX IF NOT EXISTS river_job_kind_unique_key_idx
    ON {schema}.river_job (kind, unique_key) WHERE unique_key IS NOT NULL;
