//! A panic outside an actor stops the engine with its message and its place.

use std::time::Duration;

use braidway::batch::{Item, TransactionalOptions};
use braidway::periodic::{PeriodicJob, Schedule};
use braidway::{Engine, JobError, Transaction};
use braidway_testbed::{TestDatabase, run};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

use crate::peer::{self, Peer};
use crate::script::{Script, insert};

/// Panics at the log line that holds this text.
struct Fragile(&'static str);

impl<S: tracing::Subscriber> Layer<S> for Fragile {
    fn on_event(&self, event: &tracing::Event<'_>, _: Context<'_, S>) {
        assert!(!format!("{event:?}").contains(self.0), "the log is broken");
    }
}

/// Runs `test` again in a process of its own, whose subscriber panics at `line`. There `cause` is
/// done to the database of a started engine.
fn stops_with_the_cause(test: &str, part: &str, line: &'static str, cause: &str) {
    async fn work(_: Vec<Item<Script>>, _: &mut Transaction) -> Result<(), JobError> {
        Ok(())
    }
    run(async {
        if peer::settings::<()>().is_none() {
            let peer = Peer::start(&format!("panics::{test}"), (), Vec::new()).await;
            return peer.stop().await;
        }
        let print = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            braidway::record_panic(panic);
            print(panic);
        }));
        let subscriber = tracing_subscriber::registry().with(Fragile(line));
        tracing::subscriber::set_global_default(subscriber).unwrap();
        let database = TestDatabase::sqlite().await;
        let builder = Engine::builder().transactional_worker(TransactionalOptions::new(10), work);
        let often = Schedule::every(Duration::from_millis(100));
        let builder = builder.periodic(PeriodicJob::optional("idle", often, |_| None::<Script>));
        let engine = builder.open(database.url()).await.unwrap();
        let running = engine.start().await.unwrap();
        database.sql(cause).await;
        insert(&engine, "").await;

        let error = running.stopped().await.unwrap_err().to_string();

        let place = format!("the engine's {part} panicked at {}:", file!());
        assert!(error.contains(&place), "{error}");
        assert!(error.ends_with("the log is broken"), "{error}");
        let registered = "SELECT count(*) FROM braidway_process";
        assert_eq!(database.sql(registered).await, ["0"]);
        assert!(!running.is_leader());
        peer::reply(());
    });
}

#[test]
fn in_the_election() {
    let line = "became the leader";
    stops_with_the_cause("in_the_election", "leadership", line, "SELECT 1");
}

#[test]
fn among_the_periodic_jobs() {
    let (line, cause) = ("periodic jobs are held up", "DROP TABLE braidway_periodic");
    stops_with_the_cause("among_the_periodic_jobs", "leadership", line, cause);
}

#[test]
fn in_a_recovery() {
    let die = r#"BEGIN IMMEDIATE;
        INSERT INTO river_job (kind, state, attempt, attempted_at, attempted_by)
        VALUES ('other', 'running', 1, datetime('now', 'subsec'), jsonb('["dead"]'));
        INSERT INTO braidway_process (engine_id, token) VALUES ('dead', 1);
        COMMIT"#;
    stops_with_the_cause("in_a_recovery", "liveness", "recovered jobs", die);
}

#[test]
fn in_a_transactional_batch() {
    let refuse = "CREATE TRIGGER refuse BEFORE UPDATE ON river_job
                  BEGIN SELECT RAISE(ABORT, 'refused'); END";
    let line = "a batch could not be taken";
    stops_with_the_cause("in_a_transactional_batch", "transactor", line, refuse);
}
