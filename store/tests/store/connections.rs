use braidway_store::Error;

use crate::*;

#[tokio::test]
async fn a_task_that_would_wait_for_its_own_transaction_is_told() {
    let database = TestDatabase::sqlite().await;
    let store = open(&database).await;
    let deadlock = async |store: Store| {
        let tx = store.begin(Access::Write).await.unwrap();
        assert!(matches!(
            store.session(Access::Write).await,
            Err(Error::OwnTransaction)
        ));
        store.begin(Access::Read).await.unwrap();
        drop(tx);
        store.session(Access::Write).await.unwrap();
    };
    deadlock(store.clone()).await;
    tokio::spawn(deadlock(store)).await.unwrap();
}

braidway_testbed::on_both_databases!(
    rivals_can_define_the_same_table,
    a_reader_cannot_write,
    an_aborted_transaction_fails_to_commit,
);

async fn an_aborted_transaction_fails_to_commit(database: &TestDatabase) {
    let store = open(database).await;
    database.sql("CREATE TABLE t (n int PRIMARY KEY)").await;
    let aborting = if database.is_postgres() {
        "INSERT INTO t VALUES (1)"
    } else {
        "INSERT OR ROLLBACK INTO t VALUES (1)"
    };
    let mut tx = store.begin(Access::Write).await.unwrap();
    tx.query("INSERT INTO t VALUES (1)")
        .execute()
        .await
        .unwrap();
    tx.query(aborting).execute().await.unwrap_err();

    tx.commit().await.unwrap_err();

    let mut tx = store.begin(Access::Write).await.unwrap();
    tx.query("INSERT INTO t VALUES (2)")
        .execute()
        .await
        .unwrap();
    tx.commit().await.unwrap();
    assert_eq!(database.sql("SELECT n FROM t").await, ["2"]);
}

async fn rivals_can_define_the_same_table(database: &TestDatabase) {
    let (one, two) = (open(database).await, open(database).await);
    for table in 0..10 {
        let sql =
            format!("CREATE TABLE IF NOT EXISTS t{table} (n int); INSERT INTO t{table} VALUES (1)");
        let sql = sqlx::SqlSafeStr::into_sql_str(sqlx::AssertSqlSafe(sql));
        tokio::try_join!(one.define(sql.clone()), two.define(sql)).unwrap();
    }
    assert_eq!(database.sql("SELECT count(*) FROM t9").await, ["2"]);
}

async fn a_reader_cannot_write(database: &TestDatabase) {
    let mut tx = open(database).await.begin(Access::Read).await.unwrap();
    let refused = tx
        .query("DELETE FROM river_job")
        .execute()
        .await
        .unwrap_err();
    assert!(refused.to_string().contains("only"), "{refused}");
}

#[tokio::test]
async fn a_database_that_cannot_be_opened_is_named_without_its_password() {
    let closed_port = std::net::TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap();
    for (url, cause) in [
        (
            &*format!("postgres://me:secret@{closed_port}/app"),
            "refused",
        ),
        ("postgres://me:secret@127.0.0.1:port/app", "malformed"),
        (
            "mysql://me:secret@127.0.0.1/app",
            "no database that this build supports",
        ),
        ("sqlite:///no/such/folder/app.db", "/no/such/folder/app.db"),
        ("sqlite::memory:", "in-memory"),
    ] {
        let message = Store::open(url).await.unwrap_err().to_string();
        assert!(
            message.contains(cause) && !message.contains("secret"),
            "{message}"
        );
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL; run scripts/test"]
async fn committing_an_aborted_transaction_is_an_error() {
    let store = open(&TestDatabase::postgres().await).await;
    let mut tx = store.begin(Access::Write).await.unwrap();
    tx.query("SELECT 1 / 0").execute().await.unwrap_err();
    let error = tx.commit().await.unwrap_err();
    assert!(!Error::is_transient(&error), "{error}");
}

#[tokio::test]
#[ignore = "needs PostgreSQL; run scripts/test"]
async fn a_lost_connection_is_transient() {
    let store = open(&TestDatabase::postgres().await).await;
    let mut tx = store.begin(Access::Write).await.unwrap();
    let error = tx
        .query("SELECT pg_terminate_backend(pg_backend_pid())")
        .execute()
        .await;
    assert!(Error::is_transient(&error.unwrap_err()));
}

#[tokio::test]
#[ignore = "needs PostgreSQL; run scripts/test"]
async fn the_applications_pool_is_never_closed() {
    let pool = sqlx::PgPool::connect(TestDatabase::postgres().await.url())
        .await
        .unwrap();
    Store::open(pool.clone()).await.unwrap().close().await;
    assert!(!pool.is_closed());
}

#[tokio::test]
#[ignore = "needs PostgreSQL; run scripts/test"]
async fn a_transaction_dropped_during_a_copy_spoils_no_other() {
    let database = TestDatabase::postgres().await;
    database.sql("CREATE TABLE items (n int)").await;
    let pool = sqlx::postgres::PgPoolOptions::new().max_connections(1);
    let store = Store::open(pool.connect(database.url()).await.unwrap())
        .await
        .unwrap();
    let backend = async |tx: &mut braidway_store::Transaction| {
        tx.query("SELECT pg_backend_pid()")
            .fetch::<(i32,)>()
            .await
            .unwrap()
    };

    let mut tx = store.begin(Access::Write).await.unwrap();
    let spoiled = backend(&mut tx).await;
    // The server now waits for rows, and sqlx does not know it.
    let copy = tx
        .postgres()
        .unwrap()
        .copy_in_raw("COPY items FROM STDIN")
        .await;
    std::mem::forget(copy.unwrap());
    drop(tx);

    let mut tx = store.begin(Access::Write).await.unwrap();
    let fresh = backend(&mut tx).await;
    tx.commit().await.unwrap();
    let mut tx = store.begin(Access::Write).await.unwrap();
    assert_ne!(fresh, spoiled);
    assert_eq!(backend(&mut tx).await, fresh);
}
