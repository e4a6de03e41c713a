//! Cancels that reach children, and the order in which a family is undone.

use braidway::job::{AnyJob, Filter, Unique};
use braidway::replay::Step;
use braidway::testing::work;
use braidway::{Engine, Job, JobError, JobId, JobState};
use braidway_testbed::{TestDatabase, on_both_databases};

use super::{UNFINISHED, newest, undone, unfinished};
use crate::effects::gives;
use crate::script::*;
use crate::waiting::deaf;

on_both_databases!(
    a_cancel_reaches_descendants_but_no_job_that_another_awaits,
    a_discarded_parent_takes_its_children_with_it_only_if_it_is_compensated,
    a_running_child_is_cancelled_before_its_parent_is_compensated,
    descendants_end_and_are_compensated_before_their_ancestor,
    a_cancel_spares_the_compensation_of_another_workflow,
);

async fn state(engine: &Engine, id: JobId) -> JobState {
    engine.job(id).await.unwrap().unwrap().state
}

async fn a_cancel_reaches_descendants_but_no_job_that_another_awaits(database: &TestDatabase) {
    fn unique(part: &str) -> AnyJob {
        AnyJob::new(script(part)).unique(Unique::new().by_args())
    }
    let family = async |job: Job<Script>| {
        let children = match &*job.args.part {
            "first" => vec![unique("middle"), unique("shared"), unique("stranger")],
            "second" => vec![unique("shared")],
            _ => vec![AnyJob::new(script("leaf")); 20],
        };
        job.children::<()>("all", children).await.map(drop)
    };
    let engine = open(database, Engine::builder(), family).await;
    let stranger = engine.insert(unique("stranger")).await.unwrap().id;
    let (first, second) = (
        play(&engine, "first").await.id,
        play(&engine, "second").await.id,
    );
    let (middle, shared) = (JobId(first.0 + 1), JobId(first.0 + 2));
    work(&engine, middle).await.unwrap();
    assert_eq!(database.sql(UNFINISHED).await.len(), 25);

    engine.cancel_job(first).await.unwrap();
    let left = [stranger, shared, second].map(|id| id.to_string());
    assert_eq!(database.sql(UNFINISHED).await, left);
    assert_eq!(state(&engine, middle).await, JobState::Cancelled);

    engine.cancel_job(second).await.unwrap();
    assert_eq!(database.sql(UNFINISHED).await, [stranger.to_string()]);
}

async fn a_discarded_parent_takes_its_children_with_it_only_if_it_is_compensated(
    database: &TestDatabase,
) {
    let family = async |job: Job<Script>| {
        if job.args.part == "charged" {
            job.step(undone("charge"), gives(())).await?;
        }
        let _ = job.children::<()>("all", [script("child")]).await;
        Err(JobError::discard("no"))
    };
    let engine = open(database, Engine::builder(), family).await;
    for (part, child) in [
        ("plain", JobState::Available),
        ("charged", JobState::Cancelled),
    ] {
        assert_eq!(play(&engine, part).await.state, JobState::Discarded);
        let newest = "SELECT max(child_id) FROM braidway_child";
        let newest = JobId(database.sql(newest).await[0].parse().unwrap());
        assert_eq!(state(&engine, newest).await, child);
    }
}

async fn a_running_child_is_cancelled_before_its_parent_is_compensated(database: &TestDatabase) {
    let family = async |job: Job<Script>| match &*job.args.part {
        "parent" => {
            job.step(undone("charge"), gives(())).await?;
            job.children::<()>("all", [script("child")]).await.map(drop)
        }
        "child" => {
            let cancelled = job.cancelled().await;
            job.set_output(&job.engine().jobs(Filter::new()).await?.jobs.len())?;
            Err(cancelled)
        }
        _ => Ok(()),
    };
    let engine = open(database, deaf(), family).await;
    let parent = play(&engine, "parent").await.id;
    let running = engine.start().await.unwrap();
    let states = "SELECT state FROM river_job ORDER BY id";
    database.until(states, &["scheduled", "running"]).await;
    engine.cancel_job(parent).await.unwrap();
    database
        .until(states, &["cancelled", "cancelled", "completed"])
        .await;
    running.stop().await.unwrap();
    let child =
        format!("SELECT metadata ->> 'output' FROM river_job WHERE id > {parent} ORDER BY id");
    assert_eq!(database.sql(&child).await[0], "2");
}

async fn descendants_end_and_are_compensated_before_their_ancestor(database: &TestDatabase) {
    let family = async |job: Job<Script>| {
        let child = match &*job.args.part {
            "parent" => "child",
            "child" => "grandchild",
            "grandchild" => {
                let family = job.engine().jobs(Filter::new()).await?.jobs;
                let root = family.iter().map(|row| row.id).min().unwrap();
                job.engine().cancel_job(root).await?;
                let jobs = job.engine().jobs(Filter::new()).await?.jobs.len();
                assert_eq!(jobs, 3, "a compensation has started");
                return Ok(());
            }
            _ => return Ok(()),
        };
        job.step(undone(&job.args.part), gives(())).await?;
        job.children::<()>("all", [script(child)]).await.map(drop)
    };
    let engine = open(database, Engine::builder(), family).await;
    play(&engine, "parent").await;
    work(&engine, newest(database).await).await.unwrap();
    for next in ["undo child", "undo parent"] {
        let row = work(&engine, newest(database).await).await.unwrap();
        assert_eq!(errors(&row), [""; 0]);
        assert_eq!(unfinished(database).await, [next]);
    }
}

async fn a_cancel_spares_the_compensation_of_another_workflow(database: &TestDatabase) {
    let order = async |job: Job<Script>| {
        let refund = AnyJob::new(script("refund")).unique(Unique::new().by_args());
        if job.args.part == "watcher" {
            return job.children::<()>("all", [refund]).await.map(drop);
        }
        job.step(Step::new("charge").compensate(refund), gives(()))
            .await?;
        Err(JobError::discard("no"))
    };
    let engine = open(database, Engine::builder(), order).await;
    play(&engine, "order").await;
    let watcher = play(&engine, "watcher").await.id;
    engine.cancel_job(watcher).await.unwrap();
    assert_eq!(unfinished(database).await, ["refund"]);
}
