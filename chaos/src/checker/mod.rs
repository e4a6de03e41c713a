//! Judges a run from the journal, the tables, and a history that its own triggers keep.
//!
//! Nothing here calls the engine. Most checks are a query for what must not exist.

mod history;
mod orders;
mod verdict;

use std::time::Duration;

pub(crate) use self::verdict::Verdict;
use crate::Result;
use crate::journal::Entry;
use crate::sql::Database;

/// The limits of the queue `narrow`.
pub(crate) const CONCURRENCY: usize = 3;
pub(crate) const CONCURRENCY_PER_TENANT: usize = 2;

/// The starts in a second of the queue `paced`.
pub(crate) const RATE: usize = 20;

/// The interval of the periodic job `tick`.
pub(crate) const TICK: Duration = Duration::from_millis(250);

pub(crate) const ENOUGH: &str = "enough work is done to prove something";
const BALANCES: &str = "every pipeline account balances";

/// A run proves nothing unless it has some of each.
const REQUIRED: [&str; 11] = [
    "jobs: credit",
    "jobs: flow",
    "jobs: pay",
    "jobs: plain",
    "jobs: single",
    "jobs: straggle",
    "jobs: tick",
    "orders: abandoned",
    "pipeline: audits during faults",
    "pipeline: items written",
    "starts under a limit",
];

struct Job {
    id: String,
    kind: String,
    queue: String,
    state: String,
    key: i64,
    tenant: String,
}

pub(crate) async fn prepare(database: &Database) -> Result {
    let (serial, triggers) = match database.is_postgres() {
        true => ("bigserial", include_str!("postgres.sql")),
        false => ("integer", include_str!("sqlite.sql")),
    };
    let tables = include_str!("tables.sql").replace("{serial}", serial);
    database.rows(&(tables + triggers)).await?;
    Ok(())
}

async fn lines(database: &Database, sql: &str) -> Result<Vec<String>> {
    let rows = database.rows(sql).await?;
    Ok(rows.iter().map(|row| row.join(" ")).collect())
}

/// The runs whose counts differ from each other, or from the rows that they count.
const UNBALANCED: &str = "
    SELECT 'read', read, 'written', written, 'rejected', rejected, 'filtered', filtered, 'held', held
    FROM braidway_run
    WHERE read + added <> written + rejected + filtered + held
       OR written <> (SELECT count(*) FROM chaos_item)
       OR rejected <> (SELECT count(*) FROM braidway_reject)
       OR held <> (SELECT coalesce(sum(items), 0) FROM braidway_chunk)
       OR read + (SELECT count(*) FROM braidway_inbox_item)
          <> (SELECT coalesce(sum(amount), 0) FROM chaos_order WHERE kind = 'items')";

/// Checks the account in one snapshot, if the database can be read just now.
pub(crate) async fn audit(database: &Database, verdict: &mut Verdict) {
    if let Ok(unbalanced) = lines(database, UNBALANCED).await {
        verdict.count("pipeline: audits during faults", 1);
        verdict.expect_none(BALANCES, unbalanced);
    }
}

/// Faults that stop all work test nothing, so some of it must be done while they last.
pub(crate) async fn check_progress(database: &Database, verdict: &mut Verdict) -> Result {
    let sql = "SELECT count(*) FROM river_job WHERE state = 'completed'";
    let completed = database.rows(sql).await?[0][0].parse()?;
    verdict.count("jobs completed during faults", completed);
    let breach = format_args!("{completed} jobs were completed during the faults");
    verdict.expect(ENOUGH, completed >= 10, breach);
    Ok(())
}

/// The kinds of order that nobody has placed yet.
pub(crate) async fn unordered(database: &Database) -> Result<Vec<String>> {
    let sql = "VALUES ('credit'), ('flow'), ('items'), ('narrow'), ('paced'), ('pay'), ('plain'),
                      ('single'), ('straggle')
               EXCEPT SELECT kind FROM chaos_order";
    lines(database, sql).await
}

/// What is left to do, or to clear away. Periodic jobs never cease, so the latest do not count.
pub(crate) async fn unfinished(database: &Database) -> Result<Vec<String>> {
    let sql = "
        SELECT 'job ' || id || ', ' || kind || ' in ' || queue || ', is ' || state, error
        FROM chaos_job
        WHERE state NOT IN ('completed', 'discarded', 'cancelled')
          AND id NOT IN (SELECT coalesce(source_job_id, 0) FROM braidway_run)
          AND NOT (kind IN ('tick', 'minute') AND key > (
              SELECT max(key) - 1000 FROM chaos_job WHERE kind = 'tick'))
        UNION ALL SELECT 'an item is in the inbox', item FROM braidway_inbox_item
        UNION ALL SELECT 'a chunk is on the edge', '' FROM braidway_chunk
        UNION ALL SELECT 'the run is ' || state, error FROM braidway_run WHERE state <> 'running'";
    let mut unfinished = lines(database, sql).await?;
    let now = match database.is_postgres() {
        true => "extract(epoch FROM now())",
        // The workers' clock may be two seconds behind.
        false => "unixepoch('subsec') - 2",
    };
    let behind = format!(
        "SELECT 'the periodic jobs are behind' WHERE NOT EXISTS (
             SELECT 1 FROM chaos_job WHERE kind = 'tick' AND key > ({now} - 2) * 1000)"
    );
    unfinished.extend(lines(database, &behind).await?);
    Ok(unfinished)
}

