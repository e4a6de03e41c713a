CREATE VIEW chaos_job AS
SELECT id, kind, queue, state, args ->> 'key' AS key, args ->> 'tenant' AS tenant,
       errors ->> '$[#-1].error' AS error
FROM river_job;

CREATE TRIGGER chaos_inserted AFTER INSERT ON river_job
BEGIN
    INSERT INTO chaos_history (event, job_id) VALUES (new.state, new.id);
END;

CREATE TRIGGER chaos_updated AFTER UPDATE ON river_job
WHEN new.state <> old.state OR new.attempt <> old.attempt
    OR old.state = 'completed' AND (json(new.metadata), json(new.errors)) IS NOT (json(old.metadata), json(old.errors))
BEGIN
    INSERT INTO chaos_history (event, job_id, attempt, said) VALUES (
        new.state, new.id,
        (new.attempted_by ->> '$[#-1]') || '/' || new.attempt || '/'
            || CAST(round(unixepoch(new.attempted_at, 'subsec') * 1000) AS integer),
        CASE WHEN new.errors IS NOT old.errors THEN new.errors ->> '$[#-1].error'
             WHEN new.state = 'completed' THEN new.metadata ->> 'output' END);
END;
