-- A sleep, or a wait for a signal or for children, from when a job reaches it until it is recorded.
CREATE TABLE {schema}.braidway_wait (
    job_id bigint NOT NULL,
    step text NOT NULL,
    -- `sleep`, `signal` or `children`.
    kind text NOT NULL,
    signal text,
    deadline timestamptz NOT NULL,
    -- The place of the first child not known to have ended. Null if there is none.
    unfinished bigint,
    -- The latest attempt that reached it. Only the waits of a job's latest attempt wake it.
    attempted_at timestamptz NOT NULL,
    PRIMARY KEY (job_id, step)
);

-- A signal that has been sent and not received. `id` gives the order in which they were sent.
CREATE TABLE {schema}.braidway_signal (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    job_id bigint NOT NULL,
    name text NOT NULL,
    payload text NOT NULL
);
CREATE INDEX braidway_signal_job_idx ON {schema}.braidway_signal (job_id, name, id);

-- A child that a wait is for. A unique job can be the child of several.
CREATE TABLE {schema}.braidway_child (
    job_id bigint NOT NULL,
    step text NOT NULL,
    place bigint NOT NULL,
    child_id bigint NOT NULL,
    -- Set when the child's row is deleted in a final state: that state, and its output or last error.
    state text,
    outcome text,
    PRIMARY KEY (job_id, step, place)
);
CREATE INDEX braidway_child_child_idx ON {schema}.braidway_child (child_id);

-- The plans are cached, perhaps while the tables are empty, so they are kept to the indexes, and
-- off nested loops, which would read every deleted row for each child.
CREATE OR REPLACE FUNCTION {schema}.braidway_jobs_deleted() RETURNS trigger LANGUAGE plpgsql
SET search_path = {schema} SET enable_seqscan = off SET enable_nestloop = off SET jit = off
SET enable_bitmapscan = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    ids bigint[];
    lowest bigint;
    highest bigint;
BEGIN
    -- Most jobs have nothing here, and one look at each index shows that for all of them.
    SELECT min(id), max(id) INTO lowest, highest FROM deleted;
    IF NOT (EXISTS (SELECT FROM braidway_record WHERE job_id BETWEEN lowest AND highest)
         OR EXISTS (SELECT FROM braidway_signal WHERE job_id BETWEEN lowest AND highest)
         OR EXISTS (SELECT FROM braidway_wait WHERE job_id BETWEEN lowest AND highest)
         OR EXISTS (SELECT FROM braidway_child WHERE job_id BETWEEN lowest AND highest)
         OR EXISTS (SELECT FROM braidway_child WHERE child_id BETWEEN lowest AND highest)) THEN
        RETURN NULL;
    END IF;
    ids := ARRAY (SELECT id FROM deleted);
    DELETE FROM braidway_record WHERE job_id = ANY (ids);
    DELETE FROM braidway_signal WHERE job_id = ANY (ids);
    DELETE FROM braidway_wait WHERE job_id = ANY (ids);
    DELETE FROM braidway_child WHERE job_id = ANY (ids);
    UPDATE braidway_child SET
        state = deleted.state::text,
        outcome = CASE WHEN deleted.state = 'completed' THEN (metadata -> 'output')::text
                       ELSE errors[cardinality(errors)] ->> 'error' END
    FROM deleted WHERE child_id = ANY (ids) AND child_id = deleted.id AND finalized_at IS NOT NULL;
    RETURN NULL;
END
$$;

CREATE OR REPLACE FUNCTION {schema}.braidway_jobs_truncated() RETURNS trigger LANGUAGE plpgsql
SET search_path = {schema} AS $$
BEGIN
    DELETE FROM braidway_record WHERE job_id IS NOT NULL;
    DELETE FROM braidway_child;
    DELETE FROM braidway_signal;
    DELETE FROM braidway_wait;
    RETURN NULL;
END
$$;
