//! How an engine is connected: schemas, TLS, and a listening connection that is lost.

use std::sync::Arc;

use braidway::{Engine, EventKind};
use braidway_testbed::{TestDatabase, run};
use sqlx::postgres::PgConnectOptions;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

use crate::running::{Task, builder, insert, next, until, until_running};

#[test]
#[ignore = "needs PostgreSQL; run scripts/test"]
fn a_named_schema_works_on_the_applications_pool_which_stays_open() {
    run(async {
        let database = TestDatabase::postgres().await;
        let pool = sqlx::PgPool::connect(database.url()).await.unwrap();
        let name = format!("Odd \"jobs\".{:08x}", fastrand::u32(..));
        let engine = builder().schema(&name).open(pool.clone()).await.unwrap();
        let other = builder().schema(&name).open(database.url()).await.unwrap();
        let mut events = engine.subscribe();
        let running = engine.start().await.unwrap();

        for _ in 0..3 {
            let job = insert(&other, Task::Succeed).await;
            assert_eq!(next(&mut events).await, (job, EventKind::Completed));
        }
        running.stop().await.unwrap();
        engine.close().await;

        let here = "SELECT count(*) FROM pg_tables WHERE schemaname = current_schema()";
        let tables: i64 = sqlx::query_scalar(here).fetch_one(&pool).await.unwrap();
        assert_eq!(tables, 0);
    });
}

#[test]
fn sqlite_refuses_a_schema() {
    run(async {
        let database = TestDatabase::sqlite().await;
        let opened = Engine::builder().schema("jobs").open(database.url()).await;
        let error = opened.unwrap_err().to_string();
        assert!(error.contains("SQLite has no schemas"), "{error}");
    });
}

#[cfg(not(any(feature = "rustls", feature = "native-tls")))]
#[test]
fn demanding_tls_without_the_feature_names_the_feature() {
    run(async {
        let server = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = server.local_addr().unwrap();
        let opened = Engine::open(format!("postgres://app@{address}/app?sslmode=require")).await;
        let error = opened.unwrap_err().to_string();
        assert!(error.contains("`rustls` or `native-tls`"), "{error}");
    });
}

/// What becomes of connections that have said `LISTEN`.
#[derive(Clone, Copy, PartialEq)]
enum Fate {
    Served,
    Closed,
    Ignored,
}

/// Puts a proxy in front of the test's database, and returns its URL.
async fn proxy(database: &TestDatabase, fate: watch::Receiver<Fate>) -> String {
    let options: PgConnectOptions = database.url().parse().unwrap();
    let server = Arc::new(format!("{}:{}", options.get_host(), options.get_port()));
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let url = database.url().replace(&*server, &address);
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            let server = TcpStream::connect(&*server).await.unwrap();
            tokio::spawn(relay(client, server, fate.clone()));
        }
    });
    url
}

async fn relay(
    mut client: TcpStream,
    mut server: TcpStream,
    mut fate: watch::Receiver<Fate>,
) -> std::io::Result<()> {
    let (mut up, mut down, mut listens) = ([0; 8192], [0; 8192], false);
    loop {
        match *fate.borrow_and_update() {
            Fate::Closed if listens => return Ok(()),
            Fate::Ignored if listens => break,
            _ => {}
        }
        tokio::select! {
            biased;
            Ok(()) = fate.changed() => {}
            read = client.read(&mut up) => match &up[..read?] {
                [] => return Ok(()),
                bytes => {
                    listens |= bytes.windows(6).any(|word| word == b"LISTEN");
                    server.write_all(bytes).await?;
                }
            },
            read = server.read(&mut down) => match &down[..read?] {
                [] => return Ok(()),
                bytes => client.write_all(bytes).await?,
            },
        }
    }
    let ignored = tokio::io::copy(&mut client, &mut tokio::io::sink()).await;
    ignored.map(drop)
}

async fn a_lost_listener_is_noticed_and_made_up_for(loss: Fate) {
    let database = TestDatabase::postgres().await;
    let fate = watch::Sender::new(Fate::Served);
    let url = proxy(&database, fate.subscribe()).await;
    let engine = builder().open(url).await.unwrap();
    let other = Engine::open(database.url()).await.unwrap();
    let mut events = engine.subscribe();
    let running = engine.start().await.unwrap();
    until(|| running.is_listening()).await;
    let cancelled = insert(&other, Task::AwaitCancel).await;
    until_running(&database, cancelled).await;

    fate.send_replace(loss);
    until(|| !running.is_listening()).await;
    other.cancel_job(cancelled).await.unwrap();
    assert_eq!(next(&mut events).await, (cancelled, EventKind::Cancelled));
    let missed = insert(&other, Task::Succeed).await;

    fate.send_replace(Fate::Served);
    assert_eq!(next(&mut events).await, (missed, EventKind::Completed));
    until(|| running.is_listening()).await;
    running.stop().await.unwrap();
}

#[test]
#[ignore = "needs PostgreSQL; run scripts/test"]
fn a_listener_that_is_closed_reconnects_and_catches_up() {
    run(a_lost_listener_is_noticed_and_made_up_for(Fate::Closed));
}

#[test]
#[ignore = "needs PostgreSQL; run scripts/test"]
fn a_listener_that_dies_without_a_word_reconnects_and_catches_up() {
    run(a_lost_listener_is_noticed_and_made_up_for(Fate::Ignored));
}
