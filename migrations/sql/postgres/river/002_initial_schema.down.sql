DROP TABLE {schema}.river_job, {schema}.river_leader;
DROP FUNCTION {schema}.river_job_notify();
DROP TYPE {schema}.river_job_state;
