-- SQLite's claim is a plain statement.
SELECT 1;
