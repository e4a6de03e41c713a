DROP TABLE braidway_aggregate;
DROP TABLE braidway_file;
DROP TABLE braidway_reject;
DROP TABLE braidway_chunk;
DROP TABLE braidway_inbox_item;
DROP TABLE braidway_inbox;
DROP TABLE braidway_run;
