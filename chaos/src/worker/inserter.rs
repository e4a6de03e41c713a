//! Places orders: a row of `chaos_order`, and its jobs or items in the same transaction.

use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::time::Duration;

use braidway::job::{AnyJob, Unique};
use braidway::{Engine, Inbox, Transaction};
use fastrand::Rng;
use tokio::time::{sleep, timeout};

use super::jobs::{Credit, Flow, Nudge, Pay, Plain, Probe, Single, Straggle};
use super::pipeline::{self, Item};
use super::state::{Options, PAUSE, SLOTS};
use crate::error::Result;
use crate::journal::note;

/// An order's key is its process's number times this, plus a count.
const KEYS: i64 = 10_000_000;

/// The count, which goes on when the process starts another engine.
static ORDERS: AtomicI64 = AtomicI64::new(0);

pub(super) struct Inserter {
    engine: Engine,
    queue: String,
    first_key: i64,
    key: i64,
    rng: Rng,
}

impl Inserter {
    pub(super) fn new(engine: &Engine, options: &Options) -> Self {
        Self {
            engine: engine.clone(),
            queue: options.queue.clone(),
            first_key: options.number * KEYS,
            key: 0,
            rng: Rng::with_seed(options.seed),
        }
    }

    pub(super) async fn run(mut self) {
        loop {
            self.key = self.first_key + ORDERS.fetch_add(1, Relaxed) + 1;
            // After an error the order may or may not stand, and the journal claims neither.
            let _ = timeout(Duration::from_secs(10), self.order()).await;
            sleep(PAUSE / 3).await;
        }
    }

    async fn order(&mut self) -> Result {
        let key = self.key;
        if self.rng.u8(..8) == 0 {
            note("offered", key, "");
            self.engine.insert(Plain { key, tenant: 0 }).await?;
            note("inserted", key, "");
            return Ok(());
        }
        let mut tx = self.engine.begin().await?;
        let (kind, amount) = self.fill(&mut tx).await?;
        let order = tx.query("INSERT INTO chaos_order VALUES ($1, $2, $3)");
        order.bind(key).bind(kind).bind(amount).execute().await?;
        if key % 7 == 2 {
            note("abandoned", key, "");
            return Ok(());
        }
        tx.commit().await?;
        note("committed", key, "");
        Ok(())
    }

    /// Gives the order's kind, and how many jobs or items it comes to.
    async fn fill(&mut self, tx: &mut Transaction) -> Result<(&'static str, i64)> {
        let (engine, key) = (&self.engine, self.key);
        let plain = |queue: &str, jobs| {
            let job = |n: i64| AnyJob::new(Plain { key, tenant: n % 2 }).queue(queue);
            (0..jobs).map(job).collect()
        };
        let (kind, jobs): (_, Vec<AnyJob>) = match key * 7 % 20 {
            0..2 => ("plain", plain("default", 3)),
            2 => ("plain", plain(&self.queue, 2)),
            3 => ("narrow", plain("narrow", 6)),
            4 => ("paced", plain("paced", 6)),
            5..9 => ("pay", vec![Pay { key }.into()]),
            9..11 => ("straggle", vec![Straggle { key }.into()]),
            11..13 => ("credit", {
                let job = |_| AnyJob::new(Credit { key }).queue("credits");
                (0..4).map(job).collect()
            }),
            13..15 => {
                // Processes of about the same age contend for the same few keys.
                let shared = -1 - (key / KEYS / 4 * 1000 + key % KEYS / 40);
                let insert = engine.insert(Single { key: shared });
                insert.unique(Unique::new().by_args()).tx(tx).await?;
                return Ok(("single", shared));
            }
            15..17 => {
                let flow = engine.insert(Flow { key }).tx(&mut *tx).await?.id.0;
                let delay = Duration::from_millis(self.rng.u64(..1000));
                let nudge = engine.insert(Nudge { key, flow }).delay(delay);
                nudge.tx(tx).await?;
                return Ok(("flow", 4));
            }
            _ => {
                let items = Vec::from_iter((0..10).map(|place| Item { key, place }));
                let inbox = Inbox::new(engine, pipeline::NAME);
                inbox.send_many(&items).tx(tx).await?;
                return Ok(("items", 10));
            }
        };
        let amount = jobs.len() as i64;
        engine.insert_many(jobs).tx(tx).await?;
        Ok((kind, amount))
    }
}

/// Inserts jobs that can only end together, so that they end only if no slot has leaked.
pub(super) async fn probe(engine: &Engine, queue: &str) -> Result {
    let probes = (0..SLOTS).map(|_| AnyJob::new(Probe { key: 0 }).queue(queue));
    engine.insert_many(probes).await?;
    Ok(())
}
