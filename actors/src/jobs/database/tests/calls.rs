use std::sync::Once;
use std::sync::atomic::AtomicUsize;

use braidway_store::Process;
use braidway_testbed::{TestDatabase, on_both_databases};
use metrics::{Counter, Gauge, Histogram, Key, KeyName, Metadata, Recorder, SharedString, Unit};

use crate::jobs::database::*;

on_both_databases!(
    a_call_commits_after_its_caller_is_gone,
    a_call_that_meets_a_full_inbox_waits_for_the_receiver,
    a_call_that_hangs_ends_at_its_deadline_and_frees_its_slot,
    a_call_that_panics_says_where_and_can_be_made_again,
    evidence_is_still_received_after_the_recorder_has_panicked,
);

async fn open(database: &TestDatabase, deadline: Duration) -> (Store, Database) {
    let store = Store::open(database.url()).await.unwrap();
    store.migrate().await.unwrap();
    let database = Database::new(&store, "test", 1, deadline).unwrap();
    (store, database)
}

async fn a_call_commits_after_its_caller_is_gone(database: &TestDatabase) {
    let (store, database) = open(database, Duration::from_secs(60)).await;
    let (begun, has_begun) = oneshot::channel();
    let (resume, resumed) = oneshot::channel();
    let call = database.write("test.register", async move |session| {
        begun.send(()).unwrap();
        resumed.await.unwrap();
        session
            .processes()
            .register(&Process::new("a"), Duration::ZERO)
            .await
    });
    tokio::select! {
        _ = call => panic!("the call ended before it was resumed"),
        _ = has_begun => {}
    }

    resume.send(()).unwrap();
    database.serve(async {}).await;

    let mut session = store.session(Access::Read).await.unwrap();
    assert_eq!(session.processes().list().await.unwrap().len(), 1);
}

async fn a_call_that_panics_says_where_and_can_be_made_again(database: &TestDatabase) {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let print = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            crate::record_panic(panic);
            print(panic);
        }));
    });
    let (_, database) = open(database, Duration::from_secs(60)).await;
    let list = |broken: bool| {
        database.write("test.list", async move |session| {
            assert!(!broken, "the log is broken");
            session.processes().list().await
        })
    };

    let error = list(true).await.unwrap_err();

    let (text, location) = (
        error.to_string(),
        format!("`test.list` panicked at {}:", file!()),
    );
    assert!(
        text.contains(&location) && text.ends_with("the log is broken"),
        "{text}"
    );
    assert!(error.is_transient());
    list(false).await.unwrap();
}

async fn a_call_that_hangs_ends_at_its_deadline_and_frees_its_slot(database: &TestDatabase) {
    let (_, mut database) = open(database, Duration::from_millis(200)).await;
    let hang = async |_: &mut Session<'_>| std::future::pending::<Result<(), _>>().await;
    let hung = database.write("test.hang", hang).await;
    assert!(matches!(
        hung,
        Err(Error::Timeout {
            call: "test.hang",
            ..
        })
    ));

    database.deadline = Duration::from_secs(60);
    let next = database.write("test.list", async |session| {
        session.processes().list().await
    });
    assert_eq!(next.await.unwrap(), []);
}

async fn a_call_that_meets_a_full_inbox_waits_for_the_receiver(database: &TestDatabase) {
    let (_, database) = open(database, Duration::from_secs(60)).await;
    while database.guard("test.fill").await.is_ok() {}

    let list = async |session: &mut Session<'_>| session.processes().list().await;
    let mut call = std::pin::pin!(database.read("test.list", list));
    assert!(timeout(Duration::from_millis(50), &mut call).await.is_err());

    assert_eq!(database.serve(call).await.unwrap(), []);
}

/// Counts the histograms that it is asked for, and panics.
#[derive(Default)]
struct Broken(AtomicUsize);

impl Recorder for Broken {
    fn register_histogram(&self, _: &Key, _: &Metadata<'_>) -> Histogram {
        self.0.fetch_add(1, Relaxed);
        panic!("the recorder is broken");
    }

    fn register_counter(&self, _: &Key, _: &Metadata<'_>) -> Counter {
        Counter::noop()
    }

    fn register_gauge(&self, _: &Key, _: &Metadata<'_>) -> Gauge {
        Gauge::noop()
    }

    fn describe_counter(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_gauge(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_histogram(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
}

async fn evidence_is_still_received_after_the_recorder_has_panicked(database: &TestDatabase) {
    let (_, database) = open(database, Duration::from_secs(60)).await;
    for _ in 0..2 {
        let list = async |session: &mut Session<'_>| session.processes().list().await;
        database.read("test.list", list).await.unwrap();
    }
    database.inbox.seal();

    let recorder = Broken::default();
    let _installed = metrics::set_default_local_recorder(&recorder);
    receive(database.inbox.clone()).await;
    assert_eq!(recorder.0.load(Relaxed), 2);
}
