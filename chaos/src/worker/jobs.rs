//! The jobs. Each signs what it writes, so that the checker can tell which attempt wrote it.

use std::sync::Arc;
use std::time::Duration;

use braidway::batch::Item;
use braidway::{Builder, Connection, Job, JobArgs, JobError, JobId, Transaction};
use serde::{Deserialize, Serialize};
use tokio::sync::Barrier;
use tokio::time::sleep;

use super::panics;
use super::state::SLOTS;
use crate::journal::note;

macro_rules! kinds {
    ($($name:ident $kind:literal { $($field:ident),* })*) => {$(
        #[derive(Serialize, Deserialize)]
        pub(super) struct $name {
            pub(super) key: i64,
            $(pub(super) $field: i64,)*
        }

        impl JobArgs for $name {
            const KIND: &'static str = $kind;
        }
    )*};
}

kinds! {
    Plain "plain" { tenant }
    Pay "pay" {}
    Straggle "straggle" {}
    Credit "credit" {}
    Single "single" {}
    Flow "flow" {}
    Child "child" { place }
    Nudge "nudge" { flow }
    Tick "tick" {}
    Minute "minute" {}
    Probe "probe" {}
    Hostage "hostage" { captor }
    Overtaken "overtaken" {}
}

const EFFECT: &str = "INSERT INTO chaos_history (event, job_id, said) VALUES ('effect', $1, $2)";

pub(super) fn register(builder: Builder) -> Builder {
    let everyone = Arc::new(Barrier::new(SLOTS));
    builder
        .worker(|job: Job<Plain>| plain(job.args.key, job))
        .worker(|job: Job<Single>| plain(job.args.key, job))
        .worker(|job: Job<Tick>| plain(job.args.key, job))
        .worker(|job: Job<Minute>| plain(job.args.key, job))
        .worker(pay)
        .worker(straggle)
        .worker(flow)
        .worker(child)
        .worker(nudge)
        .worker(move |_: Job<Probe>| {
            let everyone = everyone.clone();
            async move {
                if everyone.wait().await.is_leader() {
                    note("whole", 0, "");
                }
                Ok::<(), JobError>(())
            }
        })
}

/// Tells this attempt from every other of its job.
fn signature<A>(job: &Job<A>) -> String {
    let row = job.row();
    let owner = row.attempted_by.last().expect("a running job has an owner");
    let claimed = row.attempted_at.expect("a running job was claimed");
    format!("@{owner}/{}/{}", row.attempt, claimed.as_millisecond())
}

/// Takes a while, so that faults find attempts under way, and sometimes fails.
async fn toil<A>(key: i64, job: &Job<A>) -> Result<(), JobError> {
    let signature = signature(job);
    let attempt = format!("{signature} {}", job.row().id);
    note("began", key, &attempt);
    panics::strike("handler");
    sleep(Duration::from_millis(fastrand::u64(..150))).await;
    note("ended", key, &attempt);
    match fastrand::u8(..20) {
        0 => Err(std::io::Error::other(signature).into()),
        _ => Ok(()),
    }
}

pub(super) async fn effect<A>(
    job: &Job<A>,
    mut tx: Connection<'_>,
    name: &str,
) -> Result<(), JobError> {
    let insert = tx.query(EFFECT).bind(job.row().id.0);
    let said = format!("{name}{}", signature(job));
    insert.bind(said).execute().await?;
    panics::strike("handler");
    Ok(())
}

pub(super) async fn finish<A>(job: &Job<A>, mut tx: Transaction) -> Result<(), JobError> {
    effect(job, (&mut tx).into(), "finish").await?;
    job.complete().tx(&mut tx).await?;
    Ok(tx.commit().await?)
}

async fn plain<A>(key: i64, job: Job<A>) -> Result<(), JobError> {
    toil(key, &job).await?;
    Ok(job.set_output(&signature(&job))?)
}

async fn pay(job: Job<Pay>) -> Result<(), JobError> {
    toil(job.args.key, &job).await?;
    finish(&job, job.engine().begin().await?).await
}

/// The first attempt fails, and leaves a task that tries to complete the job during the second.
/// So SQLite, where a frozen process keeps its jobs, has superseded attempts among the faults too.
async fn straggle(job: Job<Straggle>) -> Result<(), JobError> {
    note("began", job.args.key, &signature(&job));
    let first = job.row().attempt == 1;
    let late = async move {
        sleep(Duration::from_millis(400)).await;
        finish(&job, job.engine().begin().await?).await
    };
    if !first {
        return late.await;
    }
    tokio::spawn(late);
    Err(JobError::retry_after(Duration::ZERO, "left to a task"))
}

pub(super) async fn credit(items: Vec<Item<Credit>>, tx: &mut Transaction) -> Result<(), JobError> {
    for item in items {
        note("began", item.args.key, "");
        let insert = tx.query(EFFECT).bind(item.id.0);
        insert.bind("credit").execute().await?;
        panics::strike("handler");
    }
    Ok(())
}

async fn flow(job: Job<Flow>) -> Result<(), JobError> {
    let key = job.args.key;
    let draw = async || toil(key, &job).await.map(|()| fastrand::u32(..));
    let drawn = job.step("draw", draw).await?;
    note("drew", key, &drawn.to_string());
    job.transactional_step("reserve", async |tx| effect(&job, tx, "reserve").await)
        .await?;
    job.sleep("rest", Duration::from_millis(200)).await?;
    let heard = job.wait_for_signal("nudge", Duration::from_secs(86_400));
    let heard: Option<i64> = heard.await?;
    let children = (0..2).map(|place| Child { key, place });
    let places = job.children::<i64>("children", children).await?;
    if heard != Some(key) || !matches!(places[..], [Ok(0), Ok(1)]) {
        return Err(JobError::discard(format!("got {heard:?} and {places:?}")));
    }
    finish(&job, job.engine().begin().await?).await
}

async fn child(job: Job<Child>) -> Result<(), JobError> {
    toil(job.args.key, &job).await?;
    Ok(job.set_output(&job.args.place)?)
}

async fn nudge(job: Job<Nudge>) -> Result<(), JobError> {
    let Nudge { key, flow } = job.args;
    toil(key, &job).await?;
    let mut tx = job.engine().begin().await?;
    let signal = job.engine().signal(JobId(flow), "nudge", &key);
    signal.tx(&mut tx).await?;
    finish(&job, tx).await
}
