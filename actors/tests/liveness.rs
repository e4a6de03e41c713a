//! Whose jobs an execution takes over, and whose it leaves alone.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use braidway_actors::{
    Cancellation, Error, Execution, Handler, Outcome, QueueSettings, Report, Settings,
};
use braidway_store::{Access, Bookmark, JobRow, NewJob, Process, Store};
use braidway_testbed::{TestDatabase, on_both_databases};
use futures_util::future::BoxFuture;
use tokio::sync::mpsc;
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

/// Longer than any test may take, so that only a file lock can end it.
const FOREVER: Duration = Duration::from_secs(3600);

const JOBS: &str = "SELECT state, attempt FROM river_job ORDER BY id";

on_both_databases!(
    a_released_lock_frees_jobs_at_once_and_a_held_one_keeps_them,
    a_job_that_keeps_killing_its_process_uses_up_its_attempts,
    a_restart_under_the_same_id_takes_over_from_the_dead_but_not_the_living,
    a_stopped_execution_leaves_nothing_behind,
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
    let queue = QueueSettings {
        name: "default".into(),
        kinds: vec!["work".into()],
        workers: NonZeroUsize::MIN,
        poll_interval: FOREVER,
        transactional: Vec::new(),
        claims_ahead: true,
        delete_completed: false,
        limits: Default::default(),
    };
    let settings = Settings {
        engine_id: id.into(),
        queues: vec![queue],
        lists_queues: true,
        poll_only: false,
        lease,
        schedule_interval: Duration::from_secs(4),
        candidacy: None,
        subscribers: Default::default(),
    };
    Execution::start(store, settings, Arc::new(Succeed)).await
}

/// Registers a process that does nothing, and has it claim a new job.
async fn hold_a_job(store: &Store, process: &Process, lease: Duration, max_attempts: u16) {
    let job = NewJob {
        max_attempts,
        ..NewJob::new("work", "default", "{}")
    };
    let mut session = store.session(Access::Write).await.unwrap();
    session.register(process, lease).await.unwrap();
    session.insert(&[job]).await.unwrap();
    let claimed = session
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

async fn a_released_lock_frees_jobs_at_once_and_a_held_one_keeps_them(database: &TestDatabase) {
    let store = open(database).await;
    let (dead, living) = (Process::new("dead"), Process::new("living"));
    let _held = store.locks().lock(&living).unwrap();
    drop(store.locks().lock(&dead).unwrap());
    hold_a_job(&store, &dead, FOREVER, 25).await;
    hold_a_job(&store, &living, FOREVER, 25).await;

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
    hold_a_job(&store, &dead, FOREVER, 1).await;
    hold_a_job(&store, &dead, FOREVER, 25).await;
    database.sql(r#"UPDATE river_job SET metadata = '{"river:rescue_count": 1}' WHERE max_attempts = 25"#).await;

    let execution = start(&store, "rescuer", FOREVER).await.unwrap();
    execution.stop();
    execution.ended().await.unwrap();

    assert_eq!(database.sql(JOBS).await[0], "discarded|1");
    let mut session = store.session(Access::Read).await.unwrap();
    let again = session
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
    hold_a_job(&store, &earlier, FOREVER, 25).await;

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

#[test]
#[ignore = "needs PostgreSQL; run scripts/test"]
fn an_expired_lease_counts_only_for_a_witness_of_a_whole_lease() {
    braidway_testbed::run(async {
        let database = TestDatabase::postgres().await;
        let store = open(&database).await;
        hold_a_job(&store, &Process::new("elsewhere"), Duration::ZERO, 25).await;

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
