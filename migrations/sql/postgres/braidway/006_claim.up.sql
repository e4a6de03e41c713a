-- Starts an attempt at up to `most` due jobs of these kinds, most urgent first. For each priority,
-- it looks only past the scheduled time and id that the two arrays give.
--
-- It is a function for the sake of its settings. A plan that was cached while the table was empty
-- would otherwise go on reading the whole table as it grows.
CREATE FUNCTION {schema}.braidway_claim(
    engine text, engine_token bigint, from_queue text, of_kinds text[], most bigint,
    past_times timestamptz[], past_ids bigint[]
) RETURNS TABLE (
    id bigint, kind text, args jsonb, metadata jsonb, tags text[], priority smallint,
    attempt smallint, max_attempts smallint, attempted_by text[], errors jsonb[],
    created_at timestamptz, scheduled_at timestamptz, unique_key bytea, unique_states bit(8)
) LANGUAGE plpgsql
SET search_path = {schema} SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off SET jit = off AS $$
#variable_conflict use_column
BEGIN
    -- The lock keeps a recovery from forgetting the process during the claim.
    PERFORM FROM braidway_process
    WHERE engine_id = engine AND token = engine_token
      AND NOT EXISTS (SELECT FROM river_queue WHERE name = from_queue AND paused_at IS NOT NULL)
    FOR KEY SHARE;
    IF NOT FOUND THEN
        RETURN;
    END IF;

    -- `array_position` keeps the planner off the index on `kind`.
    RETURN QUERY
    UPDATE river_job SET
        state = 'running',
        attempt = least(attempt, 32766) + 1,
        attempted_at = now(),
        attempted_by = attempted_by[cardinality(attempted_by) - 98:] || engine
    WHERE ctid = ANY (ARRAY (
        SELECT place FROM generate_series(1, 4) AS urgency, LATERAL (
            SELECT ctid AS place FROM river_job
            WHERE state = 'available' AND queue = from_queue AND priority = urgency
              AND (scheduled_at, id) > (past_times[urgency], past_ids[urgency])
              AND scheduled_at <= now() AND array_position(of_kinds, kind) IS NOT NULL
            ORDER BY scheduled_at, id
            LIMIT most
            FOR UPDATE SKIP LOCKED) AS due
        LIMIT most))
    RETURNING id, kind, args, metadata, tags::text[], priority, attempt, max_attempts, attempted_by,
              errors, created_at, scheduled_at, unique_key, unique_states;
END
$$;
