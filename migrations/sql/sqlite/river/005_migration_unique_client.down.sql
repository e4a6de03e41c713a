-- The older table has no room for other lines. Outside a trigger, only a failed check can stop a
-- script with a message.
CREATE TEMP TABLE braidway_obstacle (
    other_lines integer
        CONSTRAINT "river_migration has lines besides main; revert them first"
        CHECK (other_lines = 0)
);
INSERT INTO braidway_obstacle SELECT count(*) FROM river_migration WHERE line <> 'main';
DROP TABLE braidway_obstacle;

CREATE TABLE river_migration_old AS SELECT * FROM river_migration;
DROP TABLE river_migration;
CREATE TABLE river_migration (
    id integer PRIMARY KEY,
    created_at timestamp NOT NULL DEFAULT CURRENT_TIMESTAMP,
    version integer NOT NULL CONSTRAINT version CHECK (version >= 1)
);
CREATE UNIQUE INDEX river_migration_version_idx ON river_migration (version);
INSERT INTO river_migration (version, created_at)
SELECT version, created_at FROM river_migration_old ORDER BY version;
DROP TABLE river_migration_old;

DROP TABLE river_client_queue;
DROP TABLE river_client;
