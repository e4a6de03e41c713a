//! Targets, step limits, dry runs and printed SQL.

use braidway_migrations::{Direction, Line, MigrateError, Migration, Plan};
use braidway_testbed::{TestDatabase, on_both_databases};

use crate::session::{Session, another};

on_both_databases!(
    a_plan_stops_at_its_target_or_limit_as_its_dry_run_said,
    an_unknown_target_changes_nothing,
    printed_sql_does_what_the_migrator_does,
);

async fn a_plan_stops_at_its_target_or_limit_as_its_dry_run_said(database: &TestDatabase) {
    let all = Migration::all();
    let mut session = Session::open(database.url()).await;
    let mut before = 0;
    for (plan, after) in [
        (Plan::down(), 0),
        (Plan::up().steps(0), 0),
        (Plan::up().steps(2), 2),
        (Plan::up().to(Line::River, 6), 6),
        (Plan::up().to(Line::River, 3), 6),
        (Plan::down().to(Line::River, 7), 6),
        (Plan::up().to(Line::Braidway, 1).steps(1), 7),
        (Plan::up().to(Line::Braidway, 1).steps(5), 9),
        (Plan::up(), all.len()),
        (Plan::down(), all.len() - 1),
        (Plan::down().to(Line::Braidway, 0), 8),
        (Plan::down().steps(2), 6),
        (Plan::down().to(Line::River, 0).steps(2), 4),
        (Plan::down().to(Line::River, 0), 0),
    ] {
        let expected: Vec<_> = match plan.direction() {
            Direction::Up => all[before..after].to_vec(),
            Direction::Down => all[after..before].iter().rev().copied().collect(),
        };
        let mut migrator = session.migrator();
        assert_eq!(migrator.dry_run(plan).await.unwrap(), expected, "{plan:?}");
        assert_eq!(migrator.applied().await.unwrap(), all[..before]);
        assert_eq!(migrator.run(plan).await.unwrap(), expected, "{plan:?}");
        assert_eq!(migrator.applied().await.unwrap(), all[..after]);
        before = after;
    }
}

async fn an_unknown_target_changes_nothing(database: &TestDatabase) {
    let mut session = Session::migrated(database).await;
    for plan in [Plan::up(), Plan::down()] {
        for version in [-1, 9] {
            let refused = session.migrator().run(plan.to(Line::River, version)).await;
            let error = refused.unwrap_err();
            assert!(matches!(error, MigrateError::UnknownTarget { .. }));
            assert!(error.to_string().ends_with("from 0 to 8"), "{error}");
        }
    }
    session.validate().await.unwrap();
}

async fn printed_sql_does_what_the_migrator_does(database: &TestDatabase) {
    let migrated = another(database).await;
    let expected = Session::migrated(&migrated).await.catalogue().await;
    let mut session = Session::open(database.url()).await;
    let dialect = session.migrator().dialect();

    session
        .run(&Migration::script(
            Migration::all(),
            Direction::Up,
            &dialect,
        ))
        .await;
    session.validate().await.unwrap();
    assert_eq!(session.catalogue().await, expected);

    for migration in Migration::all().iter().rev() {
        session.run(&migration.sql(Direction::Down, &dialect)).await;
    }
    assert_eq!(session.catalogue().await, [""; 0]);
}
