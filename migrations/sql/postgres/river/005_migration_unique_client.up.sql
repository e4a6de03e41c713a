ALTER TABLE {schema}.river_migration RENAME TO river_migration_old;
CREATE TABLE {schema}.river_migration (
    line text NOT NULL
        CONSTRAINT line_length CHECK (char_length(line) > 0 AND char_length(line) < 128),
    version bigint NOT NULL CONSTRAINT version_gte_1 CHECK (version >= 1),
    created_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (line, version)
);
INSERT INTO {schema}.river_migration (line, version, created_at)
SELECT 'main', version, created_at FROM {schema}.river_migration_old;
DROP TABLE {schema}.river_migration_old;

-- The owner of a large table may have added these beforehand, without blocking its writers.
ALTER TABLE {schema}.river_job ADD IF NOT EXISTS unique_key bytea;
CREATE UNIQUE INDEX IF NOT EXISTS river_job_kind_unique_key_idx
    ON {schema}.river_job (kind, unique_key) WHERE unique_key IS NOT NULL;

-- Nothing uses these two tables, but version 7 expects to drop them.
CREATE UNLOGGED TABLE {schema}.river_client (
    id text PRIMARY KEY
        CONSTRAINT name_length CHECK (char_length(id) > 0 AND char_length(id) < 128),
    created_at timestamptz NOT NULL DEFAULT now(),
    metadata jsonb NOT NULL DEFAULT '{}',
    paused_at timestamptz,
    updated_at timestamptz NOT NULL
);
CREATE UNLOGGED TABLE {schema}.river_client_queue (
    river_client_id text NOT NULL REFERENCES {schema}.river_client ON DELETE CASCADE,
    name text NOT NULL
        CONSTRAINT name_length CHECK (char_length(name) > 0 AND char_length(name) < 128),
    created_at timestamptz NOT NULL DEFAULT now(),
    max_workers bigint NOT NULL DEFAULT 0,
    metadata jsonb NOT NULL DEFAULT '{}',
    num_jobs_completed bigint NOT NULL DEFAULT 0
        CONSTRAINT num_jobs_completed_zero_or_positive CHECK (num_jobs_completed >= 0),
    num_jobs_running bigint NOT NULL DEFAULT 0
        CONSTRAINT num_jobs_running_zero_or_positive CHECK (num_jobs_running >= 0),
    updated_at timestamptz NOT NULL,
    PRIMARY KEY (river_client_id, name)
);
