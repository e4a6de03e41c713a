DROP TABLE braidway_periodic;
