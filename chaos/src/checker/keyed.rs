//! The output, the state and the accounts of the pipelines `windows` and `join`.

use std::collections::BTreeMap;

use super::events::{self, LEFT, RIGHT};
use super::rows::lines;
use super::streams::Fed;
use super::verdict::{BALANCES, Verdict};
use crate::error::Result;
use crate::sql::Database;

const WINDOWS: &str = "windows equal a plain computation";
const PAIRS: &str = "a join equals a plain computation";
const ON_TIME: &str = "the watermark overtakes no event";
const STATE: &str = "state holds the open windows and nothing else";

/// Harm that a sound run's tables can be done, and the promise that the checker must then find broken.
pub(super) const FORGERIES: [(&str, &str); 8] = [
    (
        "UPDATE chaos_window SET hash = hash + 1 WHERE start = (SELECT min(start) FROM chaos_window)",
        WINDOWS,
    ),
    (
        "DELETE FROM chaos_window WHERE start = (SELECT max(start) FROM chaos_window)",
        WINDOWS,
    ),
    (
        "INSERT INTO chaos_pair SELECT * FROM chaos_pair WHERE right_id IS NOT NULL LIMIT 1",
        PAIRS,
    ),
    ("DELETE FROM chaos_pair WHERE right_id IS NULL", PAIRS),
    (
        "UPDATE braidway_reject SET run_id = (SELECT id FROM braidway_run WHERE pipeline = 'join')
         WHERE id = (SELECT min(id) FROM braidway_reject)",
        ON_TIME,
    ),
    (
        "UPDATE braidway_state SET stage = (SELECT id FROM braidway_stage WHERE name = 'pair')",
        STATE,
    ),
    (
        "UPDATE braidway_run SET absorbed = absorbed + 1, added = added + 1 WHERE pipeline = 'windows'",
        BALANCES,
    ),
    (
        "UPDATE braidway_run SET absorbed = absorbed + 1 WHERE pipeline = 'items'",
        BALANCES,
    ),
];

/// The processes that have fired timers of each. Until the input ends, only the watermark does that.
const FIRED: &str = "
    SELECT 'windows', count(DISTINCT process) FROM chaos_window
    UNION ALL SELECT 'join', count(DISTINCT process) FROM chaos_pair WHERE right_id IS NULL";

/// Whether the watermarks of both have moved far enough to fire timers.
pub(super) async fn have_moved(database: &Database) -> Result<bool> {
    let rows = database.rows(FIRED).await?;
    Ok(rows.iter().all(|row| row[1] != "0"))
}

/// A watched folder's run never finishes, so its account says when it has caught up.
pub(super) async fn behind(database: &Database, fed: Fed) -> Result<Vec<String>> {
    let (events, closed) = (fed.folder, events::windows(fed.folder).0.len());
    let sql = format!(
        "SELECT absorbed, 'of {events} events are in windows, and', written, 'of {closed} are closed'
         FROM braidway_run
         WHERE pipeline = 'windows' AND (absorbed + rejected < {events} OR written < {closed})"
    );
    lines(database, &sql).await
}

/// The rows that a query gives more or less often than they are wanted.
async fn differences(database: &Database, sql: &str, wanted: &[String]) -> Result<Vec<String>> {
    let mut surplus = BTreeMap::<String, i64>::new();
    let found = lines(database, sql).await?.into_iter().map(|row| (row, 1));
    for (row, times) in found.chain(wanted.iter().map(|row| (row.clone(), -1))) {
        *surplus.entry(row).or_default() += times;
    }
    let wrong = surplus.into_iter().filter(|(_, times)| *times != 0);
    Ok(Vec::from_iter(
        wrong.map(|(row, times)| format!("`{row}` is off by {times}")),
    ))
}

pub(super) async fn check(database: &Database, fed: Fed, verdict: &mut Verdict) -> Result {
    let ((windows, open), pairs) = (events::windows(fed.folder), events::pairs(fed.topic));
    let (events, closed) = (fed.folder, windows.len());
    let joined = LEFT.chain(RIGHT).count() as u64 * fed.topic;
    let checks: [(_, _, &[String]); 6] = [
        (
            WINDOWS,
            "SELECT start, key, events, hash FROM chaos_window",
            &windows,
        ),
        (
            PAIRS,
            "SELECT left_id, coalesce(CAST(right_id AS text), 'alone') FROM chaos_pair",
            &pairs,
        ),
        (
            ON_TIME,
            "SELECT pipeline, line, reason FROM braidway_reject JOIN braidway_run AS run ON run.id = run_id
             WHERE pipeline IN ('join', 'windows')",
            &[],
        ),
        (
            STATE,
            "SELECT name, 'has', (SELECT count(*) FROM braidway_state WHERE stage = owner.id)
             FROM braidway_stage AS owner",
            &[format!("digest has {open}"), "pair has 0".to_owned()],
        ),
        (
            BALANCES,
            "SELECT pipeline, read, added, written, filtered, absorbed, held FROM braidway_run
             WHERE pipeline = 'windows'",
            &[format!("windows {events} {closed} {closed} 0 {events} 0")],
        ),
        // What a join absorbs depends on which item of each pair comes first.
        (
            BALANCES,
            "SELECT pipeline, state, read, written, filtered, held FROM braidway_run
             WHERE pipeline = 'join'",
            &[format!("join finished {joined} {} 0 0", pairs.len())],
        ),
    ];
    for (promise, sql, wanted) in checks {
        verdict.expect_none(promise, differences(database, sql, wanted).await?);
    }
    for row in database.rows(FIRED).await? {
        let work = format!("{}: processes that fired timers", row[0]);
        verdict.count(&work, row[1].parse()?);
    }
    Ok(())
}
