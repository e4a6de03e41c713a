//! The engine through its public API, on both databases.

/// Turns each `async fn name(database: &TestDatabase)` into the test `name::sqlite`.
///
/// It is for what only SQLite does, and for tests in which the database plays no part.
macro_rules! on_sqlite {
    ($($name:ident),+ $(,)?) => {$(
        mod $name {
            use braidway_testbed::{TestDatabase, run};

            #[test]
            fn sqlite() {
                run(async { super::$name(&TestDatabase::sqlite().await).await });
            }
        }
    )+};
}

mod attempt_vectors;
mod attempts;
mod batches;
mod blame;
mod busy;
mod children;
mod claiming;
mod clocks;
mod connecting;
mod damage;
mod dropping;
mod effects;
mod execution;
mod extensions;
mod failovers;
mod fencing;
mod file_sinks;
mod files;
mod finishing;
mod full_disk;
mod fuzzing;
mod gates;
mod hanging;
mod inboxes;
mod inserting;
mod job_steps;
mod jobs;
mod keysets;
mod killing;
mod latch;
mod leading;
mod limiting;
mod limiting_calls;
mod listing;
mod managing;
mod mending;
mod nights;
mod numbers;
mod operating;
mod ordering;
mod outstanding;
mod overlaps;
mod overload;
mod panics;
mod parts;
mod peer;
mod periodic;
mod pipelines;
mod racing;
mod record_stores;
mod refusals;
mod rejects;
mod replace;
mod replacing;
mod rescuing;
mod resuming;
mod round_trips;
mod running;
mod runs;
mod sagas;
mod schedules;
mod script;
mod shapes;
mod sharing;
mod sinks;
mod sources;
mod stages;
mod staging;
mod step_limits;
mod step_telemetry;
mod steps;
mod stopping;
mod storing;
mod test_kit;
mod timeouts;
#[cfg(any(feature = "rustls", feature = "native-tls"))]
mod tls;
mod transacting;
mod uniqueness;
mod upgrading;
mod upkeep;
mod upserts;
mod waiting;
