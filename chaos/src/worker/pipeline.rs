//! Of each order's ten items, one is filtered, and one is rejected on each side of a durable edge.

use std::pin::pin;
use std::time::Duration;

use braidway::pipeline::{Calls, SharedCalls};
use braidway::{Engine, Inbox, Limit, Pipeline, Table};
use futures_util::FutureExt;
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};

use super::PAUSE;
use crate::journal::note;

pub(super) const NAME: &str = "items";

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

pub(super) async fn run(engine: Engine, stop: oneshot::Receiver<()>) {
    let mut stop = pin!(stop.shared());
    loop {
        let calls = SharedCalls::new("service", Calls::new(8)).limit(Limit::new().concurrency(12));
        let mut opened = false;
        let run = Pipeline::receive(&Inbox::<Item>::new(&engine, NAME))
            .filter("sift", |item| item.place != 0)
            .try_map("validate", |item| item.unless_at(1))
            .durable("valid")
            .try_map_async("call", calls, async |item: Item| {
                sleep(Duration::from_millis(10)).await;
                item.unless_at(2)
            })
            .write("store", Table::named("chaos_item"))
            .run(&engine)
            .on_progress(|_| opened = true)
            .stop_on(stop.clone());
        match run.await {
            Ok(_) => return,
            Err(error) if opened => note("failed", 0, &format!("the pipeline: {error:?}")),
            Err(error) => eprintln!("the pipeline cannot start yet: {error}"),
        }
        if timeout(PAUSE, &mut stop).await.is_ok() {
            return;
        }
    }
}
