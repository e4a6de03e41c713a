-- The job that undoes a step. It is kept until the step's job completes, or it has run itself.
CREATE TABLE {schema}.braidway_compensation (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    job_id bigint NOT NULL,
    step text NOT NULL,
    -- With `id`, the order in which the steps began: twice the number of records that the job had
    -- then, plus one unless the compensation was added after the step had run.
    place bigint NOT NULL DEFAULT 0,
    -- What to insert, as JSON.
    plan text NOT NULL,
    -- Whether the step's job was cancelled or discarded. The row then outlives that job.
    owed boolean NOT NULL DEFAULT FALSE,
    -- The job that was inserted.
    started_id bigint
);
CREATE UNIQUE INDEX braidway_compensation_step_idx ON {schema}.braidway_compensation (job_id, step);
CREATE INDEX braidway_compensation_order_idx ON {schema}.braidway_compensation (job_id, place, id);
CREATE INDEX braidway_compensation_started_idx ON {schema}.braidway_compensation (started_id)
WHERE started_id IS NOT NULL;
CREATE INDEX braidway_compensation_owed_idx ON {schema}.braidway_compensation (job_id) WHERE owed;

-- Of the key, kind, version and payload. A record without one is taken as it is.
ALTER TABLE {schema}.braidway_record ADD COLUMN checksum bigint;

CREATE INDEX braidway_wait_parent_idx ON {schema}.braidway_wait (job_id) WHERE unfinished IS NOT NULL;

-- A job may be deleted after it has failed, and before any engine has seen that.
-- The plan is cached, perhaps while the table is empty, so it is kept to the index.
CREATE FUNCTION {schema}.braidway_failed_jobs_deleted() RETURNS trigger LANGUAGE plpgsql
SET search_path = {schema} SET enable_seqscan = off SET jit = off AS $$
DECLARE
    ids bigint[] := ARRAY (SELECT id FROM deleted WHERE state IN ('cancelled', 'discarded'));
BEGIN
    IF cardinality(ids) > 0 THEN
        UPDATE braidway_compensation SET owed = TRUE WHERE job_id = ANY (ids) AND NOT owed;
    END IF;
    RETURN NULL;
END
$$;
CREATE TRIGGER braidway_failed_jobs_deleted AFTER DELETE ON {schema}.river_job
REFERENCING OLD TABLE AS deleted
FOR EACH STATEMENT EXECUTE FUNCTION {schema}.braidway_failed_jobs_deleted();

CREATE OR REPLACE FUNCTION {schema}.braidway_jobs_truncated() RETURNS trigger LANGUAGE plpgsql
SET search_path = {schema} AS $$
BEGIN
    DELETE FROM braidway_record WHERE job_id IS NOT NULL;
    DELETE FROM braidway_child;
    DELETE FROM braidway_signal;
    DELETE FROM braidway_wait;
    DELETE FROM braidway_compensation;
    RETURN NULL;
END
$$;
