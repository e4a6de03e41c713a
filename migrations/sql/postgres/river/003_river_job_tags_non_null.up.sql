UPDATE {schema}.river_job SET tags = '{}' WHERE tags IS NULL;
ALTER TABLE {schema}.river_job ALTER tags SET DEFAULT '{}', ALTER tags SET NOT NULL;
