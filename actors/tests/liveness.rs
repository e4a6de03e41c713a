//! Whose jobs an execution takes over, whose it leaves alone, and how it shares its process.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use braidway_actors::{
    Cancellation, Error, Execution, Handler, Outcome, Presence, QueueSettings, Registrar, Report,
    Settings,
};
use braidway_store::{Access, Bookmark, JobRow, NewJob, Process, Store};
use braidway_testbed::{TestDatabase, on_both_databases};
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, try_join_all};
use tokio::sync::mpsc;
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

/// Longer than any test may take, so that only a file lock can end it.
const FOREVER: Duration = Duration::from_secs(3600);

const JOBS: &str = "SELECT state, attempt FROM river_job ORDER BY id";
const PROCESSES: &str = "SELECT count(*) FROM braidway_process";

on_both_databases!(
    a_released_lock_frees_jobs_at_once_and_a_taken_one_keeps_them,
    a_job_that_keeps_killing_its_process_uses_up_its_attempts,
    a_restart_under_the_same_id_takes_over_from_the_dead_but_not_the_living,
    a_stopped_execution_leaves_nothing_behind,
    all_who_ask_share_one_process_until_the_last_leaves,
    a_presence_waits_for_the_one_before_to_unregister,
    a_failed_presence_is_replaced_while_it_still_has_a_handle,
    a_stop_gives_back_jobs_and_queues_though_the_presence_stays,
    a_start_on_an_old_presence_recovers_the_dead_first,
);

struct Succeed;

impl Handler for Succeed {
    fn work(&self, _: Arc<JobRow>, _: Cancellation) -> BoxFuture<'_, Report> {
        Box::pin(async { Outcome::Success.into() })
    }

    fn timeout(&self, _: &JobRow) -> Option<Duration> {
        None
    }
}

async fn open(database: &TestDatabase) -> Store {
    let store = Store::open(database.url()).await.unwrap();
    store.migrate().await.unwrap();
    store
}

async fn start(store: &Store, id: &str, lease: Duration) -> Result<Execution, Error> {
    execute(Registrar::new(store, id, lease).presence().await?).await
}

fn queue(name: &str) -> QueueSettings {
    QueueSettings {
        name: name.into(),
        kinds: vec!["work".into()],
        workers: NonZeroUsize::MIN,
        poll_interval: FOREVER,
        transactional: Vec::new(),
        delete_completed: false,
        limits: Default::default(),
    }
}

async fn execute(presence: Presence) -> Result<Execution, Error> {
    let settings = Settings {
        queues: vec![queue("default")],
        poll_only: false,
        schedule_interval: Duration::from_secs(4),
        candidacy: None,
        subscribers: Default::default(),
    };
    Execution::start(presence, settings, Arc::new(Succeed)).await
}

/// Registers a process that does nothing, and has it claim a new job.
async fn claim_a_job(store: &Store, process: &Process, lease: Duration, max_attempts: u16) {
    let job = NewJob {
        max_attempts,
        ..NewJob::new("work", "default", "{}")
    };
    let mut session = store.session(Access::Write).await.unwrap();
    session.processes().register(process, lease).await.unwrap();
    session.jobs().insert(&[job]).await.unwrap();
    let claimed = session
        .attempts()
        .claim(
            &Bookmark::default(),
            process,
            "default",
            &["work".into()],
            1,
        )
        .await;
    assert_eq!(claimed.unwrap().len(), 1);
}

async fn a_released_lock_frees_jobs_at_once_and_a_taken_one_keeps_them(database: &TestDatabase) {
    let store = open(database).await;
    let (dead, living) = (Process::new("dead"), Process::new("living"));
    let _lock = store.locks().lock(&living).unwrap();
    drop(store.locks().lock(&dead).unwrap());
    claim_a_job(&store, &dead, FOREVER, 25).await;
    claim_a_job(&store, &living, FOREVER, 25).await;

    let execution = start(&store, "rescuer", FOREVER).await.unwrap();

    database.until(JOBS, &["completed|2", "running|1"]).await;
    let rescues = "SELECT metadata ->> 'river:rescue_count' FROM river_job ORDER BY id";
    assert_eq!(database.sql(rescues).await, ["1", "NULL"]);
    execution.stop();
    execution.ended().await.unwrap();
    store.locks().remove_lock(&living);
}

