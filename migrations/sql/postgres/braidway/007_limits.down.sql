UPDATE {schema}.river_job AS job
SET state = 'available', metadata = CASE jsonb_typeof(metadata) WHEN 'object' THEN metadata - 'braidway:held' ELSE metadata END
FROM {schema}.braidway_held AS held
WHERE job.id = held.job_id AND job.state = 'pending' AND job.scheduled_at = held.scheduled_at;

DROP TABLE {schema}.braidway_permit;
DROP TABLE {schema}.braidway_held;
DROP TABLE {schema}.braidway_lane;
DROP TABLE {schema}.braidway_rate;
DROP TABLE {schema}.braidway_limit;
