-- Inputs are made of splits, and a run's work is claimed from its own rows and no longer as jobs.
-- Every statement with which format 1 committed to a run or removed its work names a column that is gone after this.

DELETE FROM river_job WHERE kind = 'braidway.pipeline';

-- Counts the saved listings of a pipeline's inputs. One that began before another was saved is void.
CREATE TABLE braidway_pipeline (
    name text PRIMARY KEY,
    listings bigint NOT NULL
);

-- A call that works on a run. It lives for as long as the process with that token is registered, and
-- whatever a worker that does not live has claimed is free.
CREATE TABLE braidway_worker (
    id bigint PRIMARY KEY,
    run_id bigint NOT NULL REFERENCES braidway_run ON DELETE CASCADE,
    process bigint NOT NULL,
    -- Whether it has the input.
    reads boolean NOT NULL
);
CREATE INDEX braidway_worker_run_idx ON braidway_worker (run_id);

-- A part of an input that one reader at a time works. Together they are the pipeline's ledger.
CREATE TABLE braidway_split (
    id integer PRIMARY KEY AUTOINCREMENT,
    run_id bigint NOT NULL REFERENCES braidway_run ON DELETE CASCADE,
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
CREATE INDEX braidway_split_open_idx ON braidway_split (run_id, in_sequence, rank) WHERE NOT ended;
CREATE INDEX braidway_split_error_idx ON braidway_split (run_id) WHERE NOT ended AND error IS NOT NULL;
CREATE INDEX braidway_split_location_idx ON braidway_split (location);
CREATE INDEX braidway_split_fingerprint_idx ON braidway_split (fingerprint);

-- Format 1 had one position for a run, and a hash of the text of each file that it took or skipped.
INSERT INTO braidway_split (run_id, name, location, fingerprint, position, ended, read)
SELECT id, '', input_name, 'input:' || fingerprint, position, source_ended, read
FROM braidway_run WHERE position IS NOT NULL ORDER BY id;
INSERT INTO braidway_split (run_id, name, location, fingerprint, ended)
SELECT run_id, 'taken:' || hash, 'format 1', 'taken:' || hash, true FROM braidway_taken_file;
INSERT INTO braidway_split (run_id, name, location, fingerprint, ended)
SELECT DISTINCT run_id, 'skipped:' || hash, 'format 1', 'skipped:' || hash, true
FROM braidway_skipped_file;
DROP TABLE braidway_taken_file;
DROP TABLE braidway_skipped_file;

-- A call finds its run by `key`: `input:` and its source's name, or `key:` and the user's. A run
-- that another has taken that from has `run:` and its id.
ALTER TABLE braidway_run RENAME fingerprint TO key;
UPDATE braidway_run SET key = 'run:' || id;
UPDATE braidway_run SET key = 'input:' || input_name
WHERE id IN (SELECT max(id) FROM braidway_run GROUP BY pipeline, input_name);
-- What is left of an input is added again as its splits are listed.
UPDATE braidway_run SET input_size = progress WHERE input_size IS NOT NULL;
-- Whether all its splits are known.
ALTER TABLE braidway_run RENAME source_ended TO listed;
ALTER TABLE braidway_run DROP input_stamp;
ALTER TABLE braidway_run DROP position;
ALTER TABLE braidway_run DROP source_job_id;
ALTER TABLE braidway_run ADD max_rejects bigint;
-- Rises with every change that a worker may be waiting for.
ALTER TABLE braidway_run ADD revision bigint NOT NULL DEFAULT 0;
-- The highest rank that a split has been given.
ALTER TABLE braidway_run ADD ranks bigint NOT NULL DEFAULT 0;

DROP INDEX braidway_chunk_segment_idx;
DROP INDEX braidway_chunk_job_idx;
ALTER TABLE braidway_chunk DROP job_id;
ALTER TABLE braidway_chunk ADD worker bigint;
ALTER TABLE braidway_chunk ADD deaths bigint NOT NULL DEFAULT 0;
CREATE INDEX braidway_chunk_segment_idx ON braidway_chunk (run_id, segment, id);

ALTER TABLE braidway_reject ADD split_id bigint NOT NULL DEFAULT 0;
-- Its reason without the values. Those of format 1 have none.
ALTER TABLE braidway_reject ADD cause text;
-- The run's revision when it was marked for a retry, and whether that may overwrite rows.
ALTER TABLE braidway_reject ADD retry bigint;
ALTER TABLE braidway_reject ADD overwrite boolean NOT NULL DEFAULT false;
CREATE INDEX braidway_reject_retry_idx
    ON braidway_reject (run_id, split_id, coalesce(file, ''), line, id) WHERE retry IS NOT NULL;

-- Output that a sink has staged and a commit has made final, until the sink has published it.
CREATE TABLE braidway_staged (
    id integer PRIMARY KEY AUTOINCREMENT,
    run_id bigint NOT NULL REFERENCES braidway_run ON DELETE CASCADE,
    sink text NOT NULL,
    token blob NOT NULL
);
CREATE INDEX braidway_staged_run_idx ON braidway_staged (run_id, id);

-- Whether the run has finished since the file last grew. Such a file may be moved away.
ALTER TABLE braidway_file ADD complete boolean NOT NULL DEFAULT false;
UPDATE braidway_file SET complete = true
WHERE run_id IN (SELECT id FROM braidway_run WHERE state = 'finished');

-- A table whose rows a run replaces.
CREATE TABLE braidway_replacement (
    run_id bigint NOT NULL REFERENCES braidway_run ON DELETE CASCADE,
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
        REFERENCES braidway_run DEFERRABLE INITIALLY DEFERRED,
    PRIMARY KEY (run_id, target)
);
CREATE INDEX braidway_replacement_done_idx ON braidway_replacement (target) WHERE state = 'done';

-- Each stage of a process has permits of its own.
ALTER TABLE braidway_permit RENAME TO braidway_permit_old;
CREATE TABLE braidway_permit (
    lane text NOT NULL,
    token bigint NOT NULL,
    taken bigint NOT NULL,
    wanted bigint NOT NULL,
    holder bigint NOT NULL DEFAULT 0,
    PRIMARY KEY (lane, token, holder)
) WITHOUT ROWID;
INSERT INTO braidway_permit (lane, token, taken, wanted)
SELECT lane, token, taken, wanted FROM braidway_permit_old;
DROP TABLE braidway_permit_old;
