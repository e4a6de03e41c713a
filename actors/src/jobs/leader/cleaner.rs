//! Deletes old rows, in batches.

use tokio::time::sleep;

use super::{BATCH_PAUSE, Cleaning, repeat};
use crate::Error;
use crate::jobs::database::Database;

/// The most rows that one statement deletes.
const BATCH: usize = 10_000;

/// The same, for the rest of a term in which a statement has timed out.
const SMALL_BATCH: usize = 1000;

pub(super) async fn run(cleaning: Cleaning, database: &Database) {
    let mut batch = BATCH;
    let round = async || loop {
        let clean = database.write("upkeep.clean", async move |session| {
            session
                .maintenance()
                .clean(cleaning.litter, cleaning.retention, batch)
                .await
        });
        match clean.await {
            Ok(deleted) if deleted == batch => sleep(BATCH_PAUSE).await,
            Err(Error::Timeout { .. }) if batch > SMALL_BATCH => batch = SMALL_BATCH,
            // A failure is in the call's evidence, and the next round makes up for it.
            Ok(_) | Err(_) => break,
        }
    };
    repeat(cleaning.interval, round).await;
}
