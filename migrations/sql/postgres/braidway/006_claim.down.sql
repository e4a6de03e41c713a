DROP FUNCTION {schema}.braidway_claim;
