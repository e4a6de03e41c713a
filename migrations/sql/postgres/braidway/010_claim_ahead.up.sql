DROP FUNCTION {schema}.braidway_claim;

-- Starts an attempt at up to `most` due jobs of these kinds, most urgent first. For each priority,
-- it looks only past the scheduled time and id that the two arrays give. Where a column has its usual
-- value, it is returned as null. A claim `ahead` of the workers ends before the first job that has
-- only one attempt left.
--
-- It is a function for the sake of its settings. A plan that was cached while the table was empty
-- would otherwise go on reading the whole table as it grows.
CREATE FUNCTION {schema}.braidway_claim(
    engine text, engine_token bigint, from_queue text, of_kinds text[], most bigint,
    past_times timestamptz[], past_ids bigint[], ahead boolean DEFAULT false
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
        SELECT place FROM (
            SELECT place, bool_or(spared) OVER (ROWS UNBOUNDED PRECEDING) AS ended FROM (
                SELECT place, spared FROM generate_series(1, 4) AS urgency, LATERAL (
                    SELECT ctid AS place, ahead AND greatest(attempt, 0) + 1 >= max_attempts AS spared
                    FROM river_job
                    WHERE state = 'available' AND queue = from_queue AND priority = urgency
                      AND (scheduled_at, id) > (past_times[urgency], past_ids[urgency])
                      AND scheduled_at <= now() AND array_position(of_kinds, kind) IS NOT NULL
                    ORDER BY scheduled_at, id
                    LIMIT most
                    FOR UPDATE SKIP LOCKED) AS due
                LIMIT most) AS locked) AS judged
        WHERE NOT ended))
    RETURNING ctid, id, kind, args::text, nullif(metadata::text, '{}'),
              CASE array_ndims(tags) WHEN 1 THEN array_remove(tags[:]::text[], NULL) END,
              priority, attempt, max_attempts,
              CASE WHEN cardinality(attempted_by) > 1 THEN array_remove(attempted_by, NULL) END,
              to_json(errors)::text, created_at, scheduled_at, attempted_at, unique_key,
              unique_states::integer;
END
$$;
