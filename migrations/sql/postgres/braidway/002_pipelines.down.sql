DROP TABLE {schema}.braidway_reject;
DROP TABLE {schema}.braidway_chunk;
DROP TABLE {schema}.braidway_run;
