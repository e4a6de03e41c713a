-- The label `pending` stays, since PostgreSQL cannot remove one.
DROP TABLE {schema}.river_queue;

ALTER TABLE {schema}.river_leader
    ALTER name DROP DEFAULT,
    DROP CONSTRAINT name_length,
    ADD CONSTRAINT name_length CHECK (char_length(name) > 0 AND char_length(name) < 128);

ALTER TABLE {schema}.river_job
    ALTER args DROP NOT NULL,
    ALTER metadata DROP DEFAULT,
    ALTER metadata DROP NOT NULL,
    DROP CONSTRAINT finalized_or_finalized_at_null,
    ADD CONSTRAINT finalized_or_finalized_at_null
        CHECK (finalized_at IS NULL OR state IN ('cancelled', 'completed', 'discarded'));

CREATE FUNCTION {schema}.river_job_notify() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF NEW.state = 'available' THEN
        PERFORM pg_notify('river_insert', json_build_object('queue', NEW.queue)::text);
    END IF;
    RETURN NULL;
END
$$;
CREATE TRIGGER river_notify AFTER INSERT ON {schema}.river_job
    FOR EACH ROW EXECUTE FUNCTION {schema}.river_job_notify();
