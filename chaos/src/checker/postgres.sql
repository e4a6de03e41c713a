CREATE VIEW chaos_job AS
SELECT id, kind, queue, state::text, (args ->> 'key')::bigint AS key, args ->> 'tenant' AS tenant,
       errors[cardinality(errors)] ->> 'error' AS error
FROM river_job;

CREATE FUNCTION chaos_record() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO chaos_history (event, job_id, attempt, said) VALUES (
        new.state, new.id,
        new.attempted_by[cardinality(new.attempted_by)] || '/' || new.attempt || '/'
            || floor(extract(epoch FROM new.attempted_at) * 1000),
        CASE WHEN new.errors IS DISTINCT FROM old.errors
             THEN new.errors[cardinality(new.errors)] ->> 'error'
             WHEN new.state = 'completed' THEN new.metadata ->> 'output' END);
    RETURN NULL;
END
$$;

CREATE TRIGGER chaos_inserted AFTER INSERT ON river_job
FOR EACH ROW EXECUTE FUNCTION chaos_record();

CREATE TRIGGER chaos_updated AFTER UPDATE ON river_job
FOR EACH ROW WHEN (new.state <> old.state OR new.attempt <> old.attempt 
    OR old.state = 'completed' AND (new.metadata, new.errors) IS DISTINCT FROM (old.metadata, old.errors))
EXECUTE FUNCTION chaos_record();
