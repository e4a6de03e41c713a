DROP TRIGGER IF EXISTS braidway_failed_jobs_deleted;
ALTER TABLE braidway_record DROP COLUMN checksum;
DROP INDEX braidway_wait_parent_idx;
DROP TABLE braidway_compensation;
