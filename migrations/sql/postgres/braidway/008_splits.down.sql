-- Format 1 has one position for a run, and cannot express splits. So the runs go, and their tables
-- are made again, empty, as migration 2 has them. The inboxes keep the items that no run has taken.

-- A crash may have come between the commit that took these and their removal.
DELETE FROM {schema}.braidway_inbox_item AS item WHERE number <= (
    SELECT max(CAST(substring(split.position FROM '^([0-9]{1,18}) ') AS bigint))
    FROM {schema}.braidway_split AS split JOIN {schema}.braidway_run AS run ON run.id = split.run_id
    WHERE split.location = 'inbox' AND run.pipeline = item.pipeline
);

DROP TABLE {schema}.braidway_replacement;
DROP TABLE {schema}.braidway_staged;
DROP TABLE {schema}.braidway_split;
DROP TABLE {schema}.braidway_worker;
DROP TABLE {schema}.braidway_pipeline;
DROP TABLE {schema}.braidway_aggregate;
DROP TABLE {schema}.braidway_file;
DROP TABLE {schema}.braidway_reject;
DROP TABLE {schema}.braidway_chunk;
DROP TABLE {schema}.braidway_run;

-- One pipeline over one input. Every commit of the run updates this row last, so its lock orders
-- them, and its counts always balance.
CREATE TABLE {schema}.braidway_run (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    pipeline text NOT NULL,
    fingerprint text NOT NULL,
    input_name text NOT NULL,
    -- Cheap proof that the input is the one that was fingerprinted.
    input_stamp text NOT NULL,
    input_size bigint,
    -- The names of the pipeline's durable edges, as a JSON array.
    edges text NOT NULL,
    -- The name and kind of each of its parts, and which part feeds it, likewise.
    shape text NOT NULL,
    -- The share of its items that it may reject before it stops.
    reject_limit double precision NOT NULL,
    state text NOT NULL DEFAULT 'running',
    error text,
    -- The source's own JSON, and how much of `input_size` it stands for.
    position text,
    progress bigint NOT NULL DEFAULT 0,
    -- The job that reads the source.
    source_job_id bigint,
    source_ended boolean NOT NULL DEFAULT false,
    read bigint NOT NULL DEFAULT 0,
    written bigint NOT NULL DEFAULT 0,
    rejected bigint NOT NULL DEFAULT 0,
    filtered bigint NOT NULL DEFAULT 0,
    added bigint NOT NULL DEFAULT 0,
    held bigint NOT NULL DEFAULT 0,
    -- The items that each part has passed on and rejected, as JSON objects by its name.
    passed_by_part text NOT NULL DEFAULT '{}',
    rejected_by_part text NOT NULL DEFAULT '{}',
    created_at timestamptz NOT NULL DEFAULT now(),
    -- When a process last declared its shape.
    opened_at timestamptz NOT NULL DEFAULT now(),
    -- When it last began to run, and how many items were settled by then. They give its rate.
    resumed_at timestamptz NOT NULL DEFAULT now(),
    resumed_from bigint NOT NULL DEFAULT 0,
    finished_at timestamptz,
    UNIQUE (pipeline, fingerprint)
);

-- The text of an input file, and the one run of a pipeline that loads it.
CREATE TABLE {schema}.braidway_taken_file (
    hash text NOT NULL,
    pipeline text NOT NULL,
    run_id bigint NOT NULL REFERENCES {schema}.braidway_run ON DELETE CASCADE,
    -- Whether the run had read all of it when its input changed. If so, it stays taken.
    kept boolean NOT NULL DEFAULT false,
    PRIMARY KEY (hash, pipeline)
);
CREATE INDEX braidway_taken_file_run_idx ON {schema}.braidway_taken_file (run_id);

-- A file of a run's input that another run had loaded. That run may since have been deleted.
CREATE TABLE {schema}.braidway_skipped_file (
    run_id bigint NOT NULL REFERENCES {schema}.braidway_run ON DELETE CASCADE,
    -- How many of the input's files come before it.
    ordinal bigint NOT NULL,
    name text NOT NULL,
    hash text NOT NULL,
    loaded_by bigint NOT NULL,
    PRIMARY KEY (run_id, ordinal)
);

-- Items waiting on a durable edge. This row is the truth; its job can be made again from it.
CREATE TABLE {schema}.braidway_chunk (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    run_id bigint NOT NULL REFERENCES {schema}.braidway_run ON DELETE CASCADE,
    -- The segment that consumes the chunk. Segment 0 reads the source.
    segment integer NOT NULL,
    job_id bigint NOT NULL,
    items bigint NOT NULL,
    payload bytea NOT NULL
);
-- Payloads arrive compressed.
ALTER TABLE {schema}.braidway_chunk ALTER payload SET STORAGE EXTERNAL;
CREATE UNIQUE INDEX braidway_chunk_job_idx ON {schema}.braidway_chunk (job_id);
CREATE INDEX braidway_chunk_segment_idx ON {schema}.braidway_chunk (run_id, segment);

CREATE TABLE {schema}.braidway_reject (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    run_id bigint NOT NULL REFERENCES {schema}.braidway_run ON DELETE CASCADE,
    stage text NOT NULL,
    file text,
    line bigint NOT NULL,
    content text NOT NULL,
    reason text NOT NULL,
    -- The durable edge that begins the segment which rejected it. It is empty for the source's.
    edge text NOT NULL,
    -- What that segment needs to make the item again.
    replay bytea NOT NULL
);
CREATE INDEX braidway_reject_line_idx ON {schema}.braidway_reject (run_id, coalesce(file, ''), line, id);
-- The primary key cannot give the order of `id + 0`, so no plan walks it through other runs' rejects.
CREATE INDEX braidway_reject_stage_idx ON {schema}.braidway_reject (run_id, stage, (id + 0));

-- The file of a sink. Whatever it holds beyond `length` was not committed.
CREATE TABLE {schema}.braidway_file (
    run_id bigint NOT NULL REFERENCES {schema}.braidway_run ON DELETE CASCADE,
    sink text NOT NULL,
    path text NOT NULL UNIQUE,
    length bigint NOT NULL DEFAULT 0,
    -- A hash of the last committed bytes or, while there are none, the file's identity.
    proof text NOT NULL,
    PRIMARY KEY (run_id, sink)
);

-- The state of each key of a keyed aggregation. The key is JSON, and the state sealed MessagePack.
CREATE TABLE {schema}.braidway_aggregate (
    run_id bigint NOT NULL REFERENCES {schema}.braidway_run ON DELETE CASCADE,
    name text NOT NULL,
    key text COLLATE "C" NOT NULL,
    -- Null while the transaction that met the key first has only locked it.
    state bytea,
    PRIMARY KEY (run_id, name, key)
);

DELETE FROM {schema}.braidway_permit;
ALTER TABLE {schema}.braidway_permit DROP holder, ADD PRIMARY KEY (lane, token);
