-- Keyed stages: their state, the items on their way to it, and their time. Aggregations keep their state here too.

-- Items that keyed stages have taken into their state.
ALTER TABLE {schema}.braidway_run ADD absorbed bigint NOT NULL DEFAULT 0;

-- Which of the pipeline's sources it belongs to, from 0. The names of a later source's splits begin with that number.
ALTER TABLE {schema}.braidway_split ADD source integer NOT NULL DEFAULT 0;
DROP INDEX {schema}.braidway_split_open_idx;
CREATE INDEX braidway_split_open_idx ON {schema}.braidway_split (run_id, in_sequence, source, rank) WHERE NOT ended;
-- Whether it is known to have no end.
ALTER TABLE {schema}.braidway_split ADD endless boolean NOT NULL DEFAULT false;
-- The worker that has read it to its end, and has found no more for a while. It is idle while that worker lives.
ALTER TABLE {schema}.braidway_split ADD idle_for bigint;
-- When it had last been read to its end, in milliseconds since 1970.
ALTER TABLE {schema}.braidway_split ADD caught_up_at bigint;

-- A part of a run that keeps state. Times are nanoseconds since the stage's epoch.
CREATE TABLE {schema}.braidway_stage (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    run_id bigint NOT NULL REFERENCES {schema}.braidway_run ON DELETE CASCADE,
    name text NOT NULL,
    -- What it is, in words. State fits no stage with another.
    signature text NOT NULL,
    watermark bigint,
    -- While its input has ended and its timers fire, the time of the latest event.
    closing bigint,
    -- Whether it has taken items since it last closed.
    is_open boolean NOT NULL DEFAULT false,
    UNIQUE (run_id, name)
);

-- The keys of a stage that one worker at a time has.
CREATE TABLE {schema}.braidway_key_group (
    stage bigint NOT NULL REFERENCES {schema}.braidway_stage ON DELETE CASCADE,
    number integer NOT NULL,
    worker bigint,
    -- Replaced by each claim and each commit. It is the fence.
    version bigint NOT NULL DEFAULT 0,
    -- The workers that have died with its items since it last committed.
    deaths bigint NOT NULL DEFAULT 0,
    PRIMARY KEY (stage, number)
);

-- Items that wait for their key group, in the order of the ids.
CREATE TABLE {schema}.braidway_shuffle (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    stage bigint NOT NULL REFERENCES {schema}.braidway_stage ON DELETE CASCADE,
    key_group integer NOT NULL,
    -- How many of its first items have been taken, and how many are left.
    taken bigint NOT NULL DEFAULT 0,
    items bigint NOT NULL,
    payload bytea NOT NULL
);
-- Payloads arrive compressed.
ALTER TABLE {schema}.braidway_shuffle ALTER payload SET STORAGE EXTERNAL;
CREATE INDEX braidway_shuffle_group_idx ON {schema}.braidway_shuffle (stage, key_group, id);

-- The cells of state. There are too many for a foreign key, so whoever removes a stage removes them.
CREATE TABLE {schema}.braidway_state (
    stage bigint NOT NULL,
    key_group integer NOT NULL,
    -- `s` and the key; or `t` for a timer or `k` for what is kept, then its time and the key.
    cell bytea NOT NULL,
    expires bigint,
    -- MessagePack, then a checksum.
    value bytea NOT NULL,
    PRIMARY KEY (stage, key_group, cell)
);
CREATE INDEX braidway_state_expires_idx ON {schema}.braidway_state (stage, key_group, expires) WHERE expires IS NOT NULL;

-- How far in event time the items have come that one split has given to one input of a stage.
CREATE TABLE {schema}.braidway_clock (
    stage bigint NOT NULL REFERENCES {schema}.braidway_stage ON DELETE CASCADE,
    input integer NOT NULL,
    -- The split's row. The splits in sequence of source `n` share `-1 - n`, and what timers emit has 0.
    split bigint NOT NULL,
    -- The latest time that has been believed, and the latest two that are not in the future.
    newest bigint,
    latest bigint,
    runner_up bigint,
    -- How many of the last events lay too far beyond `newest`, and between which times.
    suspects integer NOT NULL,
    suspects_from bigint NOT NULL,
    suspects_to bigint NOT NULL,
    -- When it last gave an item, in milliseconds since 1970.
    moved_at bigint NOT NULL,
    PRIMARY KEY (stage, input, split)
);

INSERT INTO {schema}.braidway_stage (run_id, name, signature)
SELECT DISTINCT run_id, name, 'an aggregation' FROM {schema}.braidway_aggregate;
INSERT INTO {schema}.braidway_key_group (stage, number) SELECT id, 0 FROM {schema}.braidway_stage;
INSERT INTO {schema}.braidway_state (stage, key_group, cell, value)
SELECT stage.id, 0, convert_to('s' || old.key, 'UTF8'), old.state
FROM {schema}.braidway_aggregate AS old JOIN {schema}.braidway_stage AS stage ON stage.run_id = old.run_id AND stage.name = old.name
WHERE old.state IS NOT NULL;
DROP TABLE {schema}.braidway_aggregate;
