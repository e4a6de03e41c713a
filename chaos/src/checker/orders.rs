//! What was committed is done, and nothing else is.

use std::collections::{HashMap, HashSet};

use super::rows::{Job, lines};
use super::verdict::Verdict;
use crate::error::Result;
use crate::journal::Entry;
use crate::sql::Database;

const COMMITTED: &str = "every committed insert is completed";
const ROLLED_BACK: &str = "no insert that was rolled back exists or runs";

pub(super) async fn check(
    database: &Database,
    journal: &[Entry],
    jobs: &[Job],
    verdict: &mut Verdict,
) -> Result {
    let mut found = HashMap::<i64, i64>::new();
    for job in jobs {
        *found.entry(job.key).or_default() += 1;
    }
    // How many jobs each key should have.
    let mut wanted = HashMap::<i64, i64>::new();
    for row in database
        .rows("SELECT key, kind, amount FROM chaos_order")
        .await?
    {
        let (key, amount) = (row[0].parse()?, row[2].parse()?);
        match &*row[1] {
            "items" => wanted.insert(key, 0),
            // Its amount is the key that it shares with other orders.
            "single" => {
                let duplicate = wanted.insert(amount, 1).is_some();
                verdict.count("unique duplicates kept out", duplicate.into());
                wanted.insert(key, 0)
            }
            _ => wanted.insert(key, amount),
        };
    }
    for Entry { event, key, .. } in journal {
        let stands = wanted.contains_key(key);
        match &**event {
            "committed" => verdict.expect(COMMITTED, stands, format_args!("order {key} is lost")),
            "abandoned" => verdict.expect(ROLLED_BACK, !stands, format_args!("order {key} stands")),
            // An insert with no transaction, and so far no answer.
            "offered" if found.contains_key(key) => {
                wanted.insert(*key, 1);
                continue;
            }
            "inserted" => drop(wanted.insert(*key, 1)),
            _ => continue,
        }
        verdict.count(&format!("orders: {event}"), 1);
    }
    for (key, wanted) in &wanted {
        let found = found.get(key).unwrap_or(&0);
        let breach = format_args!("order {key} has {found} jobs, not {wanted}");
        verdict.expect(
            "an order has each of its jobs once",
            found == wanted,
            breach,
        );
    }

    let began = journal.iter().filter(|entry| entry.event == "began");
    let began: HashSet<_> = began.map(|entry| entry.key).collect();
    // Probes and drills have the key 0.
    let ordered = |job: &&Job| !matches!(&*job.kind, "tick" | "minute") && job.key != 0;
    for Job { id, state, key, .. } in jobs.iter().filter(ordered) {
        let breach = format_args!("job {id} has no order");
        verdict.expect(ROLLED_BACK, wanted.contains_key(key), breach);
        let breach = format_args!("job {id} is {state}");
        verdict.expect(COMMITTED, state == "completed", breach);
        let breach = format_args!("job {id} never ran");
        verdict.expect(COMMITTED, began.contains(key), breach);
    }
    for key in began {
        let breach = format_args!("order {key} ran");
        verdict.expect(ROLLED_BACK, found.contains_key(&key), breach);
    }
    let failed = "SELECT kind, id, state, error FROM chaos_job
                  WHERE state IN ('discarded', 'cancelled')";
    verdict.expect_none("no job is given up", lines(database, failed).await?);
    Ok(())
}
