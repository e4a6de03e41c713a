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

DROP TABLE {schema}.braidway_compensation;
