DROP TRIGGER braidway_jobs_deleted;
DROP TABLE braidway_record;
