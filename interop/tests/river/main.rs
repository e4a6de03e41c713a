//! Braidway and River's Rust client in one database, on SQLite and PostgreSQL, in both directions.
//!
//! River is a black box here: the tests use its public API, and look at the database.

/// Turns each `async fn name(database, first: Side, second: Side)` into four tests, one for each
/// database and order. The first side has migrated the database, and the second has validated it.
macro_rules! in_both_directions {
    ($($name:ident),+ $(,)?) => {$(
        mod $name {
            use braidway_testbed::{TestDatabase, on_both_databases};

            use crate::side::Side;

            on_both_databases!(braidway_first, river_first);

            async fn braidway_first(database: &TestDatabase) {
                let (ours, river) = Side::migrated_by_braidway(database).await;
                super::$name(database, ours, river).await;
            }

            async fn river_first(database: &TestDatabase) {
                let (river, ours) = Side::migrated_by_river(database).await;
                super::$name(database, river, ours).await;
            }
        }
    )+};
}

mod control;
mod leadership;
mod listing;
mod migrating;
mod peer;
mod side;
mod task;
mod unique;
mod working;
