CREATE TABLE braidway_aggregate (
    run_id bigint NOT NULL REFERENCES braidway_run ON DELETE CASCADE,
    name text NOT NULL,
    key text NOT NULL,
    -- Null while the transaction that met the key first has only locked it.
    state blob,
    PRIMARY KEY (run_id, name, key)
);
INSERT INTO braidway_aggregate (run_id, name, key, state)
SELECT stage.run_id, stage.name, CAST(substr(state.cell, 2) AS text), state.value
FROM braidway_state AS state JOIN braidway_stage AS stage ON stage.id = state.stage
WHERE stage.signature = 'an aggregation';

-- A run cannot go on without the state of its keyed stages, and the items that waited for them.
UPDATE braidway_run SET state = 'cancelled', error = NULL, shape = replace(shape, '"kind":"keyed"', '"kind":"stage"')
WHERE id IN (SELECT run_id FROM braidway_stage WHERE signature <> 'an aggregation');

DROP TABLE braidway_clock;
DROP TABLE braidway_state;
DROP TABLE braidway_shuffle;
DROP TABLE braidway_key_group;
DROP TABLE braidway_stage;

ALTER TABLE braidway_split DROP caught_up_at;
ALTER TABLE braidway_split DROP idle_for;
ALTER TABLE braidway_split DROP endless;
DROP INDEX braidway_split_open_idx;
CREATE INDEX braidway_split_open_idx ON braidway_split (run_id, in_sequence, rank) WHERE NOT ended;
ALTER TABLE braidway_split DROP source;
UPDATE braidway_run SET written = written + absorbed;
ALTER TABLE braidway_run DROP absorbed;