async fn a_job_that_keeps_killing_its_process_uses_up_its_attempts(database: &TestDatabase) {
    let (store, dead) = (open(database).await, Process::new("dead"));
    drop(store.locks().lock(&dead).unwrap());
    claim_a_job(&store, &dead, FOREVER, 1).await;
    claim_a_job(&store, &dead, FOREVER, 25).await;
    database.sql(r#"UPDATE river_job SET metadata = '{"river:rescue_count": 1}' WHERE max_attempts = 25"#).await;

    let execution = start(&store, "rescuer", FOREVER).await.unwrap();
    execution.stop();
    execution.ended().await.unwrap();

    assert_eq!(database.sql(JOBS).await[0], "discarded|1");
    let mut session = store.session(Access::Read).await.unwrap();
    let again = session
        .jobs()
        .job(braidway_store::JobId(2))
        .await
        .unwrap()
        .unwrap();
    let delay = again.scheduled_at.duration_since(again.errors[0].at);
    assert!(
        delay.as_millis() >= 900,
        "a second rescue backs off, not {delay}"
    );
}

async fn a_restart_under_the_same_id_takes_over_from_the_dead_but_not_the_living(
    database: &TestDatabase,
) {
    let (store, earlier) = (open(database).await, Process::new("same"));
    let lock = store.locks().lock(&earlier).unwrap();
    claim_a_job(&store, &earlier, FOREVER, 25).await;

    let refused = start(&store, "same", FOREVER).await;
    assert!(matches!(refused, Err(Error::IdInUse(id)) if id == "same"));
    assert_eq!(database.sql(JOBS).await, ["running|1"]);

    drop(lock);
    let execution = start(&store, "same", FOREVER).await.unwrap();
    database.until(JOBS, &["completed|2"]).await;
    execution.stop();
    execution.ended().await.unwrap();
}

async fn a_stopped_execution_leaves_nothing_behind(database: &TestDatabase) {
    let store = open(database).await;
    let execution = start(&store, "tidy", FOREVER).await.unwrap();
    let rows = store
        .session(Access::Read)
        .await
        .unwrap()
        .processes()
        .list()
        .await
        .unwrap();

    drop(execution);

    database
        .until("SELECT count(*) FROM braidway_process", &["0"])
        .await;
    // Its file can be made anew only once it has been removed.
    while !matches!(store.locks().lock(&rows[0].process), Ok(Some(_))) {
        tokio::task::yield_now().await;
    }
    store.locks().remove_lock(&rows[0].process);
}

async fn all_who_ask_share_one_process_until_the_last_leaves(database: &TestDatabase) {
    let store = open(database).await;
    let registrar = Registrar::new(&store, "shared", FOREVER);
    assert_eq!(database.sql(PROCESSES).await, ["0"]);

    let asking = (0..1000).map(|_| registrar.presence());
    let mut handles = try_join_all(asking).await.unwrap();
    let process = handles[0].process().clone();
    assert!(handles.iter().all(|handle| *handle.process() == process));
    let execution = execute(handles.pop().unwrap()).await.unwrap();
    let second = execute(handles.pop().unwrap()).await;
    assert!(matches!(second, Err(Error::IdInUse(id)) if id == "shared"));
    for handle in handles {
        handle.leave().await;
    }
    let tokens = database.sql("SELECT token FROM braidway_process").await;
    assert_eq!(tokens, [process.token.to_string()]);

    let last = registrar.presence().await.unwrap();
    execution.stop();
    execution.ended().await.unwrap();
    assert_eq!(database.sql(PROCESSES).await, ["1"]);
    assert!(last.failed().now_or_never().is_none());

    last.leave().await;
    let made_anew = store.locks().lock(&process);
    assert!(matches!(made_anew, Ok(Some(_))), "the lock file was left");
    store.locks().remove_lock(&process);
    assert_eq!(database.sql(PROCESSES).await, ["0"]);
}

async fn a_presence_waits_for_the_one_before_to_unregister(database: &TestDatabase) {
    let registrar = Registrar::new(&open(database).await, "again", FOREVER);
    let mut tokens = std::collections::HashSet::new();
    for _ in 0..5 {
        assert!(tokens.insert(registrar.presence().await.unwrap().process().token));
    }
    registrar.presence().await.unwrap().leave().await;

    // One that is given up while it registers.
    drop(registrar.presence().now_or_never());
    registrar.presence().await.unwrap().leave().await;
    assert_eq!(database.sql(PROCESSES).await, ["0"]);
}

async fn a_failed_presence_is_replaced_while_it_still_has_a_handle(database: &TestDatabase) {
    let store = open(database).await;
    let registrar = Registrar::new(&store, "taken", Duration::from_secs(3));
    let (first, rival) = (registrar.presence().await.unwrap(), Process::new("taken"));
    let lock = store.locks().lock(&rival).unwrap();
    let take = format!("UPDATE braidway_process SET token = {}", rival.token);
    database.sql(&take).await;

    assert!(matches!(first.failed().await, Error::IdInUse(_)));
    let refused = execute(first.clone()).await;
    assert!(matches!(refused, Err(Error::IdInUse(_))));

    drop(lock);
    let second = registrar.presence().await.unwrap();
    assert_ne!(second.process(), first.process());
    let tokens = database.sql("SELECT token FROM braidway_process").await;
    assert_eq!(tokens, [second.process().token.to_string()]);
    second.leave().await;
    store.locks().remove_lock(first.process());
}

async fn a_stop_gives_back_jobs_and_queues_though_the_presence_stays(database: &TestDatabase) {
    let store = open(database).await;
    let registrar = Registrar::new(&store, "stays", FOREVER);
    let presence = registrar.presence().await.unwrap();
    let served = async || {
        let mut session = store.session(Access::Read).await.unwrap();
        let info = session
            .inspection()
            .process_infos(&store.locks())
            .await
            .unwrap()
            .pop();
        info.map(|info| [info.queues, info.kinds].concat()).unwrap()
    };
    let execution = execute(presence.clone()).await.unwrap();
    assert_eq!(served().await, ["default", "work"]);
    assert!(execution.add_queue(queue("other")).await.unwrap());
    // As after a claim whose reply was lost.
    let mut session = store.session(Access::Write).await.unwrap();
    let (job, kinds) = (NewJob::new("work", "lost", "{}"), ["work".into()]);
    session.jobs().insert(&[job]).await.unwrap();
    let bookmark = Bookmark::default();
    let claim = session
        .attempts()
        .claim(&bookmark, presence.process(), "lost", &kinds, 1);
    assert_eq!(claim.await.unwrap().len(), 1);
    drop(session);

    execution.stop();
    execution.ended().await.unwrap();
    assert_eq!(database.sql(JOBS).await, ["available|0"]);
    assert!(served().await.is_empty());
    assert!(execution.remove_queue("other").await);
    assert!(served().await.is_empty());

    let again = execute(presence.clone()).await.unwrap();
    assert_eq!(served().await, ["default", "work"]);
    presence.leave().await;
    again.stop();
    again.ended().await.unwrap();
    assert_eq!(database.sql(PROCESSES).await, ["0"]);
}

async fn a_start_on_an_old_presence_recovers_the_dead_first(database: &TestDatabase) {
    let store = open(database).await;
    let registrar = Registrar::new(&store, "old", FOREVER);
    let presence = registrar.presence().await.unwrap();
    // Twice, since the presence looks once by itself, soon after it has registered.
    for _ in 0..2 {
        let dead = Process::new("dead");
        let lock = store.locks().lock(&dead).unwrap();
        claim_a_job(&store, &dead, FOREVER, 1).await;
        drop(lock);

        let execution = execute(presence.clone()).await.unwrap();
        assert_eq!(database.sql(PROCESSES).await, ["1"]);
        execution.stop();
        execution.ended().await.unwrap();
    }
    assert_eq!(database.sql(JOBS).await, ["discarded|1"; 2]);
    presence.leave().await;
}

#[test]
#[ignore = "needs PostgreSQL; run scripts/test"]
fn a_job_that_is_locked_at_a_stop_is_given_back_later() {
    braidway_testbed::run(async {
        let database = TestDatabase::postgres().await;
        let store = open(&database).await;
        let lease = Duration::from_secs(15);
        let presence = Registrar::new(&store, "stays", lease).presence().await;
        let presence = presence.unwrap();
        claim_a_job(&store, presence.process(), lease, 25).await;
        let mut tx = store.begin(Access::Write).await.unwrap();
        let lock = tx.query("SELECT 1 FROM river_job FOR UPDATE");
        lock.execute().await.unwrap();

        let execution = execute(presence.clone()).await.unwrap();
        execution.stop();
        execution.ended().await.unwrap();
        assert_eq!(database.sql(JOBS).await, ["running|1"]);

        tx.rollback().await.unwrap();
        database.until(JOBS, &["available|0"]).await;
        presence.leave().await;
    });
}

#[test]
#[ignore = "needs PostgreSQL; run scripts/test"]
fn an_expired_lease_counts_only_for_a_witness_of_a_whole_lease() {
    braidway_testbed::run(async {
        let database = TestDatabase::postgres().await;
        let store = open(&database).await;
        claim_a_job(&store, &Process::new("elsewhere"), Duration::ZERO, 25).await;

        let newcomer = start(&store, "newcomer", FOREVER).await.unwrap();
        assert_eq!(database.sql(JOBS).await, ["running|1"]);

        let witness = start(&store, "witness", Duration::from_secs(3))
            .await
            .unwrap();
        database.until(JOBS, &["completed|2"]).await;
        for execution in [newcomer, witness] {
            execution.stop();
            execution.ended().await.unwrap();
        }
    });
}

/// Passes on the fields of each warning.
struct Warnings(mpsc::UnboundedSender<String>);

impl<S: tracing::Subscriber> Layer<S> for Warnings {
    fn on_event(&self, event: &tracing::Event<'_>, _: Context<'_, S>) {
        if *event.metadata().level() == tracing::Level::WARN {
            let _ = self.0.send(format!("{event:?}"));
        }
    }
}

#[test]
fn a_kind_that_nobody_serves_is_warned_of() {
    let (warned, mut warnings) = mpsc::unbounded_channel();
    let subscriber = tracing_subscriber::registry().with(Warnings(warned));
    tracing::subscriber::set_global_default(subscriber).unwrap();
    braidway_testbed::run(async {
        let database = TestDatabase::sqlite().await;
        let store = open(&database).await;
        let insert = "INSERT INTO river_job (kind) VALUES ('forgotten')";
        database.sql(insert).await;
        let execution = start(&store, "a", Duration::from_secs(1)).await.unwrap();

        while !warnings.recv().await.unwrap().contains("forgotten") {}

        assert_eq!(database.sql(JOBS).await, ["available|0"]);
        execution.stop();
        execution.ended().await.unwrap();
    });
}
