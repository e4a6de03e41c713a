//! Databases that stopped at an earlier version of River's line.

use braidway_testbed::{TestDatabase, on_both_databases, run};

use crate::session::{Session, another, cause};

on_both_databases!(
    every_version_is_brought_to_the_same_schema,
    jobs_survive_from_the_oldest_table
);

async fn every_version_is_brought_to_the_same_schema(database: &TestDatabase) {
    let mut fresh = Session::open(database.url()).await;
    let all = fresh.up().await.unwrap();
    let expected = fresh.catalogue().await;
    for version in 1..=8 {
        let database = another(database).await;
        let mut session = Session::at_river_version(&database, version).await;
        assert_eq!(session.up().await.unwrap(), all[version..]);
        assert_eq!(session.catalogue().await, expected, "from {version}");
    }
}

async fn jobs_survive_from_the_oldest_table(database: &TestDatabase) {
    let oldest = if database.is_postgres() { 2 } else { 6 };
    let mut session = Session::at_river_version(database, oldest).await;
    session
        .run("INSERT INTO river_job (id, kind, max_attempts, priority) VALUES (41, 'mail', 3, 2)")
        .await;
    session.up().await.unwrap();

    let job = "SELECT concat_ws(' ', id, kind, max_attempts, priority, state) FROM river_job
        WHERE args IS NOT NULL AND tags IS NOT NULL AND errors IS NULL";
    assert_eq!(session.run(job).await, ["41 mail 3 2 available"]);
}

const A_JOB: &str = "INSERT INTO river_job (id, kind, max_attempts) VALUES (41, 'mail', 3)";

#[test]
fn sqlite_rebuilds_convert_json_and_keep_views() {
    run(async {
        let database = TestDatabase::sqlite().await;
        let mut session = Session::at_river_version(&database, 6).await;
        session.run(A_JOB).await;
        let prepare = r#"
            UPDATE river_job SET args = '{"a":1}', attempted_by = '["b"]', errors = '[{"c":2}]',
                metadata = '{"d":3}', tags = '["e"]';
            INSERT INTO river_queue (name, metadata, updated_at) VALUES ('q', '{"f":4}', 0);
            CREATE VIEW documents (document) AS
                SELECT args FROM river_job UNION ALL SELECT attempted_by FROM river_job
                UNION ALL SELECT errors FROM river_job UNION ALL SELECT metadata FROM river_job
                UNION ALL SELECT tags FROM river_job UNION ALL SELECT metadata FROM river_queue"#;
        session.run(prepare).await;
        let before = session.run("SELECT document FROM documents").await;
        session.up().await.unwrap();

        let binary = "SELECT json(document) FROM documents WHERE json_valid(document, 8)";
        assert_eq!(session.run(binary).await, before);
        let next_id = "DELETE FROM river_job;
            INSERT INTO river_job (kind) VALUES ('mail') RETURNING CAST(id AS text)";
        assert_eq!(session.run(next_id).await, ["42"]);
    });
}

#[test]
fn sqlite_rebuilds_never_cascade_to_the_applications_rows() {
    run(async {
        for version in [6, 7] {
            let database = TestDatabase::sqlite().await;
            let mut session = Session::at_river_version(&database, version).await;
            session.run(A_JOB).await;
            let refer = "CREATE TABLE note (job integer REFERENCES River_Job ON DELETE CASCADE);
                INSERT INTO note VALUES (41)";
            session.run(refer).await;

            let error = session.up().await.unwrap_err();
            assert!(cause(&error).contains("a foreign key refers to river_job"));
            assert_eq!(
                session.run("SELECT CAST(job AS text) FROM note").await,
                ["41"]
            );
            session.run("DROP TABLE note").await;
            session.up().await.unwrap();
        }
    });
}

#[test]
fn sqlite_leaves_version_8_of_a_river_pro_database_to_river_pro() {
    run(async {
        let database = TestDatabase::sqlite().await;
        let mut session = Session::at_river_version(&database, 7).await;
        session.run("CREATE TABLE river_workflow (id text)").await;
        assert!(cause(&session.up().await.unwrap_err()).contains("River Pro"));
    });
}
