-- The job that undoes a step. It is kept until the step's job completes, or it has run itself.
CREATE TABLE {schema}.braidway_compensation (
    -- The order in which the steps began.
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    job_id bigint NOT NULL,
    step text NOT NULL,
    -- What to insert, as JSON.
    plan text NOT NULL,
    -- Whether the step's job was cancelled or discarded. The row then outlives that job.
    owed boolean NOT NULL DEFAULT FALSE,
    -- The job that was inserted.
    started_id bigint
);
CREATE UNIQUE INDEX braidway_compensation_step_idx ON {schema}.braidway_compensation (job_id, step);
CREATE INDEX braidway_compensation_order_idx ON {schema}.braidway_compensation (job_id, id);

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
