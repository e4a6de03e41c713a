use std::num::NonZeroUsize;

use braidway_admission::{Call, Endpoint, Inbox, InboxOptions, Outcome as Resolved, Request};
use braidway_store::{Cleanable, JobRow, JobState, NewJob};
use braidway_testbed::{TestDatabase, on_both_databases};
use futures_util::future::BoxFuture;
use futures_util::{FutureExt, poll};
use jiff::Timestamp;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use crate::jobs::database::*;
use crate::{
    Cancellation, Candidacy, Cleaning, Duties, Execution, Handler, Outcome, QueueSettings,
    Registrar, Report, Settings,
};

on_both_databases!(
    no_actor_reaches_the_database_outside_admission,
    a_result_that_meets_a_full_queue_is_stored_when_there_is_room,
);

const OFTEN: Duration = Duration::from_millis(20);

#[derive(Default)]
struct Application {
    working: Notify,
    finish: Notify,
    /// Told whenever a round of reindexing is about to begin.
    reindexing: Notify,
}

impl Handler for Application {
    fn work(&self, _: Arc<JobRow>, _: Cancellation) -> BoxFuture<'_, Report> {
        self.working.notify_one();
        self.finish
            .notified()
            .map(|()| Outcome::Success.into())
            .boxed()
    }

    fn timeout(&self, _: &JobRow) -> Option<Duration> {
        None
    }
}

impl Duties for Application {
    fn lead(&self, ended: CancellationToken) -> BoxFuture<'_, ()> {
        ended.cancelled_owned().boxed()
    }

    fn knows(&self, _: &str) -> bool {
        true
    }

    fn next_reindex(&self, time: Timestamp) -> Option<Timestamp> {
        self.reindexing.notify_one();
        Some(time + 5 * OFTEN)
    }
}

fn queue(name: &str) -> QueueSettings {
    QueueSettings {
        name: name.into(),
        kinds: vec!["work".into()],
        workers: NonZeroUsize::MIN,
        poll_interval: OFTEN,
        transactional: Vec::new(),
        delete_completed: false,
        limits: Default::default(),
    }
}

async fn store_with_a_job(database: &TestDatabase) -> Store {
    let store = Store::open(database.url()).await.unwrap();
    store.migrate().await.unwrap();
    let mut session = store.session(Access::Write).await.unwrap();
    session
        .jobs()
        .insert(&[NewJob::new("work", "default", "{}")])
        .await
        .unwrap();
    store
}

async fn start(store: &Store, leads: bool) -> (Execution, Arc<Application>) {
    let application = Arc::<Application>::default();
    let candidacy = Candidacy {
        elect_interval: OFTEN,
        rescue_interval: OFTEN,
        rescue_age: Duration::from_hours(1),
        cleanings: vec![Cleaning {
            litter: Cleanable::Jobs {
                state: JobState::Completed,
            },
            retention: Duration::ZERO,
            interval: OFTEN,
        }],
        indexes: vec!["no_such_index".into()],
        reindex_timeout: DEADLINE,
        duties: application.clone(),
    };
    let settings = Settings {
        queues: vec![queue("default")],
        poll_only: false,
        schedule_interval: OFTEN,
        candidacy: leads.then_some(candidacy),
        subscribers: Default::default(),
    };
    let registrar = Registrar::new(store, "test", Duration::from_secs(15));
    let presence = registrar.presence().await.unwrap();
    let execution = Execution::start(presence, settings, application.clone());
    (execution.await.unwrap(), application)
}

async fn no_actor_reaches_the_database_outside_admission(database: &TestDatabase) {
    let store = store_with_a_job(database).await;
    let before = store.requests();

    let (execution, application) = start(&store, true).await;
    application.finish.notify_one();
    // Claimed, completed, and cleaned away by an elected leader.
    database
        .until("SELECT count(*) FROM river_job", &["0"])
        .await;
    for _ in 0..3 {
        application.reindexing.notified().await;
    }
    while !execution.health().is_listening() {
        tokio::time::sleep(OFTEN).await;
    }
    assert!(execution.under_way().any(|(label, _)| label == "listener"));
    assert!(execution.add_queue(queue("other")).await.unwrap());
    assert!(execution.remove_queue("other").await);
    execution.request_resign().await.unwrap();
    execution.stop();
    execution.ended().await.unwrap();

    assert_eq!(execution.under_way().count(), 0);
    let admitted = &execution.resources.database.siblings.admitted;
    assert_eq!(store.requests() - before, admitted.load(Relaxed));
}

async fn a_result_that_meets_a_full_queue_is_stored_when_there_is_room(database: &TestDatabase) {
    let store = store_with_a_job(database).await;
    let (execution, application) = start(&store, false).await;
    application.working.notified().await;
    let runtimes = &execution.resources.database.siblings.runtimes;
    let runtimes = Vec::from_iter(runtimes.lock().iter().filter_map(Weak::upgrade));
    let jobs = runtimes
        .iter()
        .find(|runtime| runtime.options().name == "jobs");
    let roomy = InboxOptions {
        capacity: 65_536,
        ..InboxOptions::default()
    };
    let rival = Endpoint::new(jobs.unwrap(), &Inbox::new(roomy).unwrap());

    // Requests that are never polled again keep their slots, and their turns in the queue.
    let mut crowd = Vec::new();
    let hog = |call: Call<()>| async move {
        std::future::pending::<()>().await;
        call.resolve(Resolved::empty())
    };
    let mut fill = async || loop {
        let request = rival.run(Request::new("test.hog", 1, 1), hog);
        let mut request = Box::pin(tokio::task::coop::unconstrained(request));
        if poll!(&mut request).is_ready() {
            break;
        }
        crowd.push(request);
    };
    fill().await;
    while execution
        .under_way()
        .any(|(label, _)| label.starts_with("jobs."))
    {
        tokio::time::sleep(OFTEN).await;
    }
    fill().await;
    application.finish.notify_one();
    tokio::time::sleep(10 * OFTEN).await;
    let job = "SELECT state, attempt FROM river_job";
    assert_eq!(database.sql(job).await, ["running|1"]);

    drop(crowd);
    execution.stop();
    execution.ended().await.unwrap();
    assert_eq!(database.sql(job).await, ["completed|1"]);
}
