CREATE TABLE chaos_order (key bigint PRIMARY KEY, kind text NOT NULL, amount bigint NOT NULL);

-- No unique key, so that a duplicate is there to be found. `call` is the call that made the row.
CREATE TABLE chaos_item (key bigint, value bigint, call bigint);
CREATE TABLE chaos_posting (key bigint, value bigint CHECK (value < 1000000), call bigint);

-- Each update of `topic`, `folder` and `waived` as it was applied, and the upsert of the same.
-- `reader` is the process that read it from its split.
CREATE TABLE chaos_applied (id {serial} PRIMARY KEY, pipeline text, key bigint, value bigint, reader bigint);
CREATE TABLE chaos_latest (pipeline text, key bigint, value bigint, reader bigint, PRIMARY KEY (pipeline, key));

-- The output of `windows` and of `join`, and the process that made each row.
CREATE TABLE chaos_window (start bigint, key bigint, events bigint, hash bigint, process bigint);
CREATE TABLE chaos_pair (left_id bigint, right_id bigint, process bigint);

-- Each committed change of a job's state, and each effect. `event` is the new state, or `effect`.
-- `attempt` is the signature of the job's latest claim, and `said` is what a worker wrote.
CREATE TABLE chaos_history (
    id {serial} PRIMARY KEY,
    event text NOT NULL,
    job_id bigint NOT NULL,
    attempt text,
    said text
);
