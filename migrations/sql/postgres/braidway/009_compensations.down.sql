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

DROP FUNCTION {schema}.braidway_failed_jobs_deleted() CASCADE;
ALTER TABLE {schema}.braidway_record DROP COLUMN checksum;
DROP INDEX {schema}.braidway_wait_parent_idx;
DROP TABLE {schema}.braidway_compensation;
