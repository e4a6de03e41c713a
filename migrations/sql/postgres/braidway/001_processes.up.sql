-- One row for each start of an engine that has not yet stopped, or been found dead and recovered.
-- A running job belongs to the row whose `engine_id` is the last entry of its `attempted_by`.
CREATE TABLE {schema}.braidway_process (
    engine_id text PRIMARY KEY,
    -- Random for each start. It also names the lock file that the process holds.
    token bigint NOT NULL,
    started_at timestamptz NOT NULL DEFAULT now(),
    -- The end of the lease.
    expires_at timestamptz NOT NULL,
    -- The `elected_at` of a term in which it was asked to resign.
    dismissed_term timestamptz,
    -- It serves each of these kinds on each of these queues.
    queues text[] NOT NULL DEFAULT '{}',
    kinds text[] NOT NULL DEFAULT '{}'
);

-- Always empty. A superseded attempt adds a row that refers to nothing, so that the transaction
-- in which it tried to finish cannot commit.
CREATE TABLE {schema}.braidway_veto (
    id integer PRIMARY KEY,
    attempt integer NOT NULL CONSTRAINT braidway_attempt_was_superseded
        REFERENCES {schema}.braidway_veto DEFERRABLE INITIALLY DEFERRED
);
