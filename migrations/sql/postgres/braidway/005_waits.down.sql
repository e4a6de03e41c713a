CREATE OR REPLACE FUNCTION {schema}.braidway_jobs_deleted() RETURNS trigger LANGUAGE plpgsql
SET search_path = {schema} SET enable_seqscan = off AS $$
BEGIN
    DELETE FROM braidway_record WHERE job_id = ANY (ARRAY (SELECT id FROM deleted));
    RETURN NULL;
END
$$;

CREATE OR REPLACE FUNCTION {schema}.braidway_jobs_truncated() RETURNS trigger LANGUAGE plpgsql
SET search_path = {schema} AS $$
BEGIN
    DELETE FROM braidway_record WHERE job_id IS NOT NULL;
    RETURN NULL;
END
$$;

DROP TABLE {schema}.braidway_child;
DROP TABLE {schema}.braidway_signal;
DROP TABLE {schema}.braidway_wait;
