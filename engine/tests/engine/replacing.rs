//! The pool is replaced while the engine runs.

use std::sync::Arc;

use braidway::{Database, Engine, Job, JobError, Running};
use braidway_testbed::{Role, TestDatabase, on_both_databases, on_postgres};
use sqlx::PgPool;
use tokio::sync::Notify;

use crate::numbers::{Load, Number, store};
use crate::script::{Script, insert, open, script};

on_both_databases!(
    an_open_transaction_finishes_on_the_old_pool,
    a_replacement_that_leads_elsewhere_or_nowhere_is_refused,
    a_refused_replacement_creates_and_changes_no_file,
    a_read_only_replacement_is_refused,
    a_closed_engine_refuses_a_replacement,
    a_pipeline_loads_each_row_once_while_its_pool_is_replaced,
);

on_postgres!(
    another_database_or_a_role_that_only_reads_is_refused,
    every_connection_moves_to_the_new_role,
    a_result_outlasts_a_login_that_is_revoked_before_its_replacement,
);

const COMPLETED: &str = "SELECT count(*) FROM river_job WHERE state = 'completed' AND attempt = 1";

async fn succeed(_: Job<Script>) -> Result<(), JobError> {
    Ok(())
}

async fn until_listening(running: &Running) {
    while !running.health().is_listening() {
        tokio::time::sleep(std::time::Duration::from_millis(10)).await;
    }
}

async fn an_open_transaction_finishes_on_the_old_pool(database: &TestDatabase) {
    let engine = open(database, Engine::builder(), succeed).await;
    let running = engine.start().await.unwrap();
    let mut tx = engine.begin().await.unwrap();

    engine.replace_pool(database.url()).await.unwrap();

    if !database.is_postgres() {
        // A second writer would not know whose turn it is, and would find the file locked.
        let second = engine.begin().await.unwrap_err().to_string();
        assert!(second.contains("SQLite has one writer"), "{second}");
    }
    engine.insert(script("old")).tx(&mut tx).await.unwrap();
    tx.commit().await.unwrap();
    insert(&engine, "new").await;
    database.until(COMPLETED, &["2"]).await;
    running.stop().await.unwrap();
}

async fn a_replacement_that_leads_elsewhere_or_nowhere_is_refused(database: &TestDatabase) {
    let engine = open(database, Engine::builder(), succeed).await;
    let file = TestDatabase::sqlite().await;
    let (other, nowhere) = if database.is_postgres() {
        (
            TestDatabase::postgres().await,
            format!("{}&user=nobody_at_all", database.url()),
        )
    } else {
        (
            TestDatabase::sqlite().await,
            format!("{}/missing/test.db", database.url()),
        )
    };
    Engine::open(other.url()).await.unwrap();
    Engine::open(file.url()).await.unwrap();

    for (url, cause) in [
        (other.url(), "the replacement is"),
        (file.url(), "the replacement is"),
        (&nowhere, "cannot open"),
    ] {
        let error = engine.replace_pool(url).await.unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }

    insert(&engine, "stays").await;
    assert_eq!(database.sql("SELECT count(*) FROM river_job").await, ["1"]);
}

async fn a_closed_engine_refuses_a_replacement(database: &TestDatabase) {
    let engine = Engine::open(database.url()).await.unwrap();

    // The first is still connecting when the engine closes.
    let (during, ()) = tokio::join!(biased; engine.replace_pool(database.url()), engine.close());
    let after = engine.replace_pool(database.url()).await;

    for refused in [during, after] {
        let error = refused.unwrap_err().to_string();
        assert!(error.contains("the engine is closed"), "{error}");
    }
    engine.begin().await.unwrap_err();
}

async fn a_refused_replacement_creates_and_changes_no_file(database: &TestDatabase) {
    let engine = Engine::open(database.url()).await.unwrap();
    let other = TestDatabase::sqlite().await;
    let file = other.folder().join("test.db");

    engine.replace_pool(other.url()).await.unwrap_err();
    engine.replace_pool(file.as_path()).await.unwrap_err();
    assert_eq!(std::fs::read_dir(other.folder()).unwrap().count(), 0);

    std::fs::write(&file, "").unwrap();
    other.sql("CREATE TABLE theirs (n integer)").await;
    engine.replace_pool(other.url()).await.unwrap_err();
    assert_eq!(other.sql("PRAGMA journal_mode").await, ["delete"]);
}

async fn a_read_only_replacement_is_refused(database: &TestDatabase) {
    let engine = open(database, Engine::builder(), succeed).await;
    let read_only = match database.is_postgres() {
        true => "%20-cdefault_transaction_read_only%3Don",
        false => "?mode=ro",
    };
    let refused = engine.replace_pool(format!("{}{read_only}", database.url()));
    let error = refused.await.unwrap_err().to_string();
    assert!(error.contains("is read-only"), "{error}");
    insert(&engine, "stays").await;
}

