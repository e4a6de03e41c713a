//! The time from the call that inserts a job to its handler, on an idle queue in PostgreSQL.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::Result;
use braidway_benches::postgres::Postgres;
use braidway_benches::{Row, Unit};
use tokio::time::sleep;

use crate::backlog::Backlog;
use crate::by_hand::Ending;
use crate::child::{Child, Role};
use crate::queue::{NoOp, Queue, Setup};

const UNIT: Unit = Unit::Cost("ms");
const JOBS: u64 = 220;
/// The first jobs open connections and prepare statements, and are left out.
const WARM_UP: usize = 20;
/// Long enough for a queue to finish a job, pass its cooldown and fall idle.
const GAP: Duration = Duration::from_millis(6);

pub(crate) fn rows() -> Vec<Row> {
    let setups = [
        Setup::Ours(100),
        Setup::River(100),
        Setup::GraphileSingly,
        Setup::ByHand(Ending::Keep),
    ];
    let runs = setups.map(|setup| {
        Rc::new(Runs {
            setup,
            tails: RefCell::default(),
        })
    });
    let row = |name, figure: fn(&Runs) -> Result<f64>| {
        let [ours, river, graphile, by_hand] = runs.clone().map(|runs| move || figure(&runs));
        Row::new(name, UNIT, ours)
            .peer("riverqueue", river)
            .peer("graphile_worker", graphile)
            .limit(by_hand)
            .needs_postgres()
    };
    vec![
        row("latency", Runs::median).target(1.7),
        row("latency_p99", Runs::tail),
        Row::new("latency_remote", UNIT, || remote(Setup::Ours(100)))
            .peer("riverqueue", || remote(Setup::River(100)))
            .peer("graphile_worker", || remote(Setup::GraphileSingly))
            .needs_postgres(),
    ]
}

/// Lets the row of the 99th percentile use the runs that gave the medians.
struct Runs {
    setup: Setup,
    tails: RefCell<VecDeque<f64>>,
}

impl Runs {
    fn median(&self) -> Result<f64> {
        let sorted = measure(self.setup, async |queue, _| send(queue).await)?;
        self.tails.borrow_mut().push_back(percentile(&sorted, 99));
        Ok(percentile(&sorted, 50))
    }

    fn tail(&self) -> Result<f64> {
        loop {
            if let Some(tail) = self.tails.borrow_mut().pop_front() {
                return Ok(tail);
            }
            self.median()?;
        }
    }
}

/// The median when another process inserts.
fn remote(setup: Setup) -> Result<f64> {
    let sorted = measure(setup, async |_, url| {
        // A peer may be working on this task, which must not block.
        let url = url.to_owned();
        let sent = tokio::task::spawn_blocking(move || {
            let mut child = Child::spawn(Role::Send, setup, &url)?;
            child.begin()?;
            child.report()
        });
        sent.await?
    })?;
    Ok(percentile(&sorted, 50))
}

/// Inserts the jobs one by one, and gives the time of each call.
pub(crate) async fn send(queue: &Queue) -> Result<Vec<SystemTime>> {
    let mut times = Vec::new();
    for number in 1..=JOBS {
        sleep(GAP).await;
        times.push(SystemTime::now());
        queue.insert(NoOp { number }).await?;
    }
    Ok(times)
}

/// Gives the sorted latencies. The clock is the system's, which processes share.
fn measure(
    setup: Setup,
    send: impl AsyncFnOnce(&Queue, &str) -> Result<Vec<SystemTime>>,
) -> Result<Vec<f64>> {
    Postgres::run(async |database| {
        let backlog = Backlog::new(setup, JOBS);
        let handled = Arc::new(Mutex::new(vec![UNIX_EPOCH; JOBS as usize]));
        let (tally, times) = (backlog.clone(), handled.clone());
        let handler = move |job: &NoOp| {
            let now = SystemTime::now();
            times.lock().expect("no handler panics")[job.number as usize - 1] = now;
            tally.count(1, job.number);
        };
        let queue = setup.open(&database.url, Arc::new(handler)).await?;
        database.settle().await?;
        let sent = queue.work_during(async {
            // Time to start listening.
            sleep(Duration::from_millis(200)).await;
            let sent = send(&queue, &database.url).await?;
            backlog.finished(database).await?;
            Ok(sent)
        });
        let sent = sent.await?;
        queue.close().await;
        backlog.check(database).await?;

        let handled = handled.lock().expect("no handler panics");
        let mut latencies = Vec::new();
        for (sent, handled) in sent.iter().zip(handled.iter()).skip(WARM_UP) {
            latencies.push(handled.duration_since(*sent)?.as_secs_f64() * 1e3);
        }
        latencies.sort_by(f64::total_cmp);
        Ok(latencies)
    })
}

fn percentile(sorted: &[f64], percent: usize) -> f64 {
    sorted[(sorted.len() * percent).div_ceil(100) - 1]
}
