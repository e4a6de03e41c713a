//! The limits and the interval that the workers are given, and are then judged by.

use std::time::Duration;

/// The limits of the queue `narrow`.
pub(crate) const CONCURRENCY: usize = 3;
pub(crate) const CONCURRENCY_PER_TENANT: usize = 2;

/// The starts in a second of the queue `paced`.
pub(crate) const RATE: usize = 20;

/// The concurrency of each service that a pipeline calls, for all processes together.
pub(crate) const CALLS: usize = 4;

/// The interval of the periodic job `tick`.
pub(crate) const TICK: Duration = Duration::from_millis(250);