async fn a_pipeline_loads_each_row_once_while_its_pool_is_replaced(database: &TestDatabase) {
    let load = Load::new(database, 400).await;
    let (engine, url) = (load.engine.clone(), database.url().to_owned());
    let replace = move |number: Number| {
        let (engine, url) = (engine.clone(), url.clone());
        async move {
            if number.n % 100 == 0 {
                engine.replace_pool(url).await.unwrap();
            }
            number
        }
    };
    let pipeline = load.read().chunk_size(50).durable("edge");
    store(pipeline.map_async("replace", 50, replace))
        .run(&load.engine)
        .await
        .unwrap();
    load.assert_loaded(400).await;
}

/// A role with every right of the test's own, and its URL.
async fn role(database: &TestDatabase) -> (String, String) {
    let Role { name, url, .. } = database.role("SUPERUSER").await;
    (name, url)
}

async fn drop_roles(database: &TestDatabase, roles: &str) {
    let sql = format!("DROP OWNED BY {roles} CASCADE; DROP ROLE {roles}");
    database.sql(&sql).await;
}

fn connections(role: &str) -> String {
    format!("FROM pg_stat_activity WHERE usename = '{role}'")
}

async fn another_database_or_a_role_that_only_reads_is_refused(database: &TestDatabase) {
    let engine = open(database, Engine::builder(), succeed).await;
    let schema = database.sql("SELECT current_schema()").await.remove(0);
    let (name, reader) = role(database).await;
    let demote = format!("ALTER ROLE {name} NOSUPERUSER; GRANT pg_read_all_data TO {name}");
    database.sql(&demote).await;

    let other = Database::from(format!("{}&dbname=template1", database.url()));
    let error = engine.replace_pool(other.schema(schema)).await.unwrap_err();
    assert!(
        error.to_string().contains("the database `template1`, not"),
        "{error}"
    );
    let error = engine.replace_pool(reader).await.unwrap_err();
    assert!(error.to_string().contains("is read-only"), "{error}");

    insert(&engine, "stays").await;
    drop_roles(database, &name).await;
}

async fn every_connection_moves_to_the_new_role(database: &TestDatabase) {
    let ((old, old_url), (new, new_url)) = (role(database).await, role(database).await);
    let engine = Engine::builder()
        .worker(succeed)
        .open(old_url)
        .await
        .unwrap();
    let running = engine.start().await.unwrap();
    until_listening(&running).await;
    insert(&engine, "before").await;
    database.until(COMPLETED, &["1"]).await;
    database
        .until("SELECT count(*) FROM river_leader", &["1"])
        .await;
    let mut tx = engine.begin().await.unwrap();

    let pool = PgPool::connect(&new_url).await.unwrap();
    engine
        .replace_pool(Database::from(pool.clone()))
        .await
        .unwrap();
    database.sql(&format!("ALTER ROLE {old} NOLOGIN")).await;

    engine.insert(script("during")).tx(&mut tx).await.unwrap();
    tx.commit().await.unwrap();
    insert(&engine, "after").await;
    database.until(COMPLETED, &["3"]).await;
    database
        .until(&format!("SELECT count(*) {}", connections(&old)), &["0"])
        .await;
    // A listener that has heard nothing for a while has been pinged.
    let listeners = format!(
        "SELECT count(*) > 0 {} AND query ~ '^(LISTEN|SELECT 1$)'",
        connections(&new)
    );
    database.until(&listeners, &["t"]).await;

    // The application's pool is not ours to close.
    engine.replace_pool(database.url()).await.unwrap();
    running.stop().await.unwrap();
    engine.close().await;
    sqlx::query("SELECT 1").execute(&pool).await.unwrap();
    drop_roles(database, &format!("{old}, {new}")).await;
}

async fn a_result_outlasts_a_login_that_is_revoked_before_its_replacement(database: &TestDatabase) {
    let (old, old_url) = role(database).await;
    let (working, finish) = <(Arc<Notify>, Arc<Notify>)>::default();
    let signals = (working.clone(), finish.clone());
    let worker = move |_: Job<Script>| {
        let (working, finish) = signals.clone();
        async move {
            working.notify_one();
            finish.notified().await;
            Ok::<_, JobError>(())
        }
    };
    let engine = Engine::builder()
        .worker(worker)
        .open(&old_url)
        .await
        .unwrap();
    let running = engine.start().await.unwrap();
    insert(&engine, "held").await;
    working.notified().await;

    let revoke = format!("ALTER ROLE {old} NOLOGIN");
    database.sql(&revoke).await;
    database
        .sql(&format!(
            "SELECT pg_terminate_backend(pid) {}",
            connections(&old)
        ))
        .await;
    finish.notify_one();
    assert!(engine.replace_pool(&old_url).await.is_err());
    let stopped = running
        .stop_within(std::time::Duration::from_millis(500))
        .await;
    assert!(
        stopped
            .unwrap_err()
            .to_string()
            .contains("attempt at script (1, ")
    );
    engine.replace_pool(database.url()).await.unwrap();

    running.stop().await.unwrap();
    assert_eq!(database.sql(COMPLETED).await, ["1"]);
    drop_roles(database, &old).await;
}
