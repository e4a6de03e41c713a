DROP TABLE river_queue;

-- The row is not kept: losing it only causes an election.
DROP TABLE river_leader;
CREATE TABLE river_leader (
    elected_at timestamp NOT NULL,
    expires_at timestamp NOT NULL,
    leader_id text NOT NULL CONSTRAINT leader_id_length CHECK (length(leader_id) BETWEEN 1 AND 127),
    name text PRIMARY KEY NOT NULL CONSTRAINT name_length CHECK (length(name) BETWEEN 1 AND 127)
);
