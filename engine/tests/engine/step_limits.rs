//! What steps may not write: the results of a superseded attempt, and more than their limits.

use std::sync::Arc;
use std::time::Duration;

use braidway::{AttemptError, Engine, Error, Job, JobId, JobState, testing};
use braidway_store::{Access, Rescue, Store};
use braidway_testbed::{TestDatabase, on_both_databases};
use tokio::sync::Barrier;

use crate::effects::{gives, never};
use crate::job_steps::{LEDGER, book, history};
use crate::script::*;

on_both_databases!(
    a_rescue_decided_before_the_job_completed_changes_nothing,
    a_superseded_attempt_records_no_step_and_commits_no_write,
    a_huge_result_parks_its_job_and_small_ones_go_on,
    an_outcome_over_the_limit_is_replayed_once_the_limit_is_raised,
    a_job_that_outgrows_its_history_is_parked_until_the_limit_is_raised,
);

/// Waits until the rescuer would take the one running job for stuck, and gives its decision.
async fn pick(store: &Store) -> [Rescue; 1] {
    loop {
        let mut session = store.session(Access::Read).await.unwrap();
        if let Some(job) = session
            .maintenance()
            .stuck(Duration::ZERO, JobId(0), 1)
            .await
            .unwrap()
            .pop()
        {
            return [Rescue {
                job: job.id,
                state: JobState::Retryable,
                delay: Duration::ZERO,
                error: AttemptError::new(&job, "stuck"),
                metadata: serde_json::Map::new(),
            }];
        }
    }
}

async fn rescue(store: &Store, rescues: &[Rescue]) -> u64 {
    let mut session = store.session(Access::Write).await.unwrap();
    session
        .maintenance()
        .rescue(Duration::ZERO, rescues)
        .await
        .unwrap()
}

/// An engine whose first attempt at a job meets the test twice at `pause`, between two steps.
async fn pausing(database: &TestDatabase, pause: &Arc<Barrier>) -> (Engine, Store) {
    let pause = pause.clone();
    let work = move |job: Job<Script>| {
        let pause = pause.clone();
        async move {
            let attempt = job.row().attempt;
            job.step("before", gives(attempt)).await?;
            if attempt == 1 {
                pause.wait().await;
                pause.wait().await;
            }
            match (&*job.args.part, attempt) {
                ("plain", _) => job.step("after", gives(i32::from(attempt))).await?,
                _ => book(&job, "after", Ok(attempt.into())).await?,
            };
            Ok(())
        }
    };
    let engine = open(database, Engine::builder(), work).await;
    database.sql(LEDGER).await;
    (engine, Store::open(database.url()).await.unwrap())
}

async fn a_rescue_decided_before_the_job_completed_changes_nothing(database: &TestDatabase) {
    let pause = Arc::new(Barrier::new(2));
    let (engine, store) = pausing(database, &pause).await;
    let (completed, decision) = tokio::join!(play(&engine, "plain"), async {
        pause.wait().await;
        let decision = pick(&store).await;
        pause.wait().await;
        decision
    });

    assert_eq!(rescue(&store, &decision).await, 0);
    let job = engine.job(completed.id).await.unwrap().unwrap();
    assert_eq!((job.state, &job), (JobState::Completed, &completed));
    assert_eq!(history(&engine, job.id).await, ["before=1", "after=1"]);
}

async fn a_superseded_attempt_records_no_step_and_commits_no_write(database: &TestDatabase) {
    let pause = Arc::new(Barrier::new(2));
    let (engine, store) = pausing(database, &pause).await;
    for part in ["plain", "transactional"] {
        let id = insert(&engine, part).await;
        let (stale, ()) = tokio::join!(testing::work(&engine, id), async {
            pause.wait().await;
            assert_eq!(rescue(&store, &pick(&store).await).await, 1);
            // Another has claimed it, and has yet to reach the step.
            let claim =
                format!("UPDATE river_job SET state = 'running', attempt = 2 WHERE id = {id}");
            database.sql(&claim).await;
            pause.wait().await;
        });
        assert!(matches!(stale, Err(Error::Superseded(_))));
        assert_eq!(history(&engine, id).await, ["before=1"]);

        assert_eq!(rescue(&store, &pick(&store).await).await, 1);
        assert_eq!(replay(&engine, id).await.state, JobState::Completed);
        assert_eq!(history(&engine, id).await, ["before=1", "after=3"]);
    }
    assert_eq!(database.sql("SELECT * FROM ledger").await, ["after|3"]);
}

