CREATE TABLE river_migration_old AS SELECT * FROM river_migration;
DROP TABLE river_migration;
CREATE TABLE river_migration (
    line text NOT NULL CONSTRAINT line_length CHECK (length(line) BETWEEN 1 AND 127),
    version integer NOT NULL CONSTRAINT version_gte_1 CHECK (version >= 1),
    created_at timestamp NOT NULL DEFAULT CURRENT_TIMESTAMP,
    PRIMARY KEY (line, version)
);
INSERT INTO river_migration (line, version, created_at)
SELECT 'main', version, created_at FROM river_migration_old;
DROP TABLE river_migration_old;

-- Nothing uses these two tables, but version 7 expects to drop them.
CREATE TABLE river_client (
    id text PRIMARY KEY NOT NULL CONSTRAINT name_length CHECK (length(id) BETWEEN 1 AND 127),
    created_at timestamp NOT NULL DEFAULT CURRENT_TIMESTAMP,
    metadata blob NOT NULL DEFAULT (json('{}')),
    paused_at timestamp,
    updated_at timestamp NOT NULL
);
CREATE TABLE river_client_queue (
    river_client_id text NOT NULL REFERENCES river_client (id) ON DELETE CASCADE,
    name text NOT NULL CONSTRAINT name_length CHECK (length(name) BETWEEN 1 AND 127),
    created_at timestamp NOT NULL DEFAULT CURRENT_TIMESTAMP,
    max_workers integer NOT NULL DEFAULT 0,
    metadata blob NOT NULL DEFAULT (json('{}')),
    num_jobs_completed integer NOT NULL DEFAULT 0
        CONSTRAINT num_jobs_completed_zero_or_positive CHECK (num_jobs_completed >= 0),
    num_jobs_running integer NOT NULL DEFAULT 0
        CONSTRAINT num_jobs_running_zero_or_positive CHECK (num_jobs_running >= 0),
    updated_at timestamp NOT NULL,
    PRIMARY KEY (river_client_id, name)
);
