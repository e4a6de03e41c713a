//! What a leader runs for the length of its term.

use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::{Candidate, cleaner, reindexer, rescuer};
use crate::Error;
use crate::jobs::database::DEADLINE;
use crate::jobs::threads::contain;

/// How long the end of a term waits for the application's runtime.
const HANDOVER: Duration = Duration::from_secs(5);

/// Runs every service until `ended`, and waits for the calls that they have under way.
pub(super) async fn serve(leader: &Candidate, ended: &CancellationToken) -> Result<(), Error> {
    let database = leader.database.sibling("upkeep", 1, DEADLINE)?;
    let cleanings = leader.candidacy.cleanings.iter();
    let cleaners = join_all(cleanings.map(|&cleaning| cleaner::run(cleaning, &database)));
    let sweeps = async { tokio::join!(cleaners, rescuer::run(leader, &database)) };
    let services = async {
        let (_, (), led) = tokio::join!(
            ended.run_until_cancelled(sweeps),
            reindexer::run(leader, ended),
            run_duties(leader, ended),
        );
        led
    };
    database.serve(services).await
}

/// Runs the application's part of the term. A panic there ends the term.
async fn run_duties(leader: &Candidate, ended: &CancellationToken) -> Result<(), Error> {
    let (duties, token) = (leader.candidacy.duties.clone(), ended.clone());
    let task = leader.runtime.spawn(contain("leadership", async move {
        let on_panic = token.clone().drop_guard();
        duties.lead(token).await;
        on_panic.disarm();
        Ok(())
    }));
    ended.cancelled().await;
    match timeout(HANDOVER, task).await {
        Ok(Ok(led)) => led,
        // The application's runtime is blocked, or gone.
        Ok(Err(_)) | Err(_) => Ok(()),
    }
}
