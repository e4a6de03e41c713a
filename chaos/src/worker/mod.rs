//! An application that uses every feature at once, through the public API alone.
//!
//! It obeys lines on its standard input, and exits when that closes.

mod drills;
mod inserter;
mod jobs;
mod keyed;
mod panics;
mod pipeline;
mod state;
mod streams;
mod topic;

use std::ops::ControlFlow;
use std::sync::atomic::Ordering::Relaxed;

use braidway::batch::TransactionalOptions;
use braidway::maintenance::Maintenance;
use braidway::periodic::{PeriodicJob, Schedule};
use braidway::queue::QueueOptions;
use braidway::{Builder, Engine, Limit};
use tokio::sync::{mpsc, oneshot};
use tokio::time::sleep;

pub(crate) use self::state::Options;
use self::state::{PAUSE, QUIET, SECOND, SLOTS, is_quiet};
use crate::checker::limits::{CONCURRENCY, CONCURRENCY_PER_TENANT, RATE, TICK};
use crate::error::Result;
use crate::journal;

pub(crate) async fn run(options: Options) -> Result {
    journal::open(&options.journal, &format!("w{}", options.number))?;
    panics::install()?;
    let mut commands = commands();
    // An engine that gives up is replaced in the same process, so whatever it leaks stays.
    while serve(&options, &mut commands).await?.is_continue() {}
    journal::note("stopped", 0, "");
    // Exiting would close whatever has leaked.
    std::future::pending().await
}

/// Runs one engine until it gives up, or until the driver says that it is the last.
async fn serve(
    options: &Options,
    commands: &mut mpsc::Receiver<String>,
) -> Result<ControlFlow<()>> {
    let (engine, running) = loop {
        let start = async {
            let engine = builder(options).open(options.url.as_str()).await?;
            let running = engine.start().await?;
            Result::Ok((engine, running))
        };
        match start.await {
            Ok(started) => break started,
            Err(error) => eprintln!("w{} cannot start yet: {error}", options.number),
        }
        sleep(PAUSE).await;
    };
    journal::note("started", 0, "");
    panics::subscribe(&engine);
    let (stop, stopped) = oneshot::channel();
    let pipelines = tokio::spawn(pipeline::run(
        engine.clone(),
        options.inputs.clone(),
        options.number,
        stopped,
    ));
    let inserter = tokio::spawn(inserter::Inserter::new(&engine, options).run());
    if is_quiet() {
        inserter.abort();
    }

    let obey = async {
        while let Some(command) = commands.recv().await {
            match command.as_str() {
                "quiet" => {
                    inserter.abort();
                    QUIET.store(true, Relaxed);
                    panics::disarm();
                    journal::note("quiet", 0, "");
                }
                "rest" => pipeline::REST.notify_waiters(),
                "probe" => inserter::probe(&engine, &options.queue).await?,
                "hold" => {
                    let captor = options.number;
                    let insert = engine.insert(jobs::Hostage { key: 0, captor });
                    insert.queue(&options.queue).await?;
                }
                "overtake" => {
                    let insert = engine.insert(jobs::Overtaken { key: 0 });
                    insert.queue(&options.queue).await?;
                }
                "waive" => {
                    streams::waive(&engine, options.number).await?;
                    journal::note("waived", 0, "");
                }
                _ => break,
            }
        }
        Result::Ok(())
    };
    let next = tokio::select! {
        obeyed = obey => ControlFlow::Break(obeyed?),
        ended = running.stopped() => {
            journal::note("failed", 0, &format!("{ended:?}"));
            ControlFlow::Continue(())
        }
    };
    inserter.abort();
    drop(stop);
    pipelines.await?;
    if next.is_break() {
        running.stop().await?;
    }
    engine.close().await;
    Ok(next)
}

fn commands() -> mpsc::Receiver<String> {
    let (sender, receiver) = mpsc::channel(16);
    std::thread::spawn(move || {
        for line in std::io::stdin().lines().map_while(|line| line.ok()) {
            match line.strip_prefix("panic ") {
                Some(site) => panics::arm(site),
                None => drop(sender.blocking_send(line)),
            }
        }
        std::process::exit(0);
    });
    receiver
}

fn builder(options: &Options) -> Builder {
    let narrow = QueueOptions::new(4)
        .limit(Limit::new().concurrency(CONCURRENCY as _))
        .limit_per_key(
            "tenant",
            Limit::new().concurrency(CONCURRENCY_PER_TENANT as _),
        );
    let paced = QueueOptions::new(4).limit(Limit::new().rate(RATE as _, SECOND));
    let upkeep = Maintenance::new()
        .elect_interval(2 * PAUSE)
        .schedule_interval(SECOND);
    let ticks = PeriodicJob::new("tick", Schedule::every(TICK), |time| jobs::Tick {
        key: time.as_millisecond(),
    });
    let minutes = Schedule::cron("* * * * *").expect("a cron expression");
    let minutes = PeriodicJob::new("minute", minutes, |time| jobs::Minute {
        key: time.as_millisecond(),
    });
    drills::register(jobs::register(Engine::builder()), options.number)
        .transactional_worker(TransactionalOptions::new(8).queue("credits"), jobs::credit)
        .queue("default", 16)
        .queue("credits", 1)
        .queue("narrow", narrow)
        .queue("paced", paced)
        .queue(&options.queue, SLOTS)
        .periodic(ticks)
        .periodic(minutes)
        .maintenance(upkeep)
        .retry_policy(|_, _| Some(PAUSE))
        .lease(SECOND)
}
