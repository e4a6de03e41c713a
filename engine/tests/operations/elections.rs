//! A leader that is cut off, and one that is busy.

use std::time::Duration;

use braidway::periodic::{PeriodicJob, Schedule};
use braidway_store::{Access, Store};
use braidway_testbed::{Fault, Proxy, Target, TestDatabase, on_both_databases};
use sqlx::{Connection, PgConnection};

use crate::{HOUR, OFTEN, Task, UNFINISHED, eager, insert, node, start, until};

on_both_databases!(
    an_old_term_neither_renews_nor_ends_its_successors,
    three_busy_nodes_keep_their_leader,
    a_leader_that_does_not_listen_resigns_when_another_asks,
);

// On SQLite, nothing can cut one process off from the file and spare the others.
braidway_testbed::on_postgres!(
    a_leader_that_is_cut_off_steps_down_before_another_leads,
    renewal_does_not_queue_behind_job_traffic,
);

const TERM: &str = "SELECT leader_id, elected_at FROM river_leader";

/// Waits for `count` renewals, and checks that the term stays the same.
async fn renewals(database: &TestDatabase, term: &[String], count: usize) {
    let lease = "SELECT expires_at FROM river_leader";
    for _ in 0..count {
        let before = database.sql(lease).await;
        while database.sql(lease).await == before {
            tokio::time::sleep(OFTEN / 2).await;
        }
        assert_eq!(database.sql(TERM).await, term);
    }
}

async fn an_old_term_neither_renews_nor_ends_its_successors(database: &TestDatabase) {
    let store = Store::open(database.url()).await.unwrap();
    store.migrate().await.unwrap();
    let mut session = store.session(Access::Write).await.unwrap();
    let expire = "UPDATE river_leader SET elected_at = '2001-01-01 00:00:00.000',
                                          expires_at = '2001-01-02 00:00:00.000'";
    for successor in ["old", "new"] {
        let old = session
            .maintenance()
            .bid("old", HOUR)
            .await
            .unwrap()
            .unwrap();
        database.sql(expire).await;
        // SQLite tells terms apart by the millisecond.
        tokio::time::sleep(Duration::from_millis(2)).await;
        let new = session
            .maintenance()
            .bid(successor, HOUR)
            .await
            .unwrap()
            .unwrap();
        let row = "SELECT leader_id, elected_at, expires_at FROM river_leader";
        let before = database.sql(row).await;

        assert!(!session.maintenance().prolong(&old, 2 * HOUR).await.unwrap());
        session.maintenance().resign(&old).await.unwrap();

        assert_eq!(database.sql(row).await, before);
        session.maintenance().resign(&new).await.unwrap();
    }
}

async fn a_leader_that_is_cut_off_steps_down_before_another_leads(database: &TestDatabase) {
    let ticks = PeriodicJob::new("ticks", Schedule::every(4 * OFTEN), |_| Task::Succeed);
    let ticking = |id| node(id).periodic(ticks.clone().catch_up(HOUR));
    let ticked = async || {
        let now = database.sql("SELECT now()").await.remove(0);
        let since = format!("SELECT count(*) > 1 FROM river_job WHERE scheduled_at > '{now}'");
        database.until(&since, &["t"]).await;
    };
    let proxy = Proxy::start(database.url());
    let (_, old) = start(ticking("old"), proxy.url()).await;
    ticked().await;
    let (_, new) = start(ticking("new"), database.url()).await;

    proxy.outage(Target::All, Fault::Stall);
    until(|| new.is_leader()).await;
    assert!(!old.is_leader());
    let term = database.sql(TERM).await;

    proxy.heal();
    proxy.outage(Target::Listeners, Fault::Cut);
    let heard_from = "SELECT expires_at FROM braidway_process WHERE engine_id = 'old'";
    let silent = database.sql(heard_from).await;
    while database.sql(heard_from).await == silent {
        renewals(database, &term, 1).await;
    }
    ticked().await;
    renewals(database, &term, 5).await;
    assert!(new.is_leader() && !old.is_leader());

    new.stop().await.unwrap();
    until(|| old.is_leader()).await;
    ticked().await;
    old.stop().await.unwrap();
    let gaps = "SELECT DISTINCT scheduled_at - lag(scheduled_at) OVER (ORDER BY scheduled_at)
                FROM river_job ORDER BY 1";
    assert_eq!(database.sql(gaps).await, ["00:00:00.2", "NULL"]);
}

async fn three_busy_nodes_keep_their_leader(database: &TestDatabase) {
    let mut nodes = vec![start(node("one"), database.url()).await];
    until(|| nodes[0].1.is_leader()).await;
    let term = database.sql(TERM).await;
    for id in ["two", "three"] {
        nodes.push(start(node(id), database.url()).await);
    }
    let load = async {
        loop {
            for (engine, _) in &nodes {
                insert(engine, 200).await;
            }
            // There is always a backlog, and it does not grow without end.
            let short = format!("SELECT 1 WHERE ({UNFINISHED}) < 1000");
            database.until(&short, &["1"]).await;
        }
    };
    let watch = async {
        let workers = "SELECT count(DISTINCT attempted_by) FROM river_job WHERE attempt = 1";
        database.until(workers, &["3"]).await;
        renewals(database, &term, 10).await;
    };

    tokio::select! {
        () = load => {}
        () = watch => {}
    }

    for (number, (_, running)) in nodes.iter().enumerate().rev() {
        assert_eq!(running.is_leader(), number == 0);
        running.stop().await.unwrap();
    }
}

async fn a_leader_that_does_not_listen_resigns_when_another_asks(database: &TestDatabase) {
    let (_, leader) = start(node("leader").poll_only(), database.url()).await;
    until(|| leader.is_leader()).await;
    let aloof = node("aloof").maintenance(eager().never_lead());
    let (_, aloof) = start(aloof, database.url()).await;
    let dismissed = database.sql(TERM).await;

    aloof.request_resign().await.unwrap();

    // Nobody else stands, so it leads again, and the request does not reach into that term.
    let next = loop {
        let term = database.sql(TERM).await;
        if !term.is_empty() && term != dismissed {
            break term;
        }
        tokio::time::sleep(OFTEN).await;
    };
    renewals(database, &next, 3).await;
}

async fn renewal_does_not_queue_behind_job_traffic(database: &TestDatabase) {
    let queues = (0..10).map(|n| format!("queue{n}"));
    let builder = queues.fold(node("one").queue("default", 1), |builder, name| {
        builder.queue(name, 1)
    });
    let (engine, running) = start(builder, database.url()).await;
    until(|| running.is_leader()).await;
    let term = database.sql(TERM).await;
    let mut blocker = PgConnection::connect(database.url()).await.unwrap();
    let lock = sqlx::raw_sql("BEGIN; LOCK river_job");
    lock.execute(&mut blocker).await.unwrap();

    let inserts = futures_util::future::join_all((0..20).map(|_| insert(&engine, 2)));
    let watch = async {
        // The application's ten connections, and the actors' five.
        let stuck = "SELECT count(*) >= 15 FROM pg_locks
                     WHERE relation = 'river_job'::regclass AND NOT granted";
        database.until(stuck, &["t"]).await;
        renewals(database, &term, 5).await;
        blocker.close().await.unwrap();
    };
    tokio::join!(inserts, watch);

    database.until(UNFINISHED, &["0"]).await;
    assert_eq!(database.sql(TERM).await, term);
    running.stop().await.unwrap();
}
