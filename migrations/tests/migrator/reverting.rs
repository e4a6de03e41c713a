//! Migrating down.

use braidway_migrations::{Line, MigrateError, Migration, Plan};
use braidway_testbed::{TestDatabase, on_both_databases, run};
use tokio::task::JoinSet;

use crate::session::{Session, cause};

on_both_databases!(
    each_step_down_undoes_its_step_up,
    jobs_survive_down_and_up_again,
    runs_go_with_their_splits_and_inboxes_keep_what_no_run_took,
    jobs_that_share_a_key_do_not_prevent_removal,
    other_lines_keep_version_5,
    rivers_later_version_keeps_rivers_line_only,
    racing_migrators_revert_each_migration_once,
);

fn down_to(version: i64) -> Plan {
    Plan::down().to(Line::River, version)
}

async fn each_step_down_undoes_its_step_up(database: &TestDatabase) {
    let mut session = Session::open(database.url()).await;
    let mut earlier = Vec::new();
    for _ in Migration::all() {
        earlier.push(session.catalogue().await);
        session.migrator().run(Plan::up().steps(1)).await.unwrap();
    }
    // As with River, one version on each database does not come back quite as it was: PostgreSQL's
    // version 4 leaves `metadata` weaker, and SQLite's version 8 leaves `max_attempts` moved.
    let comparable = |mut catalogue: Vec<String>, reverted| {
        catalogue.retain(|line| match database.is_postgres() {
            true => !(reverted <= 4 && line.contains(" metadata jsonb")),
            false => !(reverted == 8 && line.starts_with("CREATE TABLE river_job ")),
        });
        catalogue
    };
    while let Some(expected) = earlier.pop() {
        let reverted = session.migrator().run(Plan::down()).await.unwrap();
        let (found, version) = (session.catalogue().await, earlier.len() + 1);
        assert_eq!(
            comparable(found, version),
            comparable(expected, version),
            "{reverted:?}"
        );
    }
    // A type or a function left behind would stop this.
    assert_eq!(session.up().await.unwrap(), Migration::all());
}

async fn jobs_survive_down_and_up_again(database: &TestDatabase) {
    let (oldest, json, text) = match database.is_postgres() {
        true => (2, "", "args::text"),
        false => (6, "jsonb", "json(args)"),
    };
    let mut session = Session::migrated(database).await;
    let insert =
        format!("INSERT INTO river_job (id, kind, args) VALUES (41, 'mail', {json}('[7]'))");
    session.run(&insert).await;

    let job =
        |args| format!("SELECT concat_ws(' ', id, kind, max_attempts, {args}) FROM river_job");
    session.migrator().run(down_to(oldest)).await.unwrap();
    assert_eq!(session.run(&job("args")).await, ["41 mail 25 [7]"]);
    session.up().await.unwrap();
    assert_eq!(session.run(&job(text)).await, ["41 mail 25 [7]"]);
}

async fn runs_go_with_their_splits_and_inboxes_keep_what_no_run_took(database: &TestDatabase) {
    let mut session = Session::migrated(database).await;
    let fill = "
        INSERT INTO braidway_run (pipeline, key, input_name, edges, shape, reject_limit)
        VALUES ('fed', 'input:inbox', 'inbox', '[]', '[]', 1);
        INSERT INTO braidway_split (run_id, name, location, position)
        VALUES (1, '', 'inbox', '12 0123456789abcdef');
        INSERT INTO braidway_inbox_item (pipeline, number, size, item) VALUES
            ('fed', 12, 1, 'taken'), ('fed', 13, 1, 'read'), ('fed', NULL, 1, 'sent'),
            ('other', 1, 1, 'apart')";
    session.run(fill).await;
    let plan = Plan::down().to(Line::Braidway, 7);

    let mut losses = session.migrator().losses(plan).await.unwrap();
    session.migrator().run(plan).await.unwrap();

    losses.retain(|loss| loss.rows > 0);
    let losses = Vec::from_iter(losses.iter().map(|loss| (loss.table, loss.rows)));
    assert_eq!(losses, [("braidway_run", 1), ("braidway_split", 1)]);
    let runs = session.run("SELECT fingerprint FROM braidway_run").await;
    assert_eq!(runs, [""; 0]);
    let items = "SELECT item FROM braidway_inbox_item ORDER BY id";
    assert_eq!(session.run(items).await, ["read", "sent", "apart"]);
}

async fn jobs_that_share_a_key_do_not_prevent_removal(database: &TestDatabase) {
    let mask = if database.is_postgres() {
        "'11110101'"
    } else {
        "245"
    };
    let mut session = Session::migrated(database).await;
    let insert = format!(
        "INSERT INTO river_job (kind, args, state, finalized_at, unique_key, unique_states) VALUES
            ('mail', '{{}}', 'cancelled', CURRENT_TIMESTAMP, 'key', {mask}),
            ('mail', '{{}}', 'pending', NULL, 'key', {mask})"
    );
    session.run(&insert).await;
    session.migrator().run(down_to(0)).await.unwrap();
    assert_eq!(session.catalogue().await, [""; 0]);
}

async fn other_lines_keep_version_5(database: &TestDatabase) {
    let mut session = Session::migrated(database).await;
    let other = "INSERT INTO river_migration (line, version) VALUES ('pro', 7)";
    session.run(other).await;

    let error = session.migrator().run(down_to(0)).await.unwrap_err();
    assert!(cause(&error).contains("lines besides main; revert them first"));
    let newest = "SELECT line || version FROM river_migration WHERE version >= 5 ORDER BY 1";
    assert_eq!(session.run(newest).await, ["main5", "pro7"]);
}

async fn rivers_later_version_keeps_rivers_line_only(database: &TestDatabase) {
    let mut session = Session::migrated(database).await;
    let later = "INSERT INTO river_migration (line, version) VALUES ('main', 9)";
    session.run(later).await;

    let mut migrator = session.migrator();
    let error = migrator.run(down_to(0)).await.unwrap_err();
    assert!(matches!(
        error,
        MigrateError::Newer {
            line: Line::River,
            found: 9,
            ..
        }
    ));
    migrator.validate().await.unwrap();
    migrator.run(down_to(8)).await.unwrap();
    assert_eq!(migrator.applied().await.unwrap(), Migration::all()[..8]);
}

async fn racing_migrators_revert_each_migration_once(database: &TestDatabase) {
    let mut session = Session::migrated(database).await;
    let mut racers = Vec::new();
    for _ in 0..3 {
        racers.push(Session::open(database.url()).await);
    }
    let revert =
        |mut racer: Session| async move { racer.migrator().run(down_to(0)).await.unwrap() };
    let reverted = JoinSet::from_iter(racers.into_iter().map(revert))
        .join_all()
        .await;
    assert_eq!(reverted.concat().len(), Migration::all().len());
    assert_eq!(session.catalogue().await, [""; 0]);
}

#[test]
fn sqlite_never_cascades_to_the_applications_rows() {
    run(async {
        for version in [6, 7, 8] {
            let database = TestDatabase::sqlite().await;
            let mut session = Session::at_river_version(&database, version).await;
            let refer = "INSERT INTO river_job (id, kind, max_attempts) VALUES (41, 'mail', 3);
                CREATE TABLE note (job integer REFERENCES river_job ON DELETE CASCADE);
                INSERT INTO note VALUES (41)";
            session.run(refer).await;

            let error = session.migrator().run(Plan::down()).await.unwrap_err();
            assert!(cause(&error).contains("a foreign key refers to river_job"));
            assert_eq!(session.run("SELECT '' || job FROM note").await, ["41"]);
        }
    });
}
