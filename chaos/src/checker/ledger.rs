//! The CSV file that the pipeline `ledger` loads, and what must become of each of its rows.

use std::collections::BTreeMap;
use std::fmt::Write;

use super::rows::lines;
use super::verdict::{BALANCES, ONCE, Verdict};
use crate::error::Result;
use crate::sql::Database;

/// The amount that the stage after the durable edge rejects.
pub(crate) const DECLINED: i64 = 13;

enum Fate {
    Written,
    Filtered,
    RejectedBy(&'static str),
}

/// The amount in the row with this id, which is on the line after.
fn row(id: usize) -> (String, Fate) {
    match id % 37 {
        3 => ("a lot".to_owned(), Fate::RejectedBy("ledger")),
        10 => ("0".to_owned(), Fate::Filtered),
        17 => ("-5".to_owned(), Fate::RejectedBy("validate")),
        24 => (DECLINED.to_string(), Fate::RejectedBy("call")),
        // Against the table's constraint.
        31 => ("1000000".to_owned(), Fate::RejectedBy("store")),
        _ => ((100 + 7 * id).to_string(), Fate::Written),
    }
}

pub(crate) fn text(rows: usize) -> String {
    (1..=rows).fold("id,amount\n".to_owned(), |mut text, id| {
        let _ = writeln!(text, "{id},{}", row(id).0);
        text
    })
}

pub(super) async fn check(database: &Database, rows: usize, verdict: &mut Verdict) -> Result {
    let mut surplus = BTreeMap::<String, i64>::new();
    let (mut written, mut rejected, mut filtered) = (0, 0, 0);
    for id in 1..=rows {
        match row(id) {
            (amount, Fate::Written) => {
                surplus.insert(format!("written {id} {amount}"), -1);
                written += 1;
            }
            (_, Fate::RejectedBy(stage)) => {
                surplus.insert(format!("{stage} {} rejected", id + 1), -1);
                rejected += 1;
            }
            (_, Fate::Filtered) => filtered += 1,
        }
    }
    let fates = "
        SELECT 'written', key, CAST(value AS text) FROM chaos_posting
        UNION ALL SELECT stage, line, 'rejected' FROM braidway_reject
        WHERE run_id IN (SELECT id FROM braidway_run WHERE pipeline = 'ledger')";
    for fate in lines(database, fates).await? {
        *surplus.entry(fate).or_default() += 1;
    }
    for (fate, times) in surplus {
        let breach = format_args!("ledger: `{fate}` is off by {times}");
        verdict.expect(ONCE, times == 0, breach);
    }

    let account = "SELECT state, read, added, written, rejected, filtered, held
                   FROM braidway_run WHERE pipeline = 'ledger'";
    let found = lines(database, account).await?;
    let wanted = [format!(
        "finished {rows} 0 {written} {rejected} {filtered} 0"
    )];
    let breach = format_args!("the ledger's is {found:?}, not {wanted:?}");
    verdict.expect(BALANCES, found == wanted, breach);
    Ok(())
}
