//! One suite of the store's promises, run on both databases.

mod connections;
mod inspecting;
mod limits;
mod loading;
mod managing;
mod processes;
mod queue;
mod shapes;
mod tables;
mod targets;
mod values;
mod workflows;

use std::time::Duration;

use braidway_store::{Access, Bookmark, JobRow, NewJob, Process, Session, Store};
use braidway_testbed::TestDatabase;

const LEASE: Duration = Duration::from_secs(3600);

async fn open(database: &TestDatabase) -> Store {
    let store = Store::open(database.url()).await.unwrap();
    store.migrate().await.unwrap();
    store
}

/// A session, and a process that is registered under the id `one`.
async fn registered(database: &TestDatabase) -> (Session<'static>, Process) {
    let mut session = open(database).await.session(Access::Write).await.unwrap();
    let process = Process::new("one");
    assert!(session.processes().register(&process, LEASE).await.unwrap());
    (session, process)
}

fn job() -> NewJob {
    NewJob::new("known", "default", "{}")
}

async fn claim(session: &mut Session<'_>, process: &Process, limit: usize) -> Vec<JobRow> {
    let kinds = ["known".to_owned()];
    session
        .attempts()
        .claim(&Bookmark::default(), process, "default", &kinds, limit)
        .await
        .unwrap()
}

async fn claim_new(session: &mut Session<'_>, process: &Process) -> JobRow {
    session.jobs().insert(&[job()]).await.unwrap();
    claim(session, process, 1).await.pop().unwrap()
}

async fn reread(session: &mut Session<'_>, job: &JobRow) -> JobRow {
    session.jobs().job(job.id).await.unwrap().unwrap()
}
