//! What an execution is started with.

use std::time::Duration;

use crate::{Candidacy, QueueSettings, Subscribers};

/// What an [`Execution`](crate::Execution) works, and how.
#[derive(Clone, Debug)]
pub struct Settings {
    /// The queues to work.
    pub queues: Vec<QueueSettings>,
    /// Whether to do without listening for notifications.
    pub poll_only: bool,
    /// How often waiting jobs are made available.
    pub schedule_interval: Duration,
    /// How it stands for leader, if it does.
    pub candidacy: Option<Candidacy>,
    /// Who hears of results.
    pub subscribers: Subscribers,
}
