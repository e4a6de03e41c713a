-- Inputs are made of splits, and a run's work is claimed from its own rows and no longer as jobs.
-- Every statement with which format 1 committed to a run or removed its work names a column that is gone after this.

DELETE FROM {schema}.river_job WHERE kind = 'braidway.pipeline';

-- Counts the saved listings of a pipeline's inputs. One that began before another was saved is void.
CREATE TABLE {schema}.braidway_pipeline (
    name text PRIMARY KEY,
    listings bigint NOT NULL
);

-- A call that works on a run. It lives for as long as the process with that token is registered, and
-- whatever a worker that does not live has claimed is free.
CREATE TABLE {schema}.braidway_worker (
    id bigint PRIMARY KEY,
    run_id bigint NOT NULL REFERENCES {schema}.braidway_run ON DELETE CASCADE,
    process bigint NOT NULL,
    -- Whether it has the input.
    reads boolean NOT NULL
);
CREATE INDEX braidway_worker_run_idx ON {schema}.braidway_worker (run_id);

-- A part of an input that one reader at a time works. Together they are the pipeline's ledger.
CREATE TABLE {schema}.braidway_split (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    run_id bigint NOT NULL REFERENCES {schema}.braidway_run ON DELETE CASCADE,
    -- The source's id for it.
    name text NOT NULL,
    -- The id that its items' idempotency keys are made from, if that is another.
    part_of text,
    -- What its rejects call its file.
    file text,
    -- Where it is and what it holds, as the source looks it up among the pipeline's.
    location text,
    fingerprint text,
    -- The source's own JSON, then a checksum.
    position text,
    -- Replaced whenever the position is. It is the fence.
    version bigint NOT NULL DEFAULT 0,
    remaining bigint,
    ended boolean NOT NULL DEFAULT false,
    -- Splits in sequence commit in the order of their ranks. The others take turns in that order.
    in_sequence boolean NOT NULL DEFAULT false,
    rank bigint NOT NULL DEFAULT 0,
    read bigint NOT NULL DEFAULT 0,
    -- Whether it is a whole file of which no item has been written or filtered yet.
    unproven boolean NOT NULL DEFAULT false,
    -- Whether a call has failed because it stayed so.
    all_rejected boolean NOT NULL DEFAULT false,
    worker bigint,
    -- The workers that have died with it since it last moved.
    deaths bigint NOT NULL DEFAULT 0,
    -- The ids of the workers that leave it to others, each between commas, and the latest reason.
    declined text NOT NULL DEFAULT ',',
    error text,
    UNIQUE (run_id, name)
);
CREATE INDEX braidway_split_open_idx ON {schema}.braidway_split (run_id, in_sequence, rank) WHERE NOT ended;
CREATE INDEX braidway_split_error_idx ON {schema}.braidway_split (run_id) WHERE NOT ended AND error IS NOT NULL;
CREATE INDEX braidway_split_location_idx ON {schema}.braidway_split (location);
CREATE INDEX braidway_split_fingerprint_idx ON {schema}.braidway_split (fingerprint);

-- Format 1 had one position for a run, and a hash of the text of each file that it took or skipped.
INSERT INTO {schema}.braidway_split (run_id, name, location, fingerprint, position, ended, read)
SELECT id, '', input_name, 'input:' || fingerprint, position, source_ended, read
FROM {schema}.braidway_run WHERE position IS NOT NULL ORDER BY id;
INSERT INTO {schema}.braidway_split (run_id, name, location, fingerprint, ended)
SELECT run_id, 'taken:' || hash, 'format 1', 'taken:' || hash, true FROM {schema}.braidway_taken_file;
INSERT INTO {schema}.braidway_split (run_id, name, location, fingerprint, ended)
SELECT DISTINCT run_id, 'skipped:' || hash, 'format 1', 'skipped:' || hash, true
FROM {schema}.braidway_skipped_file;
DROP TABLE {schema}.braidway_taken_file, {schema}.braidway_skipped_file;

