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
const STATE: &str = "state holds only what later events need";

/// Harm that a sound run's tables can be done, and the promise that the checker must then find broken.
pub(super) const FORGERIES: [(&str, &str); 9] = [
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
        "DELETE FROM braidway_state WHERE stage = (SELECT id FROM braidway_stage WHERE name = 'digest')",
        STATE,
    ),
    (
        "WITH RECURSIVE spare (n) AS (SELECT 100 UNION ALL SELECT n + 1 FROM spare WHERE n < 150)
         INSERT INTO braidway_state (stage, key_group, cell, value) SELECT id, n, '', ''
         FROM braidway_stage, spare WHERE name = 'pair'",
        STATE,
    ),
    (
        "UPDATE braidway_run SET absorbed = absorbed + 1, added = added + 1 WHERE pipeline = 'windows'",
        BALANCES,
    ),
    (
        "UPDATE braidway_run SET absorbed = absorbed + 1 WHERE pipeline = 'topic'",
        BALANCES,
    ),
];

/// Counts what timers have emitted so far.
pub(super) async fn audit(database: &Database, verdict: &mut Verdict) -> Result {
    let sql = "
        SELECT 'windows: closed during faults', count(*) FROM chaos_window UNION ALL
        SELECT 'join: passed on alone during faults', count(*) FROM chaos_pair WHERE right_id IS NULL";
    for row in database.rows(sql).await? {
        let more = (row[1].parse::<usize>()?).saturating_sub(verdict.counted(&row[0]));
        verdict.count(&row[0], more);
    }
    Ok(())
}

/// A query that has a row if the join has more than `most` cells.
fn hoarded(most: u64) -> String {
    format!(
        "SELECT 'the join has', count(*), 'cells, and needs at most {most}' FROM braidway_state
         WHERE stage = (SELECT id FROM braidway_stage WHERE name = 'pair') HAVING count(*) > {most}"
    )
}

fn joined(fed: Fed) -> u64 {
    LEFT.chain(RIGHT).count() as u64 * fed.topic
}

/// Their runs never finish, so their accounts say when they have caught up.
pub(super) async fn behind(database: &Database, fed: Fed) -> Result<Vec<String>> {
    let ((windows, _), (pairs, cells)) = (events::windows(fed.folder), events::pairs(fed.topic));
    let mut behind = lines(database, &hoarded(cells)).await?;
    for (name, events, rows) in [
        ("windows", fed.folder, windows.len()),
        ("join", joined(fed), pairs.len()),
    ] {
        let sql = format!(
            "SELECT '{name} has taken', read - held, 'of {events} and written', written, 'of {rows}'
             FROM braidway_run
             WHERE pipeline = '{name}' AND (read - held < {events} OR written < {rows})"
        );
        behind.extend(lines(database, &sql).await?);
    }
    Ok(behind)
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
    let ((windows, open), (pairs, cells)) = (events::windows(fed.folder), events::pairs(fed.topic));
    let (events, closed) = (fed.folder, windows.len());
    let joined = joined(fed);
    let checks: [(_, _, &[String]); 7] = [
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
            "SELECT count(*), 'windows are open' FROM braidway_state
             WHERE stage = (SELECT id FROM braidway_stage WHERE name = 'digest')",
            &[format!("{open} windows are open")],
        ),
        (STATE, &*hoarded(cells), &[]),
        (
            BALANCES,
            "SELECT pipeline, read, added, written, filtered, absorbed, held FROM braidway_run
             WHERE pipeline = 'windows'",
            &[format!("windows {events} {closed} {closed} 0 {events} 0")],
        ),
        // What a join absorbs depends on which item of each pair comes first.
        (
            BALANCES,
            "SELECT pipeline, read, written, filtered, held FROM braidway_run
             WHERE pipeline = 'join'",
            &[format!("join {joined} {} 0 0", pairs.len())],
        ),
    ];
    for (promise, sql, wanted) in checks {
        verdict.expect_none(promise, differences(database, sql, wanted).await?);
    }
    let writers = "SELECT 'windows', count(DISTINCT process) FROM chaos_window
                   UNION ALL SELECT 'join', count(DISTINCT process) FROM chaos_pair";
    for row in database.rows(writers).await? {
        let work = format!("{}: processes that wrote", row[0]);
        verdict.count(&work, row[1].parse()?);
    }
    Ok(())
}