/// The connections that remain when every engine has been closed.
pub(crate) async fn connections(database: &Database) -> Result<Vec<String>> {
    let sql = match database.is_postgres() {
        true => {
            "SELECT state, query FROM pg_stat_activity
             WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()"
        }
        // Only the sole connection to a file can take it out of WAL mode.
        false => "PRAGMA busy_timeout = 0; PRAGMA journal_mode = DELETE",
    };
    match lines(database, sql).await {
        Ok(_) if !database.is_postgres() => Ok(Vec::new()),
        Ok(connections) => Ok(connections),
        Err(error) => Ok(vec![error.to_string()]),
    }
}

/// The rows that remain when everything has finished and every engine has stopped.
pub(crate) async fn orphans(database: &Database) -> Result<Vec<String>> {
    let rows = [
        "river_job WHERE state = 'running'",
        "braidway_child",
        "braidway_chunk",
        "braidway_held",
        "braidway_inbox_item",
        "braidway_lane",
        "braidway_permit",
        "braidway_process",
        "braidway_record WHERE job_id NOT IN (SELECT id FROM river_job)",
        "braidway_signal",
        "braidway_veto",
        "braidway_wait",
    ];
    let count = |rows: &str| {
        let name = rows.replace('\'', "");
        format!("SELECT count(*), 'in {name}' FROM {rows} HAVING count(*) > 0")
    };
    lines(database, &rows.map(count).join(" UNION ALL ")).await
}

pub(crate) async fn check(database: &Database, journal: &[Entry], verdict: &mut Verdict) -> Result {
    let sql = "SELECT id, kind, queue, state, key, tenant FROM chaos_job WHERE key IS NOT NULL";
    let mut jobs = Vec::new();
    for row in database.rows(sql).await? {
        let [id, kind, queue, state, key, tenant] = row.try_into().expect("six columns");
        verdict.count(&format!("jobs: {kind}"), usize::from(state == "completed"));
        let key = key.parse()?;
        jobs.push(Job {
            id,
            kind,
            queue,
            state,
            key,
            tenant,
        });
    }
    orders::check(database, journal, &jobs, verdict).await?;
    history::check(database, journal, &jobs, verdict).await?;
    check_periodic(&jobs, "tick", TICK.as_millis().try_into()?, verdict);
    check_periodic(&jobs, "minute", 60_000, verdict);
    check_pipeline(database, verdict).await?;
    check_workers(journal, verdict);

    let missing = Vec::from_iter(REQUIRED.iter().filter(|work| verdict.counted(work) == 0));
    let missing = missing.iter().map(|work| format!("no {work}"));
    verdict.expect_none(ENOUGH, missing);
    Ok(())
}

fn check_periodic(jobs: &[Job], kind: &str, interval: i64, verdict: &mut Verdict) {
    let occurrences = jobs.iter().filter(|job| job.kind == kind);
    let mut times = Vec::from_iter(occurrences.map(|job| job.key));
    times.sort_unstable();
    for pair in times.windows(2) {
        let breach = format_args!("{kind} at {} follows {}", pair[1], pair[0]);
        let kept = pair[1] - pair[0] == interval;
        verdict.expect("each periodic occurrence is inserted once", kept, breach);
    }
}

async fn check_pipeline(database: &Database, verdict: &mut Verdict) -> Result {
    verdict.expect_none(BALANCES, lines(database, UNBALANCED).await?);
    // Each order's places 1 and 2 are rejected, and 3 to 9 are written.
    let misplaced = "
        WITH place (n) AS (VALUES (1), (2), (3), (4), (5), (6), (7), (8), (9))
        SELECT fate, item, 'is off by', sum(times) FROM (
            SELECT CASE WHEN n < 3 THEN 'rejected' ELSE 'written' END AS fate,
                   key || '/' || n AS item, -1 AS times
            FROM chaos_order, place WHERE kind = 'items'
            UNION ALL SELECT 'written', key || '/' || place, 1 FROM chaos_item
            UNION ALL SELECT 'rejected', reason, 1 FROM braidway_reject
        ) AS fates GROUP BY fate, item HAVING sum(times) <> 0";
    let misplaced = lines(database, misplaced).await?;
    verdict.expect_none("each item is written or rejected once", misplaced);
    for row in database
        .rows("SELECT written, rejected FROM braidway_run")
        .await?
    {
        verdict.count("pipeline: items written", row[0].parse()?);
        verdict.count("pipeline: items rejected", row[1].parse()?);
    }
    Ok(())
}

/// An engine may give up over panics in its own threads, and must then say so. No other fault may
/// stop it or its pipeline.
fn check_workers(journal: &[Entry], verdict: &mut Verdict) {
    let was_panicked = |worker: &str| {
        let mut panics = journal.iter().filter(|entry| entry.event == "injected");
        panics.any(|entry| entry.worker == worker && entry.detail != "handler")
    };
    for entry in journal {
        let breach = || [format!("{}: {}", entry.worker, entry.detail)];
        match &*entry.event {
            // One process's trouble must not fail the run that it shares with others.
            "failed" if entry.detail.contains("`items` stopped") => {
                verdict.expect_none("a run outlasts its processes", breach());
            }
            "failed" if entry.detail.contains("panic") && was_panicked(&entry.worker) => {
                verdict.count("engines that gave up over panics", 1);
            }
            "failed" => verdict.expect_none("an engine outlasts its faults", breach()),
            "panicked" => verdict.expect_none("nothing panics unasked", breach()),
            "restarted" => verdict.count("actors restarted", 1),
            "refused" => verdict.count("late completions refused", 1),
            _ => {}
        }
    }
}
