DROP TABLE braidway_process;
