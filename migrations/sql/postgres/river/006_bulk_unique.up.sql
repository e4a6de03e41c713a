-- Whether `bitmask` has the bit of `state`. `get_bit` counts from the left.
CREATE OR REPLACE FUNCTION {schema}.river_job_state_in_bitmask(
    bitmask bit(8),
    state {schema}.river_job_state
) RETURNS boolean LANGUAGE sql IMMUTABLE AS $$
    SELECT state IS NOT NULL AND 1 = get_bit(bitmask, CASE state
        WHEN 'scheduled' THEN 0
        WHEN 'running' THEN 1
        WHEN 'retryable' THEN 2
        WHEN 'pending' THEN 3
        WHEN 'discarded' THEN 4
        WHEN 'completed' THEN 5
        WHEN 'cancelled' THEN 6
        WHEN 'available' THEN 7
    END)
$$;

-- The owner of a large table may have added these beforehand, without blocking its writers.
ALTER TABLE {schema}.river_job ADD IF NOT EXISTS unique_states bit(8);
CREATE UNIQUE INDEX IF NOT EXISTS river_job_unique_idx ON {schema}.river_job (unique_key)
WHERE unique_key IS NOT NULL
    AND unique_states IS NOT NULL
    AND {schema}.river_job_state_in_bitmask(unique_states, state);

DROP INDEX {schema}.river_job_kind_unique_key_idx;
