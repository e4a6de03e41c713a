-- Dropping `river_job` would cascade to the rows that refer to it, and lose what River Pro has
-- added to it. Outside a trigger, only a failed check can stop a script with a message.
CREATE TEMP TABLE braidway_obstacle (
    foreign_keys integer
        CONSTRAINT "a foreign key refers to river_job, which must be rebuilt; drop the key first"
        CHECK (foreign_keys = 0),
    river_pro integer
        CONSTRAINT "this database has River Pro's objects; migrate it with River Pro first"
        CHECK (river_pro = 0)
);
INSERT INTO braidway_obstacle VALUES ((
    SELECT count(*) FROM sqlite_schema AS child, pragma_foreign_key_list(child.name) AS reference
    WHERE child.type = 'table'
        AND lower(reference."table") = 'river_job'
        AND EXISTS (SELECT 1 FROM river_job)
), (
    SELECT count(*) FROM sqlite_schema
    WHERE name IN ('river_job_sequence', 'river_job_workflow_scheduling', 'river_workflow')
));
DROP TABLE braidway_obstacle;

-- The rows are copied aside, since renaming the table would redirect the views that use it.
CREATE TABLE river_job_old AS SELECT * FROM river_job;
DROP TABLE river_job;
CREATE TABLE river_job (
    id integer PRIMARY KEY,
    args blob NOT NULL DEFAULT (jsonb('{}')),
    attempt integer NOT NULL DEFAULT 0,
    attempted_at timestamp,
    attempted_by blob,
    created_at timestamp NOT NULL DEFAULT CURRENT_TIMESTAMP,
    errors blob,
    finalized_at timestamp,
    kind text NOT NULL CONSTRAINT kind_length CHECK (length(kind) BETWEEN 1 AND 127),
    max_attempts integer NOT NULL DEFAULT 25,
    metadata blob NOT NULL DEFAULT (jsonb('{}')),
    priority integer NOT NULL DEFAULT 1
        CONSTRAINT priority_in_range CHECK (priority BETWEEN 1 AND 4),
    queue text NOT NULL DEFAULT 'default'
        CONSTRAINT queue_length CHECK (length(queue) BETWEEN 1 AND 127),
    state text NOT NULL DEFAULT 'available' CONSTRAINT state_valid CHECK (state IN (
        'available', 'cancelled', 'completed', 'discarded',
        'pending', 'retryable', 'running', 'scheduled'
    )),
    scheduled_at timestamp NOT NULL DEFAULT CURRENT_TIMESTAMP,
    tags blob NOT NULL DEFAULT (jsonb('[]')),
    unique_key blob,
    unique_states integer,
    CONSTRAINT finalized_or_finalized_at_null
        CHECK ((finalized_at IS NOT NULL) = (state IN ('cancelled', 'completed', 'discarded')))
);
INSERT INTO river_job (
    id, attempt, attempted_at, created_at, finalized_at, kind, max_attempts, priority, queue,
    state, scheduled_at, unique_key, unique_states,
    args, attempted_by, errors, metadata, tags
)
SELECT
    id, attempt, attempted_at, created_at, finalized_at, kind, max_attempts, priority, queue,
    state, scheduled_at, unique_key, unique_states,
    args, attempted_by, errors, metadata, tags
FROM river_job_old;
DROP TABLE river_job_old;

CREATE INDEX river_job_kind ON river_job (kind);
CREATE INDEX river_job_prioritized_fetching_index
    ON river_job (state, queue, priority, scheduled_at, id);
CREATE INDEX river_job_state_and_finalized_at_index
    ON river_job (state, finalized_at) WHERE finalized_at IS NOT NULL;
-- Inserts name this index by restating its condition, which SQLite compares by shape.
CREATE UNIQUE INDEX river_job_unique_idx ON river_job (unique_key)
WHERE unique_key IS NOT NULL
    AND unique_states IS NOT NULL
    AND CASE state
        WHEN 'available' THEN unique_states & (1 << 0)
        WHEN 'cancelled' THEN unique_states & (1 << 1)
        WHEN 'completed' THEN unique_states & (1 << 2)
        WHEN 'discarded' THEN unique_states & (1 << 3)
        WHEN 'pending' THEN unique_states & (1 << 4)
        WHEN 'retryable' THEN unique_states & (1 << 5)
        WHEN 'running' THEN unique_states & (1 << 6)
        WHEN 'scheduled' THEN unique_states & (1 << 7)
        ELSE 0
    END >= 1;
