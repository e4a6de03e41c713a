DROP TABLE braidway_compensation;
