DROP TABLE {schema}.braidway_aggregate;
DROP TABLE {schema}.braidway_file;
DROP TABLE {schema}.braidway_reject;
DROP TABLE {schema}.braidway_chunk;
DROP TABLE {schema}.braidway_inbox_item;
DROP TABLE {schema}.braidway_inbox;
DROP TABLE {schema}.braidway_run;
