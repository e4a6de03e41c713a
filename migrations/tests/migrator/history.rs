//! What is applied, what is recorded, and what validation makes of it.

use braidway_migrations::{Line, MigrateError};
use braidway_testbed::{TestDatabase, on_both_databases};

use crate::session::{Session, cause, files};

on_both_databases!(
    every_file_is_applied_once_and_in_order,
    validation_names_the_first_missing_migration,
    a_newer_schema_is_refused,
    rivers_later_versions_and_other_lines_are_accepted,
    a_current_database_is_only_read,
    a_failed_migration_leaves_nothing_and_can_be_retried,
);

async fn every_file_is_applied_once_and_in_order(database: &TestDatabase) {
    let mut session = Session::open(database.url()).await;
    let applied = session.up().await.unwrap();

    let files = [files(database, "river"), files(database, "braidway")].concat();
    assert_eq!(applied.len(), files.len());
    for (migration, file) in applied.iter().zip(files) {
        let name = format!("{:03}_{}.up.sql", migration.version(), migration.name());
        assert!(file.ends_with(name), "{migration} is not {file:?}");
    }
    let recorded = "SELECT line || version FROM river_migration ORDER BY version";
    let expected: Vec<_> = (1..=8).map(|version| format!("main{version}")).collect();
    assert_eq!(session.run(recorded).await, expected);
    assert_eq!(session.up().await.unwrap(), []);
    session.validate().await.unwrap();
}

async fn validation_names_the_first_missing_migration(database: &TestDatabase) {
    let mut session = Session::open(database.url()).await;
    assert_eq!(
        session.validate().await.unwrap_err().to_string(),
        "the database lacks River migration 1 (create_river_migration); migrate it with \
         `braidway::migrate`, or open the engine with `Migrations::Apply`"
    );
    assert!(session.catalogue().await.is_empty());

    let mut session = Session::at_river_version(database, 8).await;
    let Err(MigrateError::Missing { first }) = session.validate().await else {
        panic!("River's tables alone passed");
    };
    assert_eq!((first.line(), first.version()), (Line::Braidway, 1));
}

async fn a_newer_schema_is_refused(database: &TestDatabase) {
    let mut session = Session::migrated(database).await;
    session
        .run("INSERT INTO braidway_migration (version) VALUES (900)")
        .await;

    for error in [
        session.up().await.unwrap_err(),
        session.validate().await.unwrap_err(),
    ] {
        assert!(matches!(error, MigrateError::Newer { found: 900, .. }));
        assert!(error.to_string().contains("upgrade"), "{error}");
    }
}

async fn rivers_later_versions_and_other_lines_are_accepted(database: &TestDatabase) {
    let mut session = Session::at_river_version(database, 7).await;
    session
        .run("INSERT INTO river_migration (line, version) VALUES ('pro', 8)")
        .await;
    assert_eq!(session.up().await.unwrap()[0].version(), 8);

    session
        .run("INSERT INTO river_migration (line, version) VALUES ('main', 9)")
        .await;
    session.validate().await.unwrap();
}

async fn a_current_database_is_only_read(database: &TestDatabase) {
    let mut writer = Session::migrated(database).await;
    let (hold_locks, forbid_writes) = if database.is_postgres() {
        (
            "BEGIN;
            SELECT pg_advisory_xact_lock(x'62726477'::integer, hashtext(current_schema()))::text;
            LOCK river_job, river_migration, braidway_migration IN EXCLUSIVE MODE",
            "SET default_transaction_read_only = on",
        )
    } else {
        ("BEGIN IMMEDIATE", "PRAGMA query_only = on")
    };
    writer.run(hold_locks).await;

    let mut reader = Session::open(database.url()).await;
    reader.run(forbid_writes).await;
    assert_eq!(reader.up().await.unwrap(), []);
}

async fn a_failed_migration_leaves_nothing_and_can_be_retried(database: &TestDatabase) {
    let mut session = Session::at_river_version(database, 6).await;
    // The last statement of version 7 wants this name.
    session
        .run("CREATE TABLE river_notification_topic_id_idx (n integer)")
        .await;
    let before = session.catalogue().await;

    let error = session.up().await.unwrap_err();
    assert!(matches!(error, MigrateError::Apply { migration, .. } if migration.version() == 7));
    assert!(cause(&error).contains("river_notification_topic_id_idx"));
    assert!(!error.to_string().contains(&cause(&error)));

    // The failed connection stays open and idle, so a lock left on it would stop this one.
    let mut other = Session::open(database.url()).await;
    assert_eq!(other.catalogue().await, before);
    other
        .run("DROP TABLE river_notification_topic_id_idx")
        .await;
    assert_eq!(other.up().await.unwrap()[0].version(), 7);
    session.validate().await.unwrap();
}
