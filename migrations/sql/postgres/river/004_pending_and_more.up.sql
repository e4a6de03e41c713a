-- Rolling this version back keeps the label, since PostgreSQL cannot remove one.
ALTER TYPE {schema}.river_job_state ADD VALUE IF NOT EXISTS 'pending' BEFORE 'retryable';

DROP TRIGGER river_notify ON {schema}.river_job;
DROP FUNCTION {schema}.river_job_notify();

UPDATE {schema}.river_job
SET args = coalesce(args, '{}'), metadata = coalesce(metadata, '{}')
WHERE args IS NULL OR metadata IS NULL;

ALTER TABLE {schema}.river_job
    ALTER args SET NOT NULL,
    ALTER metadata SET DEFAULT '{}',
    ALTER metadata SET NOT NULL,
    DROP CONSTRAINT finalized_or_finalized_at_null,
    ADD CONSTRAINT finalized_or_finalized_at_null CHECK (
        (finalized_at IS NULL AND state NOT IN ('cancelled', 'completed', 'discarded'))
        OR (finalized_at IS NOT NULL AND state IN ('cancelled', 'completed', 'discarded'))
    );

ALTER TABLE {schema}.river_leader
    ALTER name SET DEFAULT 'default',
    DROP CONSTRAINT name_length,
    ADD CONSTRAINT name_length CHECK (name = 'default');

CREATE TABLE {schema}.river_queue (
    name text PRIMARY KEY,
    created_at timestamptz NOT NULL DEFAULT now(),
    metadata jsonb NOT NULL DEFAULT '{}',
    paused_at timestamptz,
    updated_at timestamptz NOT NULL
);
