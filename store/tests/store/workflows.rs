use braidway_store::{
    COMPENSATED, ChildOutcomes, Fence, JobState, NewWait, RecordOwner, Settlement, StepOrder,
    Transition,
};
use braidway_testbed::on_both_databases;

use crate::*;

on_both_databases!(
    only_the_current_attempt_locks_or_extends_its_job,
    a_signal_wakes_the_job_that_waits_for_it,
    a_sleep_ends_when_time_is_brought_forward,
    cancelling_a_parent_cancels_its_children_and_starts_its_compensation,
);

const HOUR: Duration = Duration::from_secs(3600);

fn wait(kind: &'static str, signal: Option<&'static str>) -> NewWait<'static> {
    NewWait {
        step: "step",
        kind,
        signal,
        limit: HOUR,
    }
}

async fn suspend(session: &mut Session<'_>, job: &JobRow) {
    let mut tx = session.begin().await.unwrap();
    let suspension = [Settlement::new(job, Transition::Suspend)];
    assert_eq!(tx.attempts().settle(&suspension).await.unwrap(), 1);
    tx.commit().await.unwrap();
    assert_eq!(reread(session, job).await.state, JobState::Scheduled);
}

async fn only_the_current_attempt_locks_or_extends_its_job(database: &TestDatabase) {
    let (mut session, process) = registered(database).await;
    let job = claim_new(&mut session, &process).await;
    let fence = Fence::of(&job);
    assert!(session.attempts().lock_attempt(&fence).await.unwrap());
    assert!(session.attempts().extend(&fence, 2).await.unwrap());
    assert_eq!(reread(&mut session, &job).await.max_attempts, 3);

    let release = [Settlement::new(&job, Transition::Release)];
    session.attempts().settle(&release).await.unwrap();
    let next = session.attempts().claim_job("two", job.id).await.unwrap();
    let next = Fence::of(&next.unwrap());
    assert!(!session.attempts().lock_attempt(&fence).await.unwrap());
    assert!(!session.attempts().extend(&fence, 9).await.unwrap());
    assert!(session.attempts().lock_attempt(&next).await.unwrap());
}

async fn a_signal_wakes_the_job_that_waits_for_it(database: &TestDatabase) {
    let (mut session, process) = registered(database).await;
    let job = claim_new(&mut session, &process).await;
    let waits = [wait("signal", Some("go"))];
    let reached = session.workflows().reach_waits(job.id, &waits).await;
    let progress = &reached.unwrap()["step"];
    assert!(!progress.signalled && progress.left > HOUR / 2 && progress.left <= HOUR);
    suspend(&mut session, &job).await;

    let send = session.workflows().add_signal(job.id, "go", "1", 1);
    assert!(send.await.unwrap());
    let woken = session.workflows().wake_parents(&[job.id]).await;
    assert_eq!(woken.unwrap(), ["default"]);
    assert_eq!(claim(&mut session, &process, 1).await[0].id, job.id);
}

async fn a_sleep_ends_when_time_is_brought_forward(database: &TestDatabase) {
    let (mut session, process) = registered(database).await;
    let job = claim_new(&mut session, &process).await;
    let sleep = wait("sleep", None);
    let first = session.workflows().reach_wait(job.id, sleep).await.unwrap();
    assert!(first.is_new && !first.expired);
    suspend(&mut session, &job).await;
    assert_eq!(session.workflows().waits(job.id).await.unwrap().len(), 1);

    let moved = session.maintenance().bring_forward(2 * HOUR).await;
    assert_eq!(moved.unwrap(), ["default"]);
    let scheduled = session.maintenance().schedule(Duration::ZERO, 10).await;
    assert_eq!(scheduled.unwrap(), ["default"]);
    let again = session.workflows().reach_wait(job.id, sleep).await.unwrap();
    assert!(!again.is_new && again.expired);
}

async fn cancelling_a_parent_cancels_its_children_and_starts_its_compensation(
    database: &TestDatabase,
) {
    let (mut session, process) = registered(database).await;
    let parent = claim_new(&mut session, &process).await;
    let child = NewJob {
        metadata: r#"{"braidway:parent": 1}"#.to_owned(),
        ..job()
    };
    let child = session.jobs().insert(&[child]).await.unwrap()[0].id;
    let (id, undo) = (parent.id, NewJob::new("known", "undo", "{}"));
    let reach = session.workflows().reach_wait(id, wait("children", None));
    reach.await.unwrap();
    session
        .workflows()
        .adopt(id, "step", &[child])
        .await
        .unwrap();
    let plan = session
        .workflows()
        .plan_compensation(id, "step", StepOrder::Last(0), undo);
    plan.await.unwrap();
    suspend(&mut session, &parent).await;

    let mut tx = session.begin().await.unwrap();
    let locked = tx.jobs().lock_job(id).await.unwrap().unwrap();
    tx.jobs().cancel_job(locked).await.unwrap();
    tx.commit().await.unwrap();

    let children = session.workflows().children(id, "step", 1000).await;
    let ChildOutcomes::Finished(children) = children.unwrap() else {
        panic!("the child has not ended");
    };
    assert_eq!(children[0].state, Some(JobState::Cancelled));
    let records = session.workflows().records(RecordOwner::Job(id)).await;
    assert_eq!(records.unwrap()[0].0, COMPENSATED);
    let kinds = ["known".to_owned()];
    assert!(session.queues().outlook("undo", &kinds).await.unwrap().due);
}
