-- The job that undoes a step. It is kept until the step's job completes, or it has run itself.
CREATE TABLE braidway_compensation (
    id integer PRIMARY KEY,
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
CREATE UNIQUE INDEX braidway_compensation_step_idx ON braidway_compensation (job_id, step);
CREATE INDEX braidway_compensation_order_idx ON braidway_compensation (job_id, place, id);
CREATE INDEX braidway_compensation_started_idx ON braidway_compensation (started_id)
WHERE started_id IS NOT NULL;
CREATE INDEX braidway_compensation_owed_idx ON braidway_compensation (job_id) WHERE owed;

-- Of the key, kind, version and payload. A record without one is taken as it is.
ALTER TABLE braidway_record ADD COLUMN checksum bigint;

CREATE INDEX braidway_wait_parent_idx ON braidway_wait (job_id) WHERE unfinished IS NOT NULL;

-- A job may be deleted after it has failed, and before any engine has seen that.
CREATE TRIGGER braidway_failed_jobs_deleted AFTER DELETE ON river_job
WHEN old.state IN ('cancelled', 'discarded') BEGIN
    UPDATE braidway_compensation SET owed = TRUE WHERE job_id = old.id;
END;