-- A call finds its run by `key`: `input:` and its source's name, or `key:` and the user's. A run
-- that another has taken that from has `run:` and its id.
ALTER TABLE {schema}.braidway_run RENAME fingerprint TO key;
UPDATE {schema}.braidway_run SET key = 'run:' || id;
UPDATE {schema}.braidway_run SET key = 'input:' || input_name
WHERE id IN (SELECT max(id) FROM {schema}.braidway_run GROUP BY pipeline, input_name);
-- What is left of an input is added again as its splits are listed.
UPDATE {schema}.braidway_run SET input_size = progress WHERE input_size IS NOT NULL;
-- Whether all its splits are known.
ALTER TABLE {schema}.braidway_run RENAME source_ended TO listed;
ALTER TABLE {schema}.braidway_run
    DROP input_stamp,
    DROP position,
    DROP source_job_id,
    ADD max_rejects bigint,
    -- Rises with every change that a worker may be waiting for.
    ADD revision bigint NOT NULL DEFAULT 0,
    -- The highest rank that a split has been given.
    ADD ranks bigint NOT NULL DEFAULT 0;

DROP INDEX {schema}.braidway_chunk_segment_idx;
ALTER TABLE {schema}.braidway_chunk DROP job_id, ADD worker bigint, ADD deaths bigint NOT NULL DEFAULT 0;
CREATE INDEX braidway_chunk_segment_idx ON {schema}.braidway_chunk (run_id, segment, id);

ALTER TABLE {schema}.braidway_reject
    ADD split_id bigint NOT NULL DEFAULT 0,
    -- Its reason without the values. Those of format 1 have none.
    ADD cause text,
    -- The run's revision when it was marked for a retry, and whether that may overwrite rows.
    ADD retry bigint,
    ADD overwrite boolean NOT NULL DEFAULT false;
CREATE INDEX braidway_reject_retry_idx
    ON {schema}.braidway_reject (run_id, split_id, coalesce(file, ''), line, id) WHERE retry IS NOT NULL;

-- Output that a sink has staged and a commit has made final, until the sink has published it.
CREATE TABLE {schema}.braidway_staged (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    run_id bigint NOT NULL REFERENCES {schema}.braidway_run ON DELETE CASCADE,
    sink text NOT NULL,
    token bytea NOT NULL
);
CREATE INDEX braidway_staged_run_idx ON {schema}.braidway_staged (run_id, id);

-- Whether the run has finished since the file last grew. Such a file may be moved away.
ALTER TABLE {schema}.braidway_file ADD complete boolean NOT NULL DEFAULT false;
UPDATE {schema}.braidway_file SET complete = true
WHERE run_id IN (SELECT id FROM {schema}.braidway_run WHERE state = 'finished');

-- A table whose rows a run replaces.
CREATE TABLE {schema}.braidway_replacement (
    run_id bigint NOT NULL REFERENCES {schema}.braidway_run ON DELETE CASCADE,
    -- As SQL.
    target text NOT NULL,
    -- `staging`, then `done` and at last `superseded`; or `dropped`.
    state text NOT NULL DEFAULT 'staging',
    -- The name of the table in which the rows wait, once there are any.
    staging text,
    -- The fields of the rows, and those among them that are the key, as JSON arrays.
    fields text NOT NULL DEFAULT '[]',
    key text NOT NULL DEFAULT '[]',
    -- No run's id while it waits for a related table, so that the run cannot finish without it.
    waiting bigint CONSTRAINT a_table_that_this_run_began_to_replace_has_lost_its_sink
        REFERENCES {schema}.braidway_run DEFERRABLE INITIALLY DEFERRED,
    PRIMARY KEY (run_id, target)
);
CREATE INDEX braidway_replacement_done_idx ON {schema}.braidway_replacement (target) WHERE state = 'done';

-- Each stage of a process has permits of its own.
ALTER TABLE {schema}.braidway_permit ADD holder bigint NOT NULL DEFAULT 0,
    DROP CONSTRAINT braidway_permit_pkey, ADD PRIMARY KEY (lane, token, holder);
