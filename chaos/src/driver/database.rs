//! Faults of the database and its machine.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Stdio;

use fastrand::Rng;
use sqlx::{Connection, SqliteConnection};
use tokio::process::Command;
use tokio::time::sleep;

use super::run::{LONG_STALL, Run, linger, until_none};
use crate::error::Result;

pub(super) async fn harm(run: &Run, mut rng: Rng) -> Result {
    let postgres = run.database.is_postgres();
    // Each comes once before any comes again, so that a short run has them all.
    let mut deck = Vec::new();
    let mut until_long_lock = rng.u32(10..30);
    loop {
        linger(&mut rng, if postgres { 4000 } else { 1200 }).await;
        if run.is_over() {
            return Ok(());
        }
        if deck.is_empty() {
            deck.extend(0..4);
            rng.shuffle(&mut deck);
        }
        match (deck.pop(), postgres) {
            (Some(0), _) => fill(run, &mut rng).await?,
            (Some(1), true) => restart(run, "fast", "restart PostgreSQL").await?,
            (Some(2), true) => restart(run, "immediate", "crash PostgreSQL").await?,
            (_, true) => {
                let end = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity
                           WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()";
                run.database.rows(end).await?;
                run.count("terminate every backend");
            }
            (Some(1), false) => {
                run.clock.set(rng.i64(-2..=2));
                run.count("step the machine's clock");
            }
            (_, false) => {
                until_long_lock = until_long_lock.checked_sub(1).unwrap_or(100);
                let long = until_long_lock == 0 && run.is_long();
                hold_write_lock(run, &mut rng, long).await?;
            }
        }
    }
}

async fn hold_write_lock(run: &Run, rng: &mut Rng, long: bool) -> Result {
    // Now and then for longer than SQLite's usual busy timeout.
    let most = if rng.u8(..20) == 0 { 8000 } else { 700 };
    let mut connection = SqliteConnection::connect(&run.database.url).await?;
    let begin = sqlx::raw_sql("BEGIN IMMEDIATE");
    if begin.execute(&mut connection).await.is_ok() {
        if long {
            run.count("hold the write lock beyond the deadlines");
            sleep(LONG_STALL).await;
        } else {
            run.count("hold the write lock");
            linger(rng, most).await;
        }
    }
    Ok(connection.close().await?)
}

async fn restart(run: &Run, mode: &str, fault: &str) -> Result {
    pg_ctl(run, &["restart", "--mode", mode]).await?;
    run.count(fault);
    revive(run).await
}

/// Waits for PostgreSQL, and starts it if it has given up, as it may on a full disk.
async fn revive(run: &Run) -> Result {
    let down = until_none(async || {
        let Err(error) = run.database.rows("SELECT 1").await else {
            return Ok(Vec::new());
        };
        if !pg_ctl(run, &["status"]).await? {
            pg_ctl(run, &["restart"]).await?;
        }
        Ok(vec![format!("PostgreSQL did not come back: {error}")])
    });
    down.await?.pop().map_or(Ok(()), |error| Err(error.into()))
}

async fn pg_ctl(run: &Run, arguments: &[&str]) -> Result<bool> {
    let (Some(program), Some(cluster)) = (&run.options.pg_ctl, &run.options.cluster) else {
        return Err("PostgreSQL needs --pg-ctl and --cluster".into());
    };
    let (owner, log) = (fs::metadata(cluster)?, run.options.folder.join("server"));
    let log = File::options().create(true).append(true).open(log)?;
    let mut command = Command::new(program);
    command.args(arguments).arg("--pgdata").arg(cluster);
    command.uid(owner.uid()).gid(owner.gid()).current_dir("/");
    command.env("LC_ALL", "C").stdin(Stdio::null());
    command.stdout(log.try_clone()?).stderr(log);
    Ok(command.status().await?.success())
}

async fn fill(run: &Run, rng: &mut Rng) -> Result {
    let Some(volume) = &run.options.volume else {
        return Ok(());
    };
    if !run.database.is_postgres() {
        // Otherwise the log has room of its own to write over.
        let truncate = "PRAGMA busy_timeout = 200; PRAGMA wal_checkpoint(TRUNCATE)";
        let _ = run.database.rows(truncate).await;
    }
    let ballast = volume.join("ballast");
    let path = ballast.clone();
    tokio::task::spawn_blocking(move || write_until_full(&path)).await??;
    run.count("fill the database's space");
    linger(rng, 1200).await;
    fs::remove_file(ballast)?;
    if run.database.is_postgres() {
        revive(run).await?;
    }
    Ok(())
}

fn write_until_full(path: &Path) -> Result {
    use std::io::Write;

    let (mut file, megabyte) = (File::create(path)?, vec![0; 1 << 20]);
    // The bound keeps a mistaken `--volume` from filling a real disk.
    let written: io::Result<()> = (0..512).try_for_each(|_| file.write_all(&megabyte));
    match written {
        Err(error) if error.kind() == ErrorKind::StorageFull => Ok(()),
        Err(error) => Err(error.into()),
        Ok(()) => Err(format!("{} is not on a small volume", path.display()).into()),
    }
}
