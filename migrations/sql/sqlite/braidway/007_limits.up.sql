-- A scope is what a limit is set on: `queue:NAME` or `calls:NAME`. A lane is one key of a scope,
-- written `SCOPE=KEY`, or the scope as a whole. Times are nanoseconds since 1970.

-- Whoever decides what may start in a scope has this row locked.
CREATE TABLE braidway_limit (
    scope text PRIMARY KEY,
    -- The database's time at the latest decision. It only rises.
    clock bigint NOT NULL,
    -- How far `clock` is ahead of the database's, which has been set back by that much.
    shift bigint NOT NULL DEFAULT 0
) WITHOUT ROWID;

-- When a lane has its whole rate to spend again. A time in the past means the same as no row.
CREATE TABLE braidway_rate (
    lane text PRIMARY KEY,
    rested_at bigint NOT NULL
) WITHOUT ROWID;
CREATE INDEX braidway_rate_rested_idx ON braidway_rate (rested_at);

-- A lane that has held jobs. The lowest `turn` is served first, and none before that time.
CREATE TABLE braidway_lane (
    lane text PRIMARY KEY,
    scope text NOT NULL,
    turn bigint NOT NULL
) WITHOUT ROWID;
CREATE INDEX braidway_lane_turn_idx ON braidway_lane (scope, turn);

-- A job that waits in its lane. The row counts only while the job is pending and has this
-- `scheduled_at`, so anybody may cancel, retry or delete the job without knowing of it.
CREATE TABLE braidway_held (
    job_id integer PRIMARY KEY,
    lane text NOT NULL,
    kind text NOT NULL,
    priority smallint NOT NULL,
    scheduled_at timestamp NOT NULL
);
CREATE INDEX braidway_held_lane_idx ON braidway_held (lane, priority, scheduled_at, job_id);

-- How many calls a process may have under way in a lane, and how many it would like. The row
-- counts only while `braidway_process` has that token.
CREATE TABLE braidway_permit (
    lane text NOT NULL,
    token bigint NOT NULL,
    taken bigint NOT NULL,
    wanted bigint NOT NULL,
    PRIMARY KEY (lane, token)
) WITHOUT ROWID;
