//! The inputs whose keys repeat, and the order in which their updates must be applied.
//!
//! `topic` has partitions that are read side by side, and `folder` has files that follow each other.
//! An update's value is its place in its partition, or in the folder, so each key's values must rise.

use std::collections::BTreeMap;

use super::rows::lines;
use super::verdict::{ONCE, Verdict};
use crate::error::Result;
use crate::sql::Database;

pub(crate) const PARTITIONS: u64 = 5;

/// The keys of each partition, and of the folder.
pub(crate) const KEYS: u64 = 3;

/// The records in the one partition of `waived`, of which the first and the last share a key.
pub(crate) const WAIVED: u64 = KEYS + 1;

const IN_ORDER: &str = "each key's updates are applied in source order";
const LATEST: &str = "an upsert holds each key's last value";

/// The updates that were not the next of their key. Rows are numbered as they are written.
const MISORDERED: &str = "
    SELECT pipeline, 'key', key, 'got', value, 'after', before FROM (
        SELECT pipeline, key, value, lag(value) OVER (PARTITION BY pipeline, key ORDER BY id) AS before
        FROM chaos_applied) AS steps
    WHERE value <> coalesce(before + {keys}, key % {keys})";

/// The keys whose row is missing, or is not the greatest value that has been applied.
const STALE: &str = "
    SELECT pipeline, 'key', key, 'holds', latest.value, 'and not', newest
    FROM (SELECT pipeline, key, max(value) AS newest FROM chaos_applied GROUP BY pipeline, key) AS applied
    LEFT JOIN chaos_latest AS latest USING (pipeline, key)
    WHERE latest.value IS NULL OR latest.value <> newest";

/// How many records have been put into each partition of the topic, and into the folder.
#[derive(Clone, Copy, Default)]
pub(crate) struct Fed {
    pub(crate) topic: u64,
    pub(crate) folder: u64,
}

/// The key of the update at this place. The folder is as partition 0.
pub(crate) fn key(partition: u64, place: u64) -> u64 {
    partition * KEYS + place % KEYS
}

/// Checks what holds in every snapshot. Both faults must show in the drill that waives order, or
/// finding none elsewhere would prove nothing.
pub(super) async fn audit(database: &Database, verdict: &mut Verdict) -> Result<[usize; 2]> {
    let mut waived = [0; 2];
    let checks = [(IN_ORDER, MISORDERED), (LATEST, STALE)];
    for (index, (promise, sql)) in checks.into_iter().enumerate() {
        let found = lines(database, &sql.replace("{keys}", &KEYS.to_string())).await?;
        let (drilled, breaches): (Vec<_>, Vec<_>) =
            (found.into_iter()).partition(|line| line.starts_with("waived"));
        verdict.expect_none(promise, breaches);
        waived[index] = drilled.len();
    }
    Ok(waived)
}

/// Those of the two of which fewer than two processes have read a record that was then applied.
pub(super) async fn unshared(database: &Database) -> Result<Vec<String>> {
    let sql = "VALUES ('folder'), ('topic') EXCEPT
               SELECT pipeline FROM chaos_applied GROUP BY pipeline HAVING count(DISTINCT reader) > 1";
    lines(database, sql).await
}

/// A watched folder's run never finishes, so its rows say when it has caught up.
pub(super) async fn behind(database: &Database, fed: Fed) -> Result<Vec<String>> {
    let sql = format!(
        "SELECT count(*), 'of {0} records in the folder are applied' FROM chaos_applied
         WHERE pipeline = 'folder' HAVING count(*) < {0}",
        fed.folder
    );
    lines(database, &sql).await
}

pub(super) async fn check(database: &Database, fed: Fed, verdict: &mut Verdict) -> Result {
    let [misordered, stale] = audit(database, verdict).await?;
    verdict.count("waived: updates found out of order", misordered);
    verdict.count("waived: keys found stale", stale);

    let mut surplus = BTreeMap::<String, i64>::new();
    for (pipeline, partitions, length) in [
        ("topic", PARTITIONS, fed.topic),
        ("folder", 1, fed.folder),
        ("waived", 1, WAIVED),
    ] {
        for partition in 0..partitions {
            let update = |place| (format!("{pipeline} {} {place}", key(partition, place)), -1);
            surplus.extend((0..length).map(update));
        }
    }
    for update in lines(database, "SELECT pipeline, key, value FROM chaos_applied").await? {
        *surplus.entry(update).or_default() += 1;
    }
    for (update, times) in surplus {
        let breach = format_args!("the update `{update}` is off by {times}");
        verdict.expect(ONCE, times == 0, breach);
    }

    let unshared = unshared(database).await?.into_iter();
    verdict.expect_none("several processes read an input's splits", unshared);
    let readers = "SELECT pipeline, count(DISTINCT reader) FROM chaos_applied
                   WHERE pipeline <> 'waived' GROUP BY pipeline";
    for row in database.rows(readers).await? {
        verdict.count(&format!("{}: processes that read", row[0]), row[1].parse()?);
    }
    Ok(())
}
