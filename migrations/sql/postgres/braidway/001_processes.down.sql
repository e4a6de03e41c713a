DROP TABLE {schema}.braidway_process;
DROP TABLE {schema}.braidway_veto;
