DROP TABLE {schema}.braidway_periodic;
