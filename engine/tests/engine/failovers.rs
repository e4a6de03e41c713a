//! Connections that die in silence, and servers that are read-only for a while, on PostgreSQL.

use std::time::Duration;

use braidway::{Csv, Engine, Pipeline, Transaction};
use braidway_testbed::{Fault, Moment, Proxy, TestDatabase, on_postgres};
use tokio::sync::watch;

use crate::numbers::{Load, Number, store};

on_postgres!(
    a_silent_connection_is_given_up_and_a_slow_statement_is_not,
    a_read_only_server_is_an_outage_whose_connections_are_dropped,
);

/// The two take over half a minute each, so they wait side by side.
async fn a_silent_connection_is_given_up_and_a_slow_statement_is_not(database: &TestDatabase) {
    let other = TestDatabase::postgres().await;
    tokio::join!(
        a_load_recovers_from_a_connection_that_falls_silent_in_a_copy(database),
        a_statement_that_the_server_works_on_has_no_deadline(&other),
    );
}

async fn a_load_recovers_from_a_connection_that_falls_silent_in_a_copy(database: &TestDatabase) {
    let load = Load::new(database, 100).await;
    // The next try cannot even begin to copy until the server has ended the silent one.
    let exclusive = "CREATE FUNCTION alone() RETURNS trigger LANGUAGE plpgsql AS $$
                     BEGIN UPDATE total SET sum = sum; RETURN NULL; END $$;
                     CREATE TRIGGER alone BEFORE INSERT ON numbers EXECUTE FUNCTION alone()";
    database.sql(exclusive).await;
    let proxy = Proxy::start(database.url());
    let engine = Engine::open(proxy.url()).await.unwrap();
    let mut stalled = proxy.trap(Moment::Before("PGCOPY"), Fault::Stall);

    store(load.read()).run(&engine).await.unwrap();

    stalled.try_recv().unwrap();
    load.assert_loaded(100).await;
}

async fn a_statement_that_the_server_works_on_has_no_deadline(database: &TestDatabase) {
    let load = Load::new(database, 10).await;
    let (calls, called) = watch::channel(0);
    let slow = async move |tx: &mut Transaction, _: &[Number]| {
        calls.send_modify(|calls| *calls += 1);
        let beyond = (Transaction::IDLE_LIMIT + Duration::from_secs(15)).as_secs_f64();
        tx.query("SELECT pg_sleep($1)")
            .bind(beyond)
            .execute()
            .await?;
        Ok(())
    };

    store(load.read())
        .write_with("slow", slow)
        .run(&load.engine)
        .await
        .unwrap();

    assert_eq!(*called.borrow(), 1);
    load.assert_loaded(10).await;
}

/// Connections that are made meanwhile stay read-only for good, as do those to a former primary.
async fn a_read_only_server_is_an_outage_whose_connections_are_dropped(database: &TestDatabase) {
    let load = Load::new(database, 100).await;
    let role = database.role("SUPERUSER").await;
    let (name, engine) = (&role.name, Engine::open(&role.url).await.unwrap());
    let (gate, (reached, mut is_reached)) = (watch::Sender::new(false), watch::channel(false));
    let is_open = gate.subscribe();
    let numbers = Pipeline::read("numbers", Csv::<Number>::open(&load.file));
    let waiting = numbers.map_async("wait", 100, move |number| {
        reached.send_replace(true);
        let mut is_open = is_open.clone();
        async move { is_open.wait_for(|it| *it).await.map(|_| number).unwrap() }
    });
    let backends = format!("FROM pg_stat_activity WHERE usename = '{name}'");

    let failover = async {
        drop(is_reached.wait_for(|it| *it).await);
        let demote = format!("ALTER ROLE {name} SET default_transaction_read_only = on");
        database.sql(&demote).await;
        database
            .sql(&format!("SELECT pg_terminate_backend(pid) {backends}"))
            .await;
        gate.send_replace(true);
        // Only a connection that has been refused a write is replaced.
        let pids = format!("SELECT pid {backends}");
        let mut seen = std::collections::HashSet::new();
        while seen.len() < 4 {
            seen.extend(database.sql(&pids).await);
        }
        database.sql(&format!("ALTER ROLE {name} RESET ALL")).await;
    };
    let (report, ()) = tokio::join!(store(waiting).run(&engine).into_future(), failover);

    assert_eq!(report.unwrap().account.rejected, 0);
    load.assert_loaded(100).await;
}
