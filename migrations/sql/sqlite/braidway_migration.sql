-- The history of Braidway's own line. Rows in `river_migration` would stop River from rolling back.
CREATE TABLE IF NOT EXISTS braidway_migration (
    version integer PRIMARY KEY,
    created_at timestamp NOT NULL DEFAULT (datetime('now', 'subsec'))
);
