//! How a process gets its part of the limits that it shares with others.
//!
//! It takes permits in bulk, and uses each for one call after another. An ask never says less than
//! it may be using, so the parts of all processes add up to no more than the limit.

use std::time::Duration;

use futures_util::future::BoxFuture;

use super::limit::Limit;

/// Whatever counts for all the processes that share some limits, such as their database.
pub trait PermitSource: Send + Sync + 'static {
    /// Answers each of `asks`, in their order, or gives `None` if it cannot just now. It must end
    /// in bounded time.
    fn exchange<'a>(&'a self, asks: &'a [Ask]) -> BoxFuture<'a, Option<Vec<Grant>>>;
}

/// What a process has and wants of one limit.
#[derive(Clone, Debug)]
pub struct Ask {
    /// The key, or `None` for all the calls together.
    pub key: Option<String>,
    /// The limit on them.
    pub limit: Limit,
    /// The most calls that it will have under way until it is answered.
    pub keeps: usize,
    /// How many it would like to have under way.
    pub permits: usize,
    /// How many it would like to start soon.
    pub starts: usize,
    /// The starts of its last grant that it has not made, and will not.
    pub unused: usize,
}

/// The answer to an [`Ask`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Grant {
    /// It may start a call while fewer than this are under way.
    pub permits: usize,
    /// How many it may start now. `None` if there is no rate.
    pub starts: Option<usize>,
    /// If the rate fell short of what was asked, how soon it allows another.
    pub again: Option<Duration>,
    /// What was left of the process's lease. After that, others may take it for dead and be given
    /// its permits. `None` if there is no lease.
    pub lasts: Option<Duration>,
}

impl Grant {
    /// Nothing of what `limit` limits.
    pub fn nothing(limit: Limit) -> Self {
        Self {
            permits: limit.concurrency.map_or(usize::MAX, |_| 0),
            starts: limit.rate.map(|_| 0),
            again: None,
            lasts: None,
        }
    }
}
