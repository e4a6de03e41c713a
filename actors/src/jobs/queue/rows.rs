//! An execution's queues, as the database shows them to others.

use std::collections::BTreeSet;

use braidway_store::{Error, Process, QueueRow, Session};

use super::table::Queues;

/// Records the queues and kinds that are served now, and keeps every pause from expiring.
pub(crate) async fn advertise(
    session: &mut Session<'_>,
    process: &Process,
    queues: &Queues,
) -> Result<(), Error> {
    let table = queues.table();
    let names = Vec::from_iter(table.keys().cloned());
    let kinds = table.values().flat_map(|queue| queue.settings.served());
    let kinds = Vec::from_iter(BTreeSet::from_iter(kinds));
    session.queues().keep_pauses().await?;
    session.processes().advertise(process, &names, &kinds).await
}

/// The rows of those queues that have one.
pub(crate) async fn read(
    session: &mut Session<'_>,
    names: &[String],
) -> Result<Vec<QueueRow>, Error> {
    let mut rows = Vec::new();
    for name in names {
        rows.extend(session.queues().queue(name).await?);
    }
    Ok(rows)
}
