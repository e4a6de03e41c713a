//! The migrator and the schema that it makes, on both databases.

mod adoption;
mod concurrency;
mod history;
mod plans;
mod reverting;
mod schema;
mod session;
mod state;
mod tables;
