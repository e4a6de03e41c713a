DROP FUNCTION {schema}.braidway_is_next, {schema}.braidway_claim, {schema}.braidway_may_claim;
