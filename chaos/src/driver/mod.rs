//! Starts the workers, injects faults until the time is up, lets the work finish, and reports.
//!
//! Faults come on several tracks at once: one for each process, one for each process's network,
//! and one for the database. The seed fixes each track's faults and their lengths. How they
//! interleave with the work is up to the machine.

mod database;
mod drills;
mod feed;
mod network;
mod process;
mod run;

use std::fmt::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use braidway_testbed::{Proxy, SkewedClock};
use fastrand::Rng;
use futures_util::future::{join_all, try_join_all};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use self::process::Seat;
pub(crate) use self::run::Options;
use self::run::{Run, WORKERS, until_none};
use crate::checker::streams::Fed;
use crate::checker::{self, Verdict, periodic};
use crate::error::Result;
use crate::journal;
use crate::sql::Database;

pub(crate) async fn run(options: Options) -> Result {
    let mut rng = Rng::with_seed(options.seed);
    let run = Run {
        database: Database {
            url: options.url.clone(),
        },
        clock: SkewedClock::new(options.folder.join("clock"), 0),
        faults: Arc::default(),
        started: Mutex::new(Instant::now()),
        progressed: AtomicBool::new(false),
        options,
    };
    let database = &run.database;
    braidway::Engine::open(&*database.url).await?.close().await;
    checker::prepare(database).await?;
    std::fs::write(run.journal(), "")?;

    let proxy = |_| database.is_postgres().then(|| Proxy::start(&database.url));
    let proxies: [_; WORKERS] = std::array::from_fn(proxy);
    let seat = |(index, proxy): (_, &Option<Proxy>)| {
        let url = proxy.as_ref().map_or(&*database.url, Proxy::url);
        Seat::new(&run, index, url, rng.fork())
    };
    let seats = proxies.iter().enumerate().map(seat);
    let mut seats = seats.collect::<Result<Vec<_>>>()?;
    let mut verdict = Verdict::default();
    verdict.expect_none("workers start", run.hear(&seats, "started").await?);
    verdict.expect_none(
        "each drill succeeds",
        drills::perform(&run, &mut seats).await?,
    );

    let rows = run.write_ledger()?;
    let unloaded = until_none(async || checker::unloaded(database).await);
    verdict.expect_none(checker::ENOUGH, unloaded.await?);

    let since = checker::latest_event(database).await?;
    let (started, first_fault) = (Instant::now(), periodic::now());
    *run.started.lock() = started;
    let networks = proxies.iter().flatten();
    let networks = join_all(networks.map(|proxy| network::harm(&run, proxy, rng.fork())));
    let audits = async {
        while !run.is_over() {
            checker::audit(database, &mut verdict).await;
            if !run.progressed.load(Relaxed) && checker::has_progressed(database, since).await {
                run.progressed.store(true, Relaxed);
            }
            sleep(Duration::from_millis(250)).await;
        }
    };
    let (processes, storage, fed, ..) = tokio::join!(
        try_join_all(seats.iter_mut().map(Seat::harm)),
        database::harm(&run, rng.fork()),
        feed::feed(&run, rng.fork()),
        networks,
        audits,
    );
    let fed = processes.and(storage).and(fed)?;
    let (stormy, faults) = (started.elapsed(), first_fault..periodic::now());
    if !run.progressed.load(Relaxed) {
        let breach = "the faults saw fewer than ten jobs completed, or an input with one reader";
        verdict.expect_none(checker::ENOUGH, [breach.to_owned()]);
    }

    wind_down(&run, &mut seats, faults.end, fed, &mut verdict).await?;
    let calm = started.elapsed() - stormy;
    let journal = journal::read(&run.journal())?;
    checker::check(database, &journal, &faults, rows, fed, &mut verdict).await?;

    let name = ["SQLite", "PostgreSQL"][usize::from(database.is_postgres())];
    let (seed, total) = (run.options.seed, run.total());
    let mut report =
        format!("{name}, seed {seed}: {total} faults in {stormy:.0?}, then {calm:.0?} to finish\n");
    for (fault, count) in &*run.faults.lock() {
        writeln!(report, "{count:>8}  {fault}")?;
    }
    if run.options.faults.is_some_and(|wanted| total < wanted) {
        verdict.expect_none("enough faults", [format!("only {total}")]);
    }
    println!("{report}{verdict}");
    if verdict.is_clean() {
        Ok(())
    } else {
        Err(format!("the run on {name} failed").into())
    }
}

/// With no more faults and no more orders, everything must finish, and leave nothing behind.
async fn wind_down(
    run: &Run,
    seats: &mut [Seat<'_>],
    calm_since: i64,
    fed: Fed,
    verdict: &mut Verdict,
) -> Result {
    const FINISHES: &str = "everything finishes once the faults stop";
    let database = &run.database;
    let unordered = until_none(async || checker::unordered(database).await);
    verdict.expect_none(checker::ENOUGH, unordered.await?);
    for seat in &mut *seats {
        seat.say("quiet").await;
    }
    let unfinished = until_none(async || {
        seats.iter_mut().try_for_each(Seat::revive)?;
        let mut unfinished = run.silent(seats, "quiet")?;
        unfinished.extend(checker::unfinished(database, calm_since, fed).await?);
        Ok(unfinished)
    });
    let unfinished = unfinished.await?;
    if !unfinished.is_empty() {
        verdict.expect_none(FINISHES, unfinished);
        return Ok(());
    }
    for (command, event, promise) in [
        ("probe", "whole", "no slot leaks"),
        ("stop", "stopped", FINISHES),
    ] {
        for seat in &mut *seats {
            seat.say(command).await;
        }
        verdict.expect_none(promise, run.hear(seats, event).await?);
    }
    let connections = until_none(async || checker::connections(database).await);
    verdict.expect_none("no connection leaks", connections.await?);
    verdict.expect_none("no row is orphaned", checker::orphans(database).await?);
    Ok(())
}
