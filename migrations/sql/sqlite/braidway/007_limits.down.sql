UPDATE river_job AS job
SET state = 'available', metadata = iif(
    json_valid(metadata, 9), jsonb_remove(metadata, '$."braidway:held"'), metadata)
FROM braidway_held AS held
WHERE job.id = held.job_id AND job.state = 'pending' AND job.scheduled_at = held.scheduled_at;

DROP TABLE braidway_permit;
DROP TABLE braidway_held;
DROP TABLE braidway_lane;
DROP TABLE braidway_rate;
DROP TABLE braidway_limit;
