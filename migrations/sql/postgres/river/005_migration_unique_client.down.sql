-- The older table has no room for other lines. The check's name is its message.
ALTER TABLE {schema}.river_migration
    ADD CONSTRAINT "river_migration has lines besides main; revert them first"
    CHECK (line = 'main');

CREATE TABLE {schema}.river_migration_old AS SELECT * FROM {schema}.river_migration;
DROP TABLE {schema}.river_migration;
CREATE TABLE {schema}.river_migration (
    id bigserial PRIMARY KEY,
    created_at timestamptz NOT NULL DEFAULT now(),
    version bigint NOT NULL CONSTRAINT version CHECK (version >= 1)
);
CREATE UNIQUE INDEX river_migration_version_idx ON {schema}.river_migration (version);
INSERT INTO {schema}.river_migration (version, created_at)
SELECT version, created_at FROM {schema}.river_migration_old ORDER BY version;
DROP TABLE {schema}.river_migration_old;

DROP TABLE {schema}.river_client_queue;
DROP TABLE {schema}.river_client;

ALTER TABLE {schema}.river_job DROP unique_key;
