//! Keeps every pipeline running. The two here only insert, and each has a durable edge and calls under
//! a limit that the processes share.

use std::path::{Path, PathBuf};
use std::pin::pin;
use std::time::Duration;

use braidway::pipeline::{Calls, Complete, SharedCalls, Status};
use braidway::{Csv, Engine, Inbox, Limit, Pipeline, Table};
use futures_util::FutureExt;
use futures_util::future::select;
use serde::{Deserialize, Serialize};
use tokio::sync::{Notify, oneshot};
use tokio::time::{sleep, timeout};

use super::state::{PAUSE, SECOND, is_quiet};
use super::{keyed, streams};
use crate::checker::ledger;
use crate::checker::limits::CALLS;
use crate::journal::note;

pub(super) const NAME: &str = "items";

/// Stops the pipelines for long enough that other processes take their work, as a deploy does.
pub(super) static REST: Notify = Notify::const_new();

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Item {
    pub(super) key: i64,
    pub(super) place: i64,
}

impl Item {
    fn unless_at(self, place: i64) -> Result<Self, String> {
        if self.place == place {
            return Err(format!("{}/{place}", self.key));
        }
        Ok(self)
    }
}

#[derive(Clone, Serialize, Deserialize)]
struct Posting {
    id: i64,
    amount: i64,
}

/// A row, and the call that it came from.
#[derive(Clone, Serialize)]
struct Called {
    key: i64,
    value: i64,
    call: i64,
}

/// One process alone could use up the limit.
fn calls<T>(service: &str) -> SharedCalls<T> {
    SharedCalls::new(service, Calls::new(2 * CALLS)).limit(Limit::new().concurrency(CALLS as _))
}

async fn call(service: &str, length: Duration, key: i64, value: i64) -> Called {
    let call = fastrand::i64(0..);
    note("dialled", call, service);
    sleep(length).await;
    note("answered", call, service);
    Called { key, value, call }
}

/// Of each order's ten items, one is filtered, and one is rejected on each side of the edge.
fn items(engine: &Engine) -> Pipeline<Called, Complete> {
    Pipeline::receive(&Inbox::<Item>::new(engine, NAME))
        .filter("sift", |item| item.place != 0)
        .try_map("validate", |item| item.unless_at(1))
        .durable("valid")
        .try_map_async("call", calls("shop"), async |item: Item| {
            let Item { key, place } = item.unless_at(2)?;
            Ok::<_, String>(call("shop", Duration::from_millis(10), key, place).await)
        })
        .write("store", Table::named("chaos_item"))
}

/// It is slow until the faults stop, so that they find it under way.
fn postings(file: &Path) -> Pipeline<Called, Complete> {
    Pipeline::read("ledger", Csv::<Posting>::open(file))
        .chunk_size(8)
        .filter("sift", |posting| posting.amount != 0)
        .try_map("validate", |posting| match posting.amount {
            ..0 => Err("the amount is negative"),
            _ => Ok(posting),
        })
        .durable_with_capacity("valid", 8)
        .try_map_async("call", calls("bank"), async |posting: Posting| {
            if posting.amount == ledger::DECLINED {
                return Err("the bank declines it");
            }
            let length = Duration::from_millis(if is_quiet() { 1 } else { 200 });
            Ok(call("bank", length, posting.id, posting.amount).await)
        })
        .write("store", Table::named("chaos_posting"))
}

pub(super) async fn run(
    engine: Engine,
    inputs: PathBuf,
    process: i64,
    stop: oneshot::Receiver<()>,
) {
    let (stop, file) = (stop.shared(), inputs.join("ledger.csv"));
    let ledger = async {
        // The driver writes it just before the faults begin.
        while !file.exists() {
            if timeout(PAUSE, stop.clone()).await.is_ok() {
                return;
            }
        }
        keep_running(&engine, || postings(&file), 1, stop.clone()).await;
    };
    let items = keep_running(&engine, || items(&engine), 4, stop.clone());
    let topic = keep_running(
        &engine,
        || streams::topic(&inputs, process),
        4,
        stop.clone(),
    );
    let folder = keep_running(
        &engine,
        || streams::folder(&inputs, process),
        4,
        stop.clone(),
    );
    let windows = keep_running(
        &engine,
        || keyed::windows(&inputs, process),
        4,
        stop.clone(),
    );
    let join = keep_running(&engine, || keyed::join(&inputs, process), 4, stop.clone());
    tokio::join!(items, ledger, topic, folder, windows, join);
}

async fn keep_running<T: Send + Sync + 'static>(
    engine: &Engine,
    pipeline: impl Fn() -> Pipeline<T, Complete>,
    workers: usize,
    stop: impl Future + Clone + Send,
) {
    let mut stopped = pin!(stop.clone());
    loop {
        let mut opened = false;
        let run = pipeline().run(engine).workers(workers);
        let stop_or_rest = select(Box::pin(stop.clone()), Box::pin(REST.notified()));
        let run = run
            .on_progress(|_| opened = true)
            .stop_on(stop_or_rest)
            .grace(PAUSE);
        let mut pause = PAUSE;
        match run.await {
            Ok(report) if report.status == Status::Stopped => pause = SECOND,
            Ok(_) => return,
            Err(error) if opened => note("failed", 0, &format!("a pipeline: {error:?}")),
            Err(error) => eprintln!("a pipeline cannot start yet: {error}"),
        }
        if timeout(pause, &mut stopped).await.is_ok() {
            return;
        }
    }
}
