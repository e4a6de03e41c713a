DROP TABLE {schema}.braidway_process;
