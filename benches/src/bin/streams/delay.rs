//! The time from an event until its row can be read, through an inbox and `distinct`, at 1,000 a second.
//!
//! An event's time is when it is due, so a send that holds up the next ones counts against us. The rows
//! are looked for every millisecond, which adds up to that much.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use braidway::{Engine, Inbox, Pipeline, Table};
use braidway_benches::{Row, Unit};
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;
use tokio::time::{Instant, MissedTickBehavior, interval, sleep_until, timeout};

use crate::database::{RESULTS, connect, in_new_file};
use crate::digest::Digest;

const GAP: Duration = Duration::from_millis(1);
const EVENTS: u32 = 11_000;
/// The first events meet a run that is still opening, and are left out.
const WARM_UP: u32 = 1_000;
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Deserialize, Serialize)]
struct Event {
    number: u32,
}

pub(crate) fn row(name: &'static str, percent: usize) -> Row {
    Row::new(name, Unit::Cost("ms"), move || percentile(percent)).once()
}

fn percentile(percent: usize) -> Result<f64> {
    let (mut delays, result) = in_new_file(&["number"], measure)?;
    let mut expected = Digest::default();
    (0..EVENTS).for_each(|number| expected.add(&[number.into()]));
    ensure!(result == expected, "expected {expected:?}, got {result:?}");
    delays.sort();
    Ok(delays[(delays.len() * percent).div_ceil(100) - 1].as_secs_f64() * 1e3)
}

async fn measure(database: &Path) -> Result<Vec<Duration>> {
    let engine = Engine::open(database).await?;
    let inbox = Inbox::<Event>::new(&engine, "events");
    let (traffic_goes_on, traffic_ended) = oneshot::channel::<()>();
    let run = Pipeline::receive(&inbox)
        .distinct("first", |event: &Event| event.number)
        .write("store", Table::named(RESULTS))
        .run(&engine)
        .stop_on(traffic_ended);
    let traffic = async {
        let start = Instant::now();
        let both = async { tokio::try_join!(send(&inbox, start), watch(database, start)) };
        let ((), delays) = timeout(PATIENCE, both)
            .await
            .context("some rows never came")??;
        drop(traffic_goes_on);
        anyhow::Ok(delays)
    };
    let (_, delays) = tokio::try_join!(async { Ok(run.await?) }, traffic)?;
    engine.close().await;
    Ok(delays)
}

/// Each send takes all of the events that are due.
async fn send(inbox: &Inbox<Event>, start: Instant) -> Result<()> {
    let mut next = 0;
    while next < EVENTS {
        sleep_until(start + GAP * next).await;
        let now = Instant::now();
        let due = (next..EVENTS).take_while(|&number| start + GAP * number <= now);
        let events = Vec::from_iter(due.map(|number| Event { number }));
        inbox.send_many(&events).await?;
        next += events.len() as u32;
    }
    Ok(())
}

async fn watch(database: &Path, start: Instant) -> Result<Vec<Duration>> {
    let mut connection = connect(database).await?;
    let (mut seen, mut delays) = (0, Vec::new());
    let mut ticks = interval(GAP);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
    while seen < EVENTS {
        ticks.tick().await;
        let query = sqlx::query_scalar("SELECT number FROM results WHERE rowid > ?").bind(seen);
        let numbers: Vec<u32> = query.fetch_all(&mut connection).await?;
        let now = Instant::now();
        seen += numbers.len() as u32;
        let counted = numbers.into_iter().filter(|&number| number >= WARM_UP);
        delays.extend(counted.map(|number| now - (start + GAP * number)));
    }
    Ok(delays)
}
