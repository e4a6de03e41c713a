-- Dropping `river_job` would cascade to the rows that refer to it. Outside a trigger, only a
-- failed check can stop a script with a message.
CREATE TEMP TABLE braidway_obstacle (
    foreign_keys integer
        CONSTRAINT "a foreign key refers to river_job, which must be rebuilt; drop the key first"
        CHECK (foreign_keys = 0)
);
INSERT INTO braidway_obstacle VALUES ((
    SELECT count(*) FROM sqlite_schema AS child, pragma_foreign_key_list(child.name) AS reference
    WHERE child.type = 'table'
        AND lower(reference."table") = 'river_job'
        AND EXISTS (SELECT 1 FROM river_job)
));
DROP TABLE braidway_obstacle;

-- The placeholder has no room for jobs.
DROP TABLE river_job;
CREATE TABLE river_job (id integer PRIMARY KEY);
