//! Background jobs: an order and the job for its receipt commit together, a duplicate is kept out,
//! and a failure is tried again.
//!
//! Run it with `cargo run -p braidway-examples --example jobs`.

use std::time::Duration;

use braidway::job::Unique;
use braidway::{BoxError, Engine, EventKind, InsertOptions, Job, JobArgs, JobError};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
struct SendReceipt {
    order: i64,
}

impl JobArgs for SendReceipt {
    const KIND: &'static str = "send_receipt";

    fn insert_options(&self) -> InsertOptions {
        InsertOptions::new().unique(Unique::new().by_args())
    }
}

async fn send_receipt(job: Job<SendReceipt>) -> Result<(), JobError> {
    if job.args.order == 2 && job.row().attempt == 1 {
        let soon = Duration::from_millis(50);
        return Err(JobError::retry_after(soon, "the mail server is busy"));
    }
    // The count and the job's completion commit together, so a crash cannot count twice.
    let mut tx = job.engine().begin().await?;
    let count = tx.query("UPDATE orders SET receipts = receipts + 1 WHERE id = $1");
    count.bind(job.args.order).execute().await?;
    job.complete().tx(&mut tx).await?;
    Ok(tx.commit().await?)
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let folder = tempfile::tempdir()?;
    let file = folder.path().join("shop.db");
    let engine = Engine::builder().worker(send_receipt).open(&*file).await?;
    engine
        .define("CREATE TABLE orders (id bigint, receipts bigint)")
        .await?;

    for order in 1..=3 {
        let mut tx = engine.begin().await?;
        tx.query("INSERT INTO orders VALUES ($1, 0)")
            .bind(order)
            .execute()
            .await?;
        engine.insert(SendReceipt { order }).tx(&mut tx).await?;
        // Order 3 is rolled back, and its job with it.
        if order != 3 {
            tx.commit().await?;
        }
    }
    assert!(engine.insert(SendReceipt { order: 1 }).await?.duplicate);

    let mut events = engine.subscribe();
    let running = engine.start().await?;
    let mut seen = Vec::new();
    while seen.len() < 3 {
        let event = events.recv().await.ok_or("the engine is gone")?;
        println!(
            "{} attempt {}: {:?}",
            event.job.args, event.job.attempt, event.kind
        );
        seen.push((event.job.id.0, event.job.attempt, event.kind));
    }
    running.stop().await?;

    seen.sort_by_key(|&(id, attempt, _)| (id, attempt));
    let (completed, failed) = (EventKind::Completed, EventKind::Failed);
    assert_eq!(seen, [(1, 1, completed), (2, 1, failed), (2, 2, completed)]);
    let mut snapshot = engine.snapshot().await?;
    let receipts = snapshot.query("SELECT id, receipts FROM orders ORDER BY id");
    assert_eq!(receipts.fetch::<(i64, i64)>().await?, [(1, 1), (2, 1)]);
    Ok(())
}

#[test]
fn each_committed_order_gets_one_receipt() {
    main().unwrap();
}
