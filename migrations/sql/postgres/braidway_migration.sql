-- The history of Braidway's own line. Rows in `river_migration` would stop River from rolling back.
CREATE TABLE IF NOT EXISTS {schema}.braidway_migration (
    version bigint PRIMARY KEY,
    created_at timestamptz NOT NULL DEFAULT now()
);
