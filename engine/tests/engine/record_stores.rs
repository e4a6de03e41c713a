//! The stores of records, and what becomes of a step when its store fails.

use braidway::Engine;
use braidway::replay::{
    Call, DatabaseStore, Effect, Error, MemoryStore, Record, Replay, Scope, Store, conformance,
};
use braidway_testbed::{TestDatabase, on_both_databases};

use crate::effects::{fails, gives, never};
use crate::peer;
use crate::script::Diary;

on_both_databases!(
    the_database_store_conforms,
    records_outlive_a_process_that_dies,
    a_failed_store_is_never_taken_for_an_empty_one,
);

async fn connect(url: &str) -> DatabaseStore {
    DatabaseStore::new(&Engine::open(url).await.unwrap())
}

async fn order(url: &str) -> Scope {
    Replay::new(connect(url).await).scope("orders/7").unwrap()
}

#[tokio::test]
async fn the_memory_store_conforms() {
    let store = MemoryStore::new();
    conformance::check(async || store.clone()).await.unwrap();
}

async fn the_database_store_conforms(database: &TestDatabase) {
    conformance::check(async || connect(database.url()).await)
        .await
        .unwrap();
}

/// Looks and then writes, with a gap between.
struct Racy(MemoryStore);

impl Store for Racy {
    fn get<'a>(&'a self, scope: &'a str, key: &'a str) -> Call<'a, Option<Record>> {
        self.0.get(scope, key)
    }

    fn set<'a>(&'a self, scope: &'a str, key: &'a str, record: &'a Record) -> Call<'a, ()> {
        self.0.set(scope, key, record)
    }

    fn try_add<'a>(&'a self, scope: &'a str, key: &'a str, record: &'a Record) -> Call<'a, bool> {
        Box::pin(async move {
            let absent = self.get(scope, key).await?.is_none();
            tokio::task::yield_now().await;
            if absent {
                self.set(scope, key, record).await?;
            }
            Ok(absent)
        })
    }

    fn list<'a>(&'a self, scope: &'a str) -> Call<'a, Vec<(String, Record)>> {
        self.0.list(scope)
    }

    fn delete<'a>(&'a self, scope: &'a str) -> Call<'a, ()> {
        self.0.delete(scope)
    }
}

#[tokio::test]
#[should_panic = "exactly one racing `try_add` wins"]
async fn the_suite_finds_an_insert_that_is_not_atomic() {
    let store = MemoryStore::new();
    conformance::check(async || Racy(store.clone()))
        .await
        .unwrap();
}

/// The `main` of the process that the test below starts. By itself it does nothing.
#[test]
#[ignore = "another test runs it as a process"]
fn child_process() {
    let Some(url) = peer::settings::<String>() else {
        return;
    };
    braidway_testbed::run(async {
        let scope = order(&url).await;
        let run = scope
            .gate("tax", 1, 1)
            .run(async |branch| -> Result<(), _> {
                branch.step("a", gives(1)).await?;
                let declined = Error::new("card.declined", "no funds").permanent();
                branch.step("b", fails(declined)).await.unwrap_err();
                std::process::exit(9)
            });
        run.await.unwrap();
    });
}

async fn records_outlive_a_process_that_dies(database: &TestDatabase) {
    let mut child = peer::command("record_stores::child_process", database.url());
    assert_eq!(child.status().await.unwrap().code(), Some(9));

    let scope = order(database.url()).await;
    let run = scope.gate("tax", 1, 2).run(async |branch| {
        let failure = branch.step("b", never).await.unwrap_err();
        Ok((
            branch.version,
            branch.step("a", never).await?,
            failure.code().to_owned(),
        ))
    });
    assert_eq!(run.await.unwrap(), (1, 1, "card.declined".to_owned()));
}

async fn a_failed_store_is_never_taken_for_an_empty_one(database: &TestDatabase) {
    let (scope, keys) = (order(database.url()).await, Diary::default());
    let breaking = async |effect: Effect| {
        keys.note(effect.idempotency_key());
        database
            .try_sql("ALTER TABLE braidway_record RENAME TO away")
            .await
    };
    for error in [
        scope.step_with("a", breaking).await.unwrap_err(),
        scope.step("a", never).await.unwrap_err(),
        scope.gate("tax", 1, 1).require().await.unwrap_err(),
    ] {
        assert_eq!((error.code(), error.is_permanent()), (Error::STORE, false));
    }
    database
        .sql("ALTER TABLE away RENAME TO braidway_record")
        .await;

    let again = scope.step_with("a", |effect| {
        keys.note(effect.idempotency_key());
        gives(1)()
    });
    again.await.unwrap();
    assert_eq!(keys.take(), ["orders%2F7/a"; 2]);
}
