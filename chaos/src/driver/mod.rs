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

use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use braidway_testbed::{Proxy, SkewedClock};
use fastrand::Rng;
use futures_util::future::{join_all, try_join_all};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use self::process::Seat;
use crate::checker::streams::Fed;
use crate::checker::{self, Verdict, ledger, periodic};
use crate::sql::Database;
use crate::{Result, journal};

const WORKERS: usize = 3;

/// Far above what recovery needs; it only turns a hang into a violation.
const PATIENCE: Duration = Duration::from_secs(90);

/// Longer than the 30 s that the engine gives a call, and PostgreSQL an idle transaction.
const LONG_STALL: Duration = Duration::from_secs(35);

#[derive(clap::Args)]
pub(crate) struct Options {
    #[arg(long)]
    seed: u64,
    #[arg(long)]
    seconds: u64,
    #[arg(long)]
    faults: Option<usize>,
    #[arg(long)]
    url: String,
    /// For the journal, the pipelines' inputs and the workers' other files.
    #[arg(long)]
    folder: PathBuf,
    /// A tmpfs that holds the database and nothing else.
    #[arg(long)]
    volume: Option<PathBuf>,
    #[arg(long, requires = "cluster")]
    pg_ctl: Option<PathBuf>,
    /// The data folder of a PostgreSQL that may be crashed.
    #[arg(long)]
    cluster: Option<PathBuf>,
}

/// What the tracks share.
struct Run {
    options: Options,
    database: Database,
    /// The clock of all processes on SQLite, which share a machine.
    clock: SkewedClock,
    faults: Arc<Mutex<BTreeMap<String, usize>>>,
    /// When the random faults began.
    started: Mutex<Instant>,
    /// Whether enough work has been done since.
    progressed: AtomicBool,
}

impl Run {
    fn count(&self, fault: &str) {
        *self.faults.lock().entry(fault.to_owned()).or_default() += 1;
    }

    fn total(&self) -> usize {
        self.faults.lock().values().sum()
    }

    /// Whether `share` of the time, or of the faults, has been used.
    fn has_spent(&self, share: f64) -> bool {
        let Options {
            seconds, faults, ..
        } = self.options;
        faults.is_some_and(|most| self.total() as f64 >= most as f64 * share)
            || self.started.lock().elapsed().as_secs_f64() >= seconds as f64 * share
    }

    fn is_half_over(&self) -> bool {
        self.has_spent(0.5)
    }

    fn is_over(&self) -> bool {
        let stuck = self.started.lock().elapsed() > PATIENCE;
        self.has_spent(1.0) && (self.progressed.load(Relaxed) || stuck)
    }

    /// About how long the faults will last. At least four come in a second.
    fn seconds(&self) -> usize {
        let for_faults = self.options.faults.unwrap_or(usize::MAX) / 4;
        for_faults.min(self.options.seconds as usize)
    }

    /// Whether there is time for stalls that outlast the engine's deadlines.
    fn is_long(&self) -> bool {
        self.seconds() >= 120
    }

    /// Writes about what its slow stage can load during the faults, and is quick to load after.
    fn write_ledger(&self) -> Result<usize> {
        let rows = (self.seconds().min(500) + 5) * 10;
        let ledger = self.options.folder.join("ledger.csv");
        let draft = ledger.with_extension("draft");
        std::fs::write(&draft, ledger::text(rows))?;
        std::fs::rename(draft, ledger)?;
        Ok(rows)
    }

    fn journal(&self) -> PathBuf {
        self.options.folder.join("journal")
    }

    /// The living workers that have not noted `event`.
    fn silent(&self, seats: &[Seat<'_>], event: &str) -> Result<Vec<String>> {
        let mut journal = journal::read(&self.journal())?;
        journal.retain(|entry| entry.event == event);
        let names = seats.iter().map(Seat::name);
        let silent = names.filter(|name| !journal.iter().any(|entry| entry.worker == *name));
        Ok(silent
            .map(|name| format!("{name} is not {event}"))
            .collect())
    }

    async fn hear(&self, seats: &[Seat<'_>], event: &str) -> Result<Vec<String>> {
        until_none(async || self.silent(seats, event)).await
    }
}

/// Sleeps for up to `most` milliseconds.
async fn linger(rng: &mut Rng, most: u64) {
    sleep(Duration::from_millis(rng.u64(most / 10..most))).await;
}

/// Waits until `look` finds nothing, or gives what it still finds when patience runs out.
async fn until_none(mut look: impl AsyncFnMut() -> Result<Vec<String>>) -> Result<Vec<String>> {
    let give_up = Instant::now() + PATIENCE;
    loop {
        let found = look().await?;
        if found.is_empty() || Instant::now() > give_up {
            return Ok(found);
        }
        sleep(Duration::from_millis(200)).await;
    }
}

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
