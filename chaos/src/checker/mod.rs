//! Judges a run from the journal, the tables, and a history that its own triggers keep.
//!
//! Nothing here calls the engine. Most checks are a query for what must not exist.

pub(crate) mod events;
mod history;
mod keyed;
pub(crate) mod ledger;
pub(crate) mod limits;
mod orders;
pub(crate) mod periodic;
mod pipelines;
mod rows;
pub(crate) mod streams;
mod verdict;

use std::ops::Range;

pub(crate) use self::pipelines::audit;
use self::rows::{Job, lines};
use self::streams::Fed;
use self::verdict::BALANCES;
pub(crate) use self::verdict::Verdict;
use crate::error::Result;
use crate::journal::Entry;
use crate::sql::Database;

pub(crate) const ENOUGH: &str = "enough work is done to prove something";

/// A run proves nothing unless it has some of each.
const REQUIRED: [&str; 24] = [
    "actors restarted",
    "calls under a shared limit",
    "drilled jobs recovered",
    "folder: written",
    "items: written",
    "jobs: credit",
    "jobs: flow",
    "jobs: minute",
    "jobs: pay",
    "jobs: plain",
    "jobs: single",
    "jobs: straggle",
    "jobs: tick",
    "join: written",
    "late completions refused",
    "ledger: seen partly loaded during faults",
    "orders: abandoned",
    "pipelines: audits during faults",
    "pipelines: audits of order during faults",
    "starts under a limit",
    "topic: written",
    "waived: keys found stale",
    "waived: updates found out of order",
    "windows: written",
];

pub(crate) async fn prepare(database: &Database) -> Result {
    let (serial, triggers) = match database.is_postgres() {
        true => ("bigserial", include_str!("postgres.sql")),
        false => ("integer", include_str!("sqlite.sql")),
    };
    let tables = include_str!("tables.sql").replace("{serial}", serial);
    database.rows(&(tables + triggers)).await?;
    periodic::prepare(database).await
}

/// What must be done before the random faults begin, and is not.
pub(crate) async fn undrilled(database: &Database) -> Result<Vec<String>> {
    let sql = "VALUES ('hostage'), ('minute'), ('overtaken'), ('tick')
               EXCEPT SELECT kind FROM chaos_job WHERE state = 'completed'";
    let kinds = lines(database, sql).await?.into_iter();
    Ok(Vec::from_iter(
        kinds.map(|kind| format!("no {kind} job is completed")),
    ))
}

/// Says so until the first rows of the file have been written.
pub(crate) async fn unloaded(database: &Database) -> Result<Vec<String>> {
    let sql =
        "SELECT 'no row of the file is written' WHERE NOT EXISTS (SELECT 1 FROM chaos_posting)";
    lines(database, sql).await
}

/// The number of the latest event in the history.
pub(crate) async fn latest_event(database: &Database) -> Result<i64> {
    let sql = "SELECT coalesce(max(id), 0) FROM chaos_history";
    Ok(database.rows(sql).await?[0][0].parse()?)
}

/// Faults that stop all work test nothing, so they go on until ten jobs have been completed since
/// the event `since`, and several processes have read the topic and the folder.
pub(crate) async fn has_progressed(database: &Database, since: i64) -> bool {
    let sql = format!(
        "SELECT 1 FROM chaos_history WHERE id > {since} AND event = 'completed' LIMIT 1 OFFSET 9"
    );
    (database.rows(&sql).await).is_ok_and(|rows| !rows.is_empty())
        && (streams::unshared(database).await).is_ok_and(|inputs| inputs.is_empty())
}

/// The kinds of order that nobody has placed yet.
pub(crate) async fn unordered(database: &Database) -> Result<Vec<String>> {
    let sql = "VALUES ('credit'), ('flow'), ('items'), ('narrow'), ('paced'), ('pay'), ('plain'),
                      ('single'), ('straggle')
               EXCEPT SELECT kind FROM chaos_order";
    lines(database, sql).await
}

