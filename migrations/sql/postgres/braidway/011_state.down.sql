CREATE TABLE {schema}.braidway_aggregate (
    run_id bigint NOT NULL REFERENCES {schema}.braidway_run ON DELETE CASCADE,
    name text NOT NULL,
    key text COLLATE "C" NOT NULL,
    state bytea,
    PRIMARY KEY (run_id, name, key)
);
INSERT INTO {schema}.braidway_aggregate (run_id, name, key, state)
SELECT stage.run_id, stage.name, convert_from(substr(state.cell, 2), 'UTF8'), state.value
FROM {schema}.braidway_state AS state JOIN {schema}.braidway_stage AS stage ON stage.id = state.stage
WHERE stage.signature = 'an aggregation';

-- A run cannot go on without the state of its keyed stages, and the items that waited for them.
UPDATE {schema}.braidway_run SET state = 'cancelled', error = NULL, shape = replace(shape, '"kind":"keyed"', '"kind":"stage"')
WHERE id IN (SELECT run_id FROM {schema}.braidway_stage WHERE signature <> 'an aggregation');

DROP TABLE {schema}.braidway_clock;
DROP TABLE {schema}.braidway_state;
DROP TABLE {schema}.braidway_shuffle;
DROP TABLE {schema}.braidway_key_group;
DROP TABLE {schema}.braidway_stage;

ALTER TABLE {schema}.braidway_split DROP caught_up_at;
ALTER TABLE {schema}.braidway_split DROP idle_for;
ALTER TABLE {schema}.braidway_split DROP endless;
DROP INDEX {schema}.braidway_split_open_idx;
CREATE INDEX braidway_split_open_idx ON {schema}.braidway_split (run_id, in_sequence, rank) WHERE NOT ended;
ALTER TABLE {schema}.braidway_split DROP source;
UPDATE {schema}.braidway_run SET written = written + absorbed;
ALTER TABLE {schema}.braidway_run DROP absorbed;
