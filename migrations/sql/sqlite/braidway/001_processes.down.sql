DROP TABLE braidway_process;
DROP TABLE braidway_veto;