/// What is left to do, or to clear away. Periodic jobs never cease, so the latest do not count.
pub(crate) async fn unfinished(
    database: &Database,
    calm_since: i64,
    fed: Fed,
) -> Result<Vec<String>> {
    let sql = "
        SELECT 'job ' || id || ', ' || kind || ' in ' || queue || ', is ' || state, error
        FROM chaos_job
        WHERE state NOT IN ('completed', 'discarded', 'cancelled')
          AND NOT (kind IN ('tick', 'minute') AND key > (
              SELECT max(key) - 1000 FROM chaos_job WHERE kind = 'tick'))
        UNION ALL SELECT 'an item is in the inbox', item FROM braidway_inbox_item
        UNION ALL SELECT 'a chunk is on the edge', '' FROM braidway_chunk
        UNION ALL SELECT 'items wait for key group ' || key_group, '' FROM braidway_shuffle
        UNION ALL SELECT 'the run of ' || pipeline || ' is ' || state, error FROM braidway_run
        WHERE state <> CASE WHEN pipeline IN ('folder', 'items', 'join', 'windows') THEN 'running'
                            ELSE 'finished' END";
    let mut unfinished = lines(database, sql).await?;
    unfinished.extend(streams::behind(database, fed).await?);
    unfinished.extend(keyed::behind(database, fed).await?);
    // The workers' clock may be two seconds behind.
    let due = calm_since.max(periodic::now() - 4000);
    unfinished.extend(periodic::behind(database, due).await?);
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
        "braidway_compensation",
        "braidway_held",
        "braidway_inbox_item",
        "braidway_key_group WHERE worker IS NOT NULL",
        "braidway_lane",
        "braidway_permit",
        "braidway_process",
        "braidway_record WHERE job_id NOT IN (SELECT id FROM river_job)",
        "braidway_shuffle",
        "braidway_signal",
        "braidway_split WHERE NOT ended AND worker IS NOT NULL",
        "braidway_staged",
        "braidway_veto",
        "braidway_wait",
        "braidway_worker",
    ];
    let count = |rows: &str| {
        let name = rows.replace('\'', "");
        format!("SELECT count(*), 'in {name}' FROM {rows} HAVING count(*) > 0")
    };
    lines(database, &rows.map(count).join(" UNION ALL ")).await
}

/// `faults` is when they lasted, and `rows` the length of the ledger.
pub(crate) async fn check(
    database: &Database,
    journal: &[Entry],
    faults: &Range<i64>,
    rows: usize,
    fed: Fed,
    verdict: &mut Verdict,
) -> Result {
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
    periodic::check(&jobs, faults, verdict);
    pipelines::check(database, journal, verdict).await?;
    ledger::check(database, rows, verdict).await?;
    streams::check(database, fed, verdict).await?;
    keyed::check(database, fed, verdict).await?;
    check_workers(journal, verdict);

    let missing = Vec::from_iter(REQUIRED.iter().filter(|work| verdict.counted(work) == 0));
    let missing = missing.iter().map(|work| format!("no {work}"));
    verdict.expect_none(ENOUGH, missing);
    // The tables of a run that has failed are left as they are.
    if verdict.is_clean() {
        forge(database, fed, verdict).await?;
    }
    Ok(())
}

/// Falsifies the tables in one way after another. Checks that did not notice would prove nothing.
async fn forge(database: &Database, fed: Fed, verdict: &mut Verdict) -> Result {
    let mut before = Verdict::default();
    for (forgery, promise) in keyed::FORGERIES {
        database.rows(forgery).await?;
        let mut after = Verdict::default();
        after.expect_none(BALANCES, lines(database, pipelines::UNBALANCED).await?);
        keyed::check(database, fed, &mut after).await?;
        let is_noticed = after.broken(promise) > before.broken(promise);
        verdict.expect(
            "the checker notices a forgery",
            is_noticed,
            format_args!("{forgery}"),
        );
        verdict.count("forgeries noticed", usize::from(is_noticed));
        before = after;
    }
    Ok(())
}

/// An engine may give up over a panic in its own threads, and must then give that panic's message.
/// No other fault may stop it or its pipelines.
fn check_workers(journal: &[Entry], verdict: &mut Verdict) {
    let names_its_panic = |failure: &Entry| {
        let mut panics = journal.iter().filter(|entry| entry.event == "injected");
        panics.any(|Entry { worker, detail, .. }| {
            *worker == failure.worker
                && detail != "handler"
                && failure.detail.contains(&format!("injected in a {detail}"))
        })
    };
    let ends_a_run = |failure: &Entry| {
        let mut ends = ["folder", "items", "join", "ledger", "topic", "windows"].iter();
        ends.any(|name| failure.detail.contains(&format!("`{name}` stopped")))
    };
    for entry in journal {
        let breach = || [format!("{}: {}", entry.worker, entry.detail)];
        match &*entry.event {
            // One process's trouble must not fail the run that it shares with others.
            "failed" if ends_a_run(entry) => {
                verdict.expect_none("a run outlasts its processes", breach());
            }
            "failed" if names_its_panic(entry) => {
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
