DROP TRIGGER IF EXISTS braidway_jobs_deleted;
CREATE TRIGGER braidway_jobs_deleted AFTER DELETE ON river_job BEGIN
    DELETE FROM braidway_record WHERE job_id = old.id;
END;

DROP TABLE braidway_child;
DROP TABLE braidway_signal;
DROP TABLE braidway_wait;
