//! Millions of keys in a process of their own, which is this program started again: its peak memory, and
//! how soon a new one commits after it has been killed.

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use braidway::{Engine, Table};
use braidway_benches::program::{Running, output};
use braidway_benches::usage::peak_bytes;
use braidway_benches::{Row, Unit};
use serde::{Deserialize, Serialize};
use sqlx::SqliteConnection;

use crate::database::{RESULTS, connect, in_new_file};
use crate::input::Input;
use crate::windows::{Click, clicks, counts};

/// Holds a child's role, its database and the folder of its input, as JSON.
pub(crate) const VARIABLE: &str = "BRAIDWAY_BENCH_CHILD";

const COLUMNS: &[&str] = &["user_id"];
const KILLS: usize = 5;
/// Enough to leave work for each new process.
const RETURNS: i64 = 1_000_000;
const POLL: Duration = Duration::from_millis(5);

#[derive(Deserialize, Serialize)]
enum Role {
    /// Opens a window for each user, closes them all, and prints its peak memory.
    Count,
    /// Writes each user once. It prints a line when it has added a row and there are `rows`, and goes on.
    Distinct { rows: i64 },
}

#[derive(Serialize)]
struct Visitor {
    user_id: i64,
}

pub(crate) fn memory_row() -> Row {
    Row::new("ten_million_keys", Unit::Cost("MB"), peak)
        .once()
        .bound(300.0)
}

pub(crate) fn recovery_row(name: &'static str, keys: i64) -> Row {
    Row::new(name, Unit::Cost("s"), move || recovery(keys))
        .once()
        .bound(2.0)
}

fn peak() -> Result<f64> {
    let input = Input::visitors(10_000_000, 0)?;
    let (bytes, result) = in_new_file(COLUMNS, async |database| {
        output(&mut child(Role::Count, database, &input)?)
    })?;
    input.check(result)?;
    Ok(bytes.trim().parse::<f64>()? / 1e6)
}

/// The median time from the start of a process to its first new row, which commits with the state.
fn recovery(keys: i64) -> Result<f64> {
    let input = Input::visitors(keys, RETURNS)?;
    let (mut times, result) = in_new_file(COLUMNS, async |database| {
        let mut child = child(Role::Distinct { rows: keys }, database, &input)?;
        kill_at_line(&mut child)?;
        let times: Result<Vec<_>> = (0..KILLS).map(|_| kill_at_line(&mut child)).collect();
        output(child.stdout(Stdio::null()))?;
        times
    })?;
    input.check(result)?;
    times.sort();
    eprintln!("recoveries with {keys} keys: {times:.2?}");
    Ok(times[KILLS / 2].as_secs_f64())
}

/// Starts a child, kills it once it has printed a line, and gives the time until that line.
fn kill_at_line(child: &mut Command) -> Result<Duration> {
    let start = Instant::now();
    let mut running = Running(child.stdout(Stdio::piped()).spawn()?);
    let mut lines = BufReader::new(running.0.stdout.as_mut().context("no output")?);
    let length = lines.read_line(&mut String::new())?;
    ensure!(length > 0, "a child ended before it was killed");
    Ok(start.elapsed())
}

fn child(role: Role, database: &Path, input: &Input) -> Result<Command> {
    let task = serde_json::to_string(&(role, database, &input.folder))?;
    let mut command = Command::new(std::env::current_exe()?);
    command.env(VARIABLE, task);
    Ok(command)
}

#[tokio::main]
pub(crate) async fn work(task: &str) -> Result<()> {
    let (role, database, folder): (Role, PathBuf, PathBuf) = serde_json::from_str(task)?;
    let engine = Engine::open(&*database).await?;
    match role {
        Role::Count => {
            counts(&folder)
                .filter("once", |window| window.value == 1)
                .map("to row", |window| Visitor {
                    user_id: window.key,
                })
                .write("store", Table::named(RESULTS))
                .run(&engine)
                .await?;
            println!("{}", peak_bytes()?);
        }
        Role::Distinct { rows } => {
            let mut connection = connect(&database).await?;
            let awaited = rows.max(count(&mut connection).await? + 1);
            let run = clicks(&folder)
                .distinct("first", |click: &Click| click.user_id)
                .map("to row", |click| Visitor {
                    user_id: click.user_id,
                })
                .write("store", Table::named(RESULTS))
                .run(&engine);
            tokio::select! {
                report = run.into_future() => drop(report?),
                Err(error) = announce(&mut connection, awaited) => return Err(error),
            }
        }
    }
    engine.close().await;
    Ok(())
}

async fn announce(connection: &mut SqliteConnection, rows: i64) -> Result<()> {
    while count(connection).await? < rows {
        tokio::time::sleep(POLL).await;
    }
    println!();
    Ok(())
}

/// Rows are only added, so the last one's number counts them without a scan.
async fn count(connection: &mut SqliteConnection) -> Result<i64> {
    let query = sqlx::query_scalar("SELECT coalesce(max(rowid), 0) FROM results");
    Ok(query.fetch_one(connection).await?)
}
