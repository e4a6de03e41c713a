DROP TABLE {schema}.river_client_queue, {schema}.river_client;

ALTER TABLE {schema}.river_job ALTER max_attempts SET DEFAULT 25;
ALTER TABLE {schema}.river_queue ALTER updated_at SET DEFAULT CURRENT_TIMESTAMP;

-- Unused on PostgreSQL, which has NOTIFY.
CREATE TABLE {schema}.river_notification (
    id bigserial PRIMARY KEY,
    created_at timestamptz NOT NULL DEFAULT now(),
    payload text NOT NULL,
    topic text NOT NULL CONSTRAINT topic_length CHECK (length(topic) > 0 AND length(topic) < 128)
);
CREATE INDEX river_notification_created_at_idx ON {schema}.river_notification (created_at);
CREATE INDEX river_notification_topic_id_idx ON {schema}.river_notification (topic, id);
