//! What a run of many splits costs on PostgreSQL, whatever the planner knows of them.

use braidway_store::{Access, Claim, Process, RunId, Store, WorkerId};
use braidway_testbed::TestDatabase;
use sqlx::{Connection, PgConnection};

use crate::HOUR;
use crate::cost::Cost;

braidway_testbed::on_postgres!(a_step_reads_only_the_splits_at_the_front);

async fn a_step_reads_only_the_splits_at_the_front(database: &TestDatabase) {
    let store = Store::open(database.url()).await.unwrap();
    store.migrate().await.unwrap();
    // As a folder of small files has them: every other row only records a file, and has ended.
    for sql in [
        "ALTER TABLE braidway_split SET (autovacuum_enabled = off)",
        "INSERT INTO braidway_run (pipeline, key, input_name, edges, shape, reject_limit)
         VALUES ('files', 'input:files', 'files', '[]', '[]', 1)",
        "INSERT INTO braidway_split (run_id, name, rank, remaining, in_sequence, ended)
         SELECT 1, n, n, 1, n % 2 = 0, n % 2 = 1 FROM generate_series(1, 20000) AS n",
    ] {
        database.sql(sql).await;
    }
    let (run, worker, process) = (RunId(1), WorkerId::random(), Process::new("one"));
    let mut session = store.session(Access::Write).await.unwrap();
    assert!(session.processes().register(&process, HOUR).await.unwrap());
    session
        .runs()
        .join_run(run, worker, &process, true)
        .await
        .unwrap();
    let mut connection = PgConnection::connect(database.url()).await.unwrap();

    for statistics in ["none", "from mid-run"] {
        let mut tx = connection.begin().await.unwrap();
        let before = Cost::so_far(&mut tx, "braidway_split").await;
        let mut session = store.join(&mut *tx).unwrap();
        let claim = Claim {
            run,
            worker,
            claimed: None,
            limit: 256,
        };
        let claimed = session
            .splits()
            .claim_splits(claim, 0, Some(1 << 20))
            .await
            .unwrap();
        let status = session
            .runs()
            .run_status(run, worker)
            .await
            .unwrap()
            .unwrap();
        drop(session);
        let cost = Cost::so_far(&mut tx, "braidway_split").await.since(before);
        tx.rollback().await.unwrap();

        let next = status.sources[0].next_in_sequence;
        assert_eq!((claimed.len(), next), (256, Some(514)));
        assert!(cost.rows < 5000, "{cost:?} with statistics {statistics}");
        database.sql("ANALYZE braidway_split").await;
    }
}
