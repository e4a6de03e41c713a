DROP TABLE braidway_reject;
DROP TABLE braidway_chunk;
DROP TABLE braidway_run;
