-- Whether a process is registered and a queue is not paused. The lock keeps a recovery from forgetting
-- the process during its claim. Only the two functions below call it, under their settings.
CREATE FUNCTION {schema}.braidway_may_claim(engine text, engine_token bigint, from_queue text)
RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    PERFORM FROM braidway_process
    WHERE engine_id = engine AND token = engine_token
      AND NOT EXISTS (SELECT FROM river_queue WHERE name = from_queue AND paused_at IS NOT NULL)
    FOR KEY SHARE;
    RETURN FOUND;
END
$$;

-- Starts an attempt at up to `most` due jobs of these kinds, most urgent first. For each priority,
-- it looks only past the scheduled time and id that the two arrays give. Where a column has its usual
-- value, it is returned as null.
--
-- It is a function for the sake of its settings. A plan that was cached while the table was empty
-- would otherwise go on reading the whole table as it grows.
CREATE FUNCTION {schema}.braidway_claim(
    engine text, engine_token bigint, from_queue text, of_kinds text[], most bigint,
    past_times timestamptz[], past_ids bigint[]
) RETURNS TABLE (
    address tid, id bigint, kind text, args text, metadata text, tags text[], priority smallint,
    attempt smallint, max_attempts smallint, attempted_by text[], errors text, created_at timestamptz,
    scheduled_at timestamptz, attempted_at timestamptz, unique_key bytea, unique_states integer
) LANGUAGE plpgsql
SET search_path = {schema} SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off SET jit = off AS $$
#variable_conflict use_column
BEGIN
    IF NOT braidway_may_claim(engine, engine_token, from_queue) THEN
        RETURN;
    END IF;

    -- `array_position` keeps the planner off the index on `kind`.
    RETURN QUERY
    UPDATE river_job SET
        state = 'running',
        attempt = greatest(least(attempt, 32766), 0) + 1,
        attempted_at = now(),
        attempted_by = CASE array_ndims(attempted_by)
            WHEN 1 THEN attempted_by[cardinality(attempted_by) - 98:] END || engine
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
    RETURNING ctid, id, kind, args::text, nullif(metadata::text, '{}'),
              CASE array_ndims(tags) WHEN 1 THEN array_remove(tags[:]::text[], NULL) END,
              priority, attempt, max_attempts,
              CASE WHEN cardinality(attempted_by) > 1 THEN array_remove(attempted_by, NULL) END,
              to_json(errors)::text, created_at, scheduled_at, attempted_at, unique_key,
              unique_states::integer;
END
$$;

-- Whether a process may claim a job that it is inserting now, since no other in the queue is due.
CREATE FUNCTION {schema}.braidway_is_next(engine text, engine_token bigint, from_queue text)
RETURNS boolean LANGUAGE plpgsql
SET search_path = {schema} SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off SET jit = off AS $$
BEGIN
    PERFORM FROM river_job
    WHERE state = 'available' AND queue = from_queue AND scheduled_at <= now()
    ORDER BY priority, scheduled_at, id LIMIT 1;
    RETURN NOT FOUND AND braidway_may_claim(engine, engine_token, from_queue);
END
$$;
