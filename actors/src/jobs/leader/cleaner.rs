//! Deletes old rows, in batches.

use std::time::Duration;

use braidway_store::{Access, Litter};
use tokio::time::sleep;

use super::{BREATHER, repeat};
use crate::Error;
use crate::jobs::database::Database;

/// The most rows that one statement deletes.
const BATCH: usize = 10_000;

/// The same, for the rest of a term in which a statement has timed out.
const SMALL_BATCH: usize = 1000;

/// One sort of row to delete.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cleaning {
    /// Which.
    pub litter: Litter,
    /// How long each is kept.
    pub retention: Duration,
    /// How often to look.
    pub interval: Duration,
}

impl Cleaning {
    pub(super) async fn run(self, database: &Database) {
        let mut batch = BATCH;
        let round = async || loop {
            let clean = database.call("upkeep.clean", Access::Write, async move |session| {
                session.clean(self.litter, self.retention, batch).await
            });
            match clean.await {
                Ok(deleted) if deleted == batch => sleep(BREATHER).await,
                Err(Error::Timeout { .. }) if batch > SMALL_BATCH => batch = SMALL_BATCH,
                // A failure is in the call's evidence, and the next round makes up for it.
                Ok(_) | Err(_) => break,
            }
        };
        repeat(self.interval, round).await;
    }
}
