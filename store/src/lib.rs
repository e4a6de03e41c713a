//! The rows and SQL of Braidway, on PostgreSQL and SQLite.
