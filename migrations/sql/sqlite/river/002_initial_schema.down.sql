DROP TABLE river_job;
DROP TABLE river_leader;
