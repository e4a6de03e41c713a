-- Where each periodic job is in its schedule. `next_at` moves in the transaction that inserts an
-- occurrence, so that none is skipped or repeated.
CREATE TABLE {schema}.braidway_periodic (
    id text PRIMARY KEY,
    -- The schedule that `next_at` came from, so that a change is noticed.
    schedule text NOT NULL,
    -- The first occurrence not yet inserted. Null if the schedule has no more.
    next_at timestamptz
);
