-- What a step, a version gate or a choice of branch came to. It belongs to a named scope or to a
-- job. `id` gives the order in which they were recorded.
CREATE TABLE {schema}.braidway_record (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    scope text COLLATE "C",
    job_id bigint,
    key text COLLATE "C" NOT NULL,
    kind text NOT NULL,
    version integer NOT NULL,
    payload bytea NOT NULL,
    -- Milliseconds since 1970.
    recorded_at bigint NOT NULL,
    CHECK ((scope IS NULL) <> (job_id IS NULL))
);
CREATE UNIQUE INDEX braidway_record_scope_idx ON {schema}.braidway_record (scope, key) WHERE scope IS NOT NULL;
CREATE UNIQUE INDEX braidway_record_job_idx ON {schema}.braidway_record (job_id, key);

-- A job's records go with it, whoever deletes it. A foreign key would cost a trigger for each row.
-- The plan is cached, perhaps while the table is empty, so it is kept to the index.
CREATE FUNCTION {schema}.braidway_jobs_deleted() RETURNS trigger LANGUAGE plpgsql
SET search_path = {schema} SET enable_seqscan = off AS $$
BEGIN
    DELETE FROM braidway_record WHERE job_id = ANY (ARRAY (SELECT id FROM deleted));
    RETURN NULL;
END
$$;
CREATE TRIGGER braidway_jobs_deleted AFTER DELETE ON {schema}.river_job
REFERENCING OLD TABLE AS deleted FOR EACH STATEMENT EXECUTE FUNCTION {schema}.braidway_jobs_deleted();

-- Ids may begin again after this, and a new job must not replay the steps of an old one.
CREATE FUNCTION {schema}.braidway_jobs_truncated() RETURNS trigger LANGUAGE plpgsql
SET search_path = {schema} AS $$
BEGIN
    DELETE FROM braidway_record WHERE job_id IS NOT NULL;
    RETURN NULL;
END
$$;
CREATE TRIGGER braidway_jobs_truncated AFTER TRUNCATE ON {schema}.river_job
FOR EACH STATEMENT EXECUTE FUNCTION {schema}.braidway_jobs_truncated();
