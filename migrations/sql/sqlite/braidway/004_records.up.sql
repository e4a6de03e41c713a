-- What a step, a version gate or a choice of branch came to. It belongs to a named scope or to a
-- job. `id` gives the order in which they were recorded.
CREATE TABLE braidway_record (
    id integer PRIMARY KEY,
    scope text,
    job_id bigint,
    key text NOT NULL,
    kind text NOT NULL,
    version integer NOT NULL,
    payload blob NOT NULL,
    -- Milliseconds since 1970.
    recorded_at bigint NOT NULL,
    CHECK ((scope IS NULL) <> (job_id IS NULL))
);
CREATE UNIQUE INDEX braidway_record_scope_idx ON braidway_record (scope, key) WHERE scope IS NOT NULL;
CREATE UNIQUE INDEX braidway_record_job_idx ON braidway_record (job_id, key);

-- A job's records go with it, whoever deletes it. Other clients may have foreign keys off.
CREATE TRIGGER braidway_jobs_deleted AFTER DELETE ON river_job BEGIN
    DELETE FROM braidway_record WHERE job_id = old.id;
END;
