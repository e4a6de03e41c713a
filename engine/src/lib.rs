//! An embedded dataflow engine: durable pipelines and jobs on SQLite and PostgreSQL.

pub mod source;
