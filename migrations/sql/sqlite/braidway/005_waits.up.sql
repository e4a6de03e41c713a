-- A sleep, or a wait for a signal or for children, from when a job reaches it until it is recorded.
CREATE TABLE braidway_wait (
    job_id bigint NOT NULL,
    step text NOT NULL,
    -- `sleep`, `signal` or `children`.
    kind text NOT NULL,
    signal text,
    deadline timestamp NOT NULL,
    -- The place of the first child not known to have ended. Null if there is none.
    unfinished bigint,
    -- The latest attempt that reached it. Only the waits of a job's latest attempt wake it.
    attempted_at timestamp NOT NULL,
    PRIMARY KEY (job_id, step)
);

-- A signal that has been sent and not received. `id` gives the order in which they were sent.
CREATE TABLE braidway_signal (
    id integer PRIMARY KEY,
    job_id bigint NOT NULL,
    name text NOT NULL,
    payload text NOT NULL
);
CREATE INDEX braidway_signal_job_idx ON braidway_signal (job_id, name, id);

-- A child that a wait is for. A unique job can be the child of several.
CREATE TABLE braidway_child (
    job_id bigint NOT NULL,
    step text NOT NULL,
    place bigint NOT NULL,
    child_id bigint NOT NULL,
    -- Set when the child's row is deleted in a final state: that state, and its output or last error.
    state text,
    outcome text,
    PRIMARY KEY (job_id, step, place)
);
CREATE INDEX braidway_child_child_idx ON braidway_child (child_id);

DROP TRIGGER IF EXISTS braidway_jobs_deleted;
CREATE TRIGGER braidway_jobs_deleted AFTER DELETE ON river_job BEGIN
    DELETE FROM braidway_record WHERE job_id = old.id;
    DELETE FROM braidway_signal WHERE job_id = old.id;
    DELETE FROM braidway_wait WHERE job_id = old.id;
    DELETE FROM braidway_child WHERE job_id = old.id;
    UPDATE braidway_child SET
        state = old.state,
        outcome = CASE WHEN old.state = 'completed'
                       THEN iif(json_valid(old.metadata, 9), old.metadata, NULL) -> '$.output'
                       ELSE iif(json_valid(old.errors, 9), old.errors, NULL) ->> '$[#-1].error' END
    WHERE child_id = old.id AND old.finalized_at IS NOT NULL;
END;
