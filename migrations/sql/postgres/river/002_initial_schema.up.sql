CREATE TYPE {schema}.river_job_state AS ENUM
    ('available', 'cancelled', 'completed', 'discarded', 'retryable', 'running', 'scheduled');

CREATE TABLE {schema}.river_job (
    id bigserial PRIMARY KEY,
    state {schema}.river_job_state NOT NULL DEFAULT 'available',
    attempt smallint NOT NULL DEFAULT 0,
    max_attempts smallint NOT NULL CONSTRAINT max_attempts_is_positive CHECK (max_attempts > 0),
    attempted_at timestamptz,
    created_at timestamptz NOT NULL DEFAULT now(),
    finalized_at timestamptz,
    scheduled_at timestamptz NOT NULL DEFAULT now(),
    priority smallint NOT NULL DEFAULT 1
        CONSTRAINT priority_in_range CHECK (priority BETWEEN 1 AND 4),
    args jsonb,
    attempted_by text[],
    errors jsonb[],
    kind text NOT NULL
        CONSTRAINT kind_length CHECK (char_length(kind) > 0 AND char_length(kind) < 128),
    metadata jsonb NOT NULL DEFAULT '{}',
    queue text NOT NULL DEFAULT 'default'
        CONSTRAINT queue_length CHECK (char_length(queue) > 0 AND char_length(queue) < 128),
    tags varchar(255)[],
    CONSTRAINT finalized_or_finalized_at_null
        CHECK (finalized_at IS NULL OR state IN ('cancelled', 'completed', 'discarded'))
);
CREATE INDEX river_job_kind ON {schema}.river_job (kind);
CREATE INDEX river_job_prioritized_fetching_index
    ON {schema}.river_job (state, queue, priority, scheduled_at, id);
CREATE INDEX river_job_state_and_finalized_at_index
    ON {schema}.river_job (state, finalized_at) WHERE finalized_at IS NOT NULL;
CREATE INDEX river_job_args_index ON {schema}.river_job USING gin (args);
CREATE INDEX river_job_metadata_index ON {schema}.river_job USING gin (metadata);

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

CREATE UNLOGGED TABLE {schema}.river_leader (
    elected_at timestamptz NOT NULL,
    expires_at timestamptz NOT NULL,
    leader_id text NOT NULL CONSTRAINT leader_id_length
        CHECK (char_length(leader_id) > 0 AND char_length(leader_id) < 128),
    name text PRIMARY KEY
        CONSTRAINT name_length CHECK (char_length(name) > 0 AND char_length(name) < 128)
);
