//! Braidway and River's Rust client in one database, on SQLite and PostgreSQL, in both directions.
//!
//! River is a black box here: the tests use its public API, and look at the database.

mod migrating;
mod peer;