async fn a_huge_result_parks_its_job_and_small_ones_go_on(database: &TestDatabase) {
    let work = async |job: Job<Script>| {
        let result = "x".repeat(job.args.part.parse()?);
        job.step("render", gives(result)).await.map(drop)
    };
    let engine = open(database, Engine::builder(), work).await;
    for size in [1, 5_000_000, 2] {
        insert(&engine, &size.to_string()).await;
    }
    let running = engine.start().await.unwrap();
    let states = "SELECT state FROM river_job ORDER BY id";
    database
        .until(states, &["completed", "pending", "completed"])
        .await;
    running.stop().await.unwrap();

    let parked = engine.job(JobId(2)).await.unwrap().unwrap();
    let reason = "step `render`: its outcome is 5000012 bytes, over the limit of 4194304";
    assert!(
        matches!(errors(&parked)[..], [only] if only.contains(reason)),
        "{parked:?}"
    );

    let strict = open(database, Engine::builder().max_step_bytes(20), work).await;
    assert_eq!(play(&strict, "8").await.state, JobState::Completed);
    assert_eq!(play(&strict, "9").await.state, JobState::Pending);
}

async fn an_outcome_over_the_limit_is_replayed_once_the_limit_is_raised(database: &TestDatabase) {
    let diary = Diary::default();
    let limited = |bytes| {
        let diary = diary.clone();
        let work = move |job: Job<Script>| {
            let diary = diary.clone();
            async move {
                let render = job.step("render", || {
                    diary.note("render");
                    gives("x".repeat(100))()
                });
                Ok(job.set_output(&render.await?.len())?)
            }
        };
        open(database, Engine::builder().max_step_bytes(bytes), work)
    };
    let (strict, roomy) = (limited(50).await, limited(200).await);
    let id = play(&strict, "").await.id;
    strict.retry_job(id).await.unwrap();
    assert_eq!(replay(&strict, id).await.state, JobState::Pending);

    roomy.retry_job(id).await.unwrap();

    assert_eq!(metadata(&replay(&roomy, id).await)["output"], 100);
    assert_eq!(diary.take(), ["render"]);
}

async fn a_job_that_outgrows_its_history_is_parked_until_the_limit_is_raised(
    database: &TestDatabase,
) {
    let work = async |job: Job<Script>| {
        for step in ["a", "b", "c"] {
            job.step(step, gives(1)).await?;
        }
        job.step("a", never).await.map(drop)
    };
    let limited = |records, bytes| {
        open(
            database,
            Engine::builder().max_step_history(records, bytes),
            work,
        )
    };
    let roomy = limited(3, 36).await;
    // The last step does not begin, or else has run and is recorded.
    for (records, bytes, reason, recorded) in [
        (2, 36, "3 records, over the limit of 2", 2),
        (3, 35, "36 bytes, over the limit of 35", 3),
    ] {
        let job = play(&limited(records, bytes).await, "").await;
        assert_eq!(job.state, JobState::Pending);
        assert!(errors(&job)[0].contains(reason), "{job:?}");
        assert_eq!(
            history(&roomy, job.id).await,
            ["a=1", "b=1", "c=1"][..recorded]
        );
        roomy.retry_job(job.id).await.unwrap();
        assert_eq!(
            testing::work(&roomy, job.id).await.unwrap().state,
            JobState::Completed
        );
    }
}
