//! Every occurrence of a periodic job is inserted, and only once.

use std::ops::Range;
use std::time::SystemTime;

use super::limits::TICK;
use super::rows::{Job, lines};
use super::verdict::Verdict;
use crate::error::Result;
use crate::sql::Database;

const ONCE: &str = "each periodic occurrence is inserted once";

/// Each kind, the milliseconds between its occurrences, and how long before the faults it began.
const SCHEDULES: [(&str, i64, i64); 2] = [
    ("tick", TICK.as_millis() as i64, 0),
    ("minute", 60_000, 60_000),
];

/// The machine's true time, in milliseconds since 1970.
pub(crate) fn now() -> i64 {
    let elapsed = SystemTime::UNIX_EPOCH.elapsed();
    elapsed.expect("it is after 1970").as_millis() as i64
}

/// A short run may see no minute turn. So the cron job starts as if a deploy had stopped two
/// minutes ago, and has those to catch up on.
pub(super) async fn prepare(database: &Database) -> Result {
    let then = match database.is_postgres() {
        true => "now() - interval '2 minutes'",
        false => "datetime('now', '-2 minutes', 'subsec')",
    };
    let sql = format!("INSERT INTO braidway_periodic VALUES ('minute', 'an earlier one', {then})");
    database.rows(&sql).await?;
    Ok(())
}

/// The kinds that have yet to insert an occurrence that is due by `time`.
pub(crate) async fn behind(database: &Database, time: i64) -> Result<Vec<String>> {
    let behind = SCHEDULES.map(|(kind, interval, _)| {
        format!(
            "SELECT 'the periodic job {kind} is behind' WHERE NOT EXISTS (
                 SELECT 1 FROM chaos_job WHERE kind = '{kind}' AND key + {interval} > {time})"
        )
    });
    lines(database, &behind.join(" UNION ALL ")).await
}

pub(super) fn check(jobs: &[Job], faults: &Range<i64>, verdict: &mut Verdict) {
    for (kind, interval, head_start) in SCHEDULES {
        let occurrences = jobs.iter().filter(|job| job.kind == kind);
        let mut times = Vec::from_iter(occurrences.map(|job| job.key));
        times.sort_unstable();
        let (first, last) = (times.first(), times.last());
        let covered = first.is_some_and(|first| *first <= faults.start - head_start)
            && last.is_some_and(|last| last + interval > faults.end);
        let breach = format_args!("{kind} runs from {first:?} to {last:?}, faults in {faults:?}");
        verdict.expect(ONCE, covered, breach);
        for pair in times.windows(2) {
            let breach = format_args!("{kind} at {} follows {}", pair[1], pair[0]);
            verdict.expect(ONCE, pair[1] - pair[0] == interval, breach);
        }
    }
    for Job { key, .. } in jobs.iter().filter(|job| job.kind == "minute") {
        verdict.expect(ONCE, key % 60_000 == 0, format_args!("minute at {key}"));
    }
}
