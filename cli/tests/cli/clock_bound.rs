//! The tests that mostly wait for real timeouts and for pages to refresh.
//!
//! The harness runs one test on each core, in the order of their names. These share one of its
//! places, and start early, so that the rest run while they wait.

use std::thread;

use crate::ui::{guards, runs, tour};

/// Runs each test on a thread of its own name, which a panic then shows.
macro_rules! side_by_side {
    ($($test:path),+ $(,)?) => {
        thread::scope(|scope| {$(
            let named = thread::Builder::new().name(stringify!($test).to_owned());
            named.spawn_scoped(scope, $test).expect("start a thread");
        )+})
    };
}

#[test]
#[ignore = "needs PostgreSQL and Chromium; run scripts/test"]
fn the_dashboard_in_a_browser_and_under_timeouts() {
    side_by_side!(
        guards::large_and_slow_requests_are_cut_off_and_hold_up_nobody,
        runs::a_run_is_watched_and_steered_in_a_browser,
        tour::an_outage_is_told_and_the_page_recovers_by_itself,
        tour::the_dashboard_works_in_a_browser,
    );
}
