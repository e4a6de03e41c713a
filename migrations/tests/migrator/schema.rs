//! PostgreSQL schemas: their names, their creation, and the rights that they need.

use braidway_migrations::{MigrateError, Migrator, Schema};
use braidway_testbed::{TestDatabase, run};

use crate::session::Session;

#[test]
fn unusable_names_are_refused_in_one_line() {
    for name in [
        "",
        &"a".repeat(47),
        &"é".repeat(24),
        "a\0b",
        "a\nb",
        "pg_temp",
    ] {
        let error = Schema::new(name).unwrap_err();
        assert!(matches!(error, MigrateError::InvalidSchema { .. }));
        assert_eq!(error.to_string().lines().count(), 1);
    }
    assert_eq!(Schema::new("a".repeat(46)).unwrap().name().len(), 46);
    assert_eq!(
        Schema::new("My \"jobs\"").unwrap().quoted(),
        r#""My ""jobs""""#
    );
}

#[test]
#[ignore = "needs PostgreSQL; run scripts/test"]
fn a_missing_schema_is_created_under_its_literal_name() {
    run(async {
        let database = TestDatabase::postgres().await;
        let Session::Postgres(mut connection, current) = Session::open(database.url()).await else {
            unreachable!()
        };
        let schema = Schema::new(format!("{} É\"';$$--{{schema}}", current.name())).unwrap();
        let mut migrator = Migrator::postgres(&mut connection, &schema);
        migrator.up().await.unwrap();
        migrator.validate().await.unwrap();

        let mut session = Session::Postgres(connection, current);
        let insert = format!(
            "INSERT INTO {}.river_job (kind, args, unique_key, unique_states)
            VALUES ('mail', '{{}}', 'key', '11110101') RETURNING state::text",
            schema.quoted()
        );
        assert_eq!(session.run(&insert).await, ["available"]);
        assert!(session.catalogue().await.is_empty());
    });
}

#[test]
#[ignore = "needs PostgreSQL; run scripts/test"]
fn owning_the_schema_is_enough_and_the_session_is_left_as_it_was() {
    run(async {
        let database = TestDatabase::postgres().await;
        let mut session = Session::open(database.url()).await;
        let name = session.run("SELECT current_schema()::text").await.remove(0);
        let become_owner =
            format!("CREATE ROLE {name}; ALTER SCHEMA {name} OWNER TO {name}; SET ROLE {name}");
        session.run(&become_owner).await;
        let state = "SELECT name || setting FROM pg_settings WHERE name LIKE '%timeout'
            UNION ALL
            SELECT locktype FROM pg_locks WHERE pid = pg_backend_pid() AND locktype = 'advisory'";
        let before = session.run(state).await;

        session.up().await.unwrap();
        assert_eq!(session.run(state).await, before);
    });
}
