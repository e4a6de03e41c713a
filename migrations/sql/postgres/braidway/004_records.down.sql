DROP TRIGGER braidway_jobs_truncated ON {schema}.river_job;
DROP FUNCTION {schema}.braidway_jobs_truncated();
DROP TRIGGER braidway_jobs_deleted ON {schema}.river_job;
DROP FUNCTION {schema}.braidway_jobs_deleted();
DROP TABLE {schema}.braidway_record;
