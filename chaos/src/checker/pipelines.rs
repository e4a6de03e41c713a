//! The pipelines' accounts, the fate of each item, and the limits on their calls.

use std::collections::{HashMap, HashSet};

use super::limits::CALLS;
use super::rows::lines;
use super::verdict::{BALANCES, LIMITED, ONCE, Verdict};
use super::{keyed, streams};
use crate::error::Result;
use crate::journal::Entry;
use crate::sql::Database;

/// The runs whose counts differ from each other, or from the rows that they count. An inbox's items
/// are numbered from 1, and removed some time after they have been read.
pub(super) const UNBALANCED: &str = "
    SELECT pipeline, 'read', read, 'written', written, 'rejected', rejected, 'filtered', filtered,
           'added', added, 'absorbed', absorbed, 'held', held
    FROM braidway_run AS run
    WHERE read + added <> written + rejected + filtered + absorbed + held
       OR written <> CASE pipeline WHEN 'items' THEN (SELECT count(*) FROM chaos_item)
                                   WHEN 'ledger' THEN (SELECT count(*) FROM chaos_posting)
                                   WHEN 'windows' THEN (SELECT count(*) FROM chaos_window)
                                   WHEN 'join' THEN (SELECT count(*) FROM chaos_pair)
                     ELSE (SELECT count(*) FROM chaos_applied WHERE pipeline = run.pipeline) END
       OR rejected <> (SELECT count(*) FROM braidway_reject WHERE run_id = run.id)
       OR held <> (SELECT coalesce(sum(items), 0) FROM braidway_chunk WHERE run_id = run.id)
                + (SELECT coalesce(sum(items), 0) FROM braidway_shuffle
                   WHERE stage IN (SELECT id FROM braidway_stage WHERE run_id = run.id))
       OR read <> (SELECT coalesce(sum(read), 0) FROM braidway_split WHERE run_id = run.id)
       OR pipeline = 'items' AND read + (SELECT count(*) FROM braidway_inbox_item
                                         WHERE number IS NULL OR number > run.read)
          <> (SELECT coalesce(sum(amount), 0) FROM chaos_order WHERE kind = 'items')";

/// Checks the accounts and the order so far, each in one snapshot, if the database can be read just now.
pub(crate) async fn audit(database: &Database, verdict: &mut Verdict) {
    if let Ok(unbalanced) = lines(database, UNBALANCED).await {
        verdict.count("pipelines: audits during faults", 1);
        verdict.expect_none(BALANCES, unbalanced);
    }
    if streams::audit(database, verdict).await.is_ok() {
        verdict.count("pipelines: audits of order during faults", 1);
    }
    if keyed::audit(database, verdict).await.is_ok() {
        verdict.count("pipelines: audits of timers during faults", 1);
    }
    let loading = "SELECT id FROM braidway_run WHERE pipeline = 'ledger' AND state = 'running'";
    if let Ok(loading) = lines(database, loading).await {
        verdict.count("ledger: seen partly loaded during faults", loading.len());
    }
}

pub(super) async fn check(database: &Database, journal: &[Entry], verdict: &mut Verdict) -> Result {
    verdict.expect_none(BALANCES, lines(database, UNBALANCED).await?);
    // Each order's places 1 and 2 are rejected, and 3 to 9 are written.
    let misplaced = "
        WITH place (n) AS (VALUES (1), (2), (3), (4), (5), (6), (7), (8), (9))
        SELECT fate, item, 'is off by', sum(times) FROM (
            SELECT CASE WHEN n < 3 THEN 'rejected' ELSE 'written' END AS fate,
                   key || '/' || n AS item, -1 AS times
            FROM chaos_order, place WHERE kind = 'items'
            UNION ALL SELECT 'written', key || '/' || value, 1 FROM chaos_item
            UNION ALL SELECT 'rejected', reason, 1 FROM braidway_reject
            WHERE run_id IN (SELECT id FROM braidway_run WHERE pipeline = 'items')
        ) AS fates GROUP BY fate, item HAVING sum(times) <> 0";
    verdict.expect_none(ONCE, lines(database, misplaced).await?);
    let runs = "SELECT pipeline, written, rejected FROM braidway_run";
    for row in database.rows(runs).await? {
        verdict.count(&format!("{}: written", row[0]), row[1].parse()?);
        verdict.count(&format!("{}: rejected", row[0]), row[2].parse()?);
    }
    check_calls(database, journal, verdict).await
}

/// A call whose row was stored belonged to an attempt that was current from start to end. So those
/// calls must keep the limit in real time.
async fn check_calls(database: &Database, journal: &[Entry], verdict: &mut Verdict) -> Result {
    let stored = "SELECT call FROM chaos_item UNION ALL SELECT call FROM chaos_posting";
    let stored = lines(database, stored).await?;
    let stored = stored.iter().map(|call| call.parse());
    let stored: HashSet<i64> = stored.collect::<std::result::Result<_, _>>()?;
    let mut services = HashMap::<&str, HashMap<i64, &str>>::new();
    for entry in journal.iter().filter(|entry| stored.contains(&entry.key)) {
        let service = &*entry.detail;
        let open = services.entry(service).or_default();
        if entry.event == "answered" {
            open.remove(&entry.key);
            continue;
        }
        open.insert(entry.key, &entry.worker);
        let breach = format_args!("calls to the {service} at once: {open:?}");
        verdict.expect(LIMITED, open.len() <= CALLS, breach);
        verdict.count("calls under a shared limit", 1);
    }
    Ok(())
}
