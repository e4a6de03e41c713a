//! The database schema of Braidway, and its migrator.
