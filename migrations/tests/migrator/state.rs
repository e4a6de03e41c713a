//! The migration that brings keyed stages, and moves aggregations into their cells.

use braidway_migrations::{Line, Plan};
use braidway_testbed::{TestDatabase, on_both_databases};

use crate::session::Session;

on_both_databases!(
    aggregations_survive_up_and_down_again,
    a_run_whose_keyed_stages_are_removed_cannot_go_on_without_them,
);

const RUNS: &str = r#"
    INSERT INTO braidway_run (pipeline, key, input_name, edges, shape, reject_limit)
    VALUES ('one', '', '', '[]', '[]', 1), ('two', '', '', '[]', '[{"kind":"keyed"}]', 1)"#;

fn bytes(database: &TestDatabase, hex: &str) -> String {
    match database.is_postgres() {
        true => format!(r"'\x{hex}'"),
        false => format!("x'{hex}'"),
    }
}

fn hex(database: &TestDatabase, column: &str) -> String {
    match database.is_postgres() {
        true => format!("encode({column}, 'hex')"),
        false => format!("lower(hex({column}))"),
    }
}

async fn aggregations_survive_up_and_down_again(database: &TestDatabase) {
    let mut session = Session::open(database.url()).await;
    let to_10 = |plan: Plan| plan.to(Line::Braidway, 10);
    session.migrator().run(to_10(Plan::up())).await.unwrap();
    let [a, b, c] = ["00ff", "01", "02"].map(|hex| bytes(database, hex));
    let fill = format!(
        r#"{RUNS}; INSERT INTO braidway_aggregate VALUES (1, 'sum', '"é\\"', {a}),
           (1, 'count', '7', {b}), (2, 'sum', '7', {c}), (2, 'sum', '8', NULL)"#
    );
    session.run(&fill).await;

    session.up().await.unwrap();

    let cells = format!(
        "SELECT concat_ws(' ', run_id, name, signature, number, {}, {}) FROM braidway_state AS state
         JOIN braidway_stage AS stage ON stage.id = state.stage
         JOIN braidway_key_group AS own ON own.stage = stage.id AND own.number = state.key_group
         ORDER BY run_id, name",
        hex(database, "cell"),
        hex(database, "value"),
    );
    assert_eq!(
        session.run(&cells).await,
        [
            "1 count an aggregation 0 7337 01",
            "1 sum an aggregation 0 7322c3a95c5c22 00ff",
            "2 sum an aggregation 0 7337 02",
        ]
    );

    session.migrator().run(to_10(Plan::down())).await.unwrap();

    let rows = format!(
        "SELECT concat_ws(' ', run_id, name, key, {}) FROM braidway_aggregate ORDER BY run_id, name",
        hex(database, "state")
    );
    assert_eq!(
        session.run(&rows).await,
        ["1 count 7 01", r#"1 sum "é\\" 00ff"#, "2 sum 7 02"]
    );
}

async fn a_run_whose_keyed_stages_are_removed_cannot_go_on_without_them(database: &TestDatabase) {
    let mut session = Session::migrated(database).await;
    let cell = bytes(database, "7337");
    let fill = format!(
        "{RUNS}; UPDATE braidway_run SET read = 5, written = 2, absorbed = 3 WHERE id = 2;
         INSERT INTO braidway_stage (run_id, name, signature)
         VALUES (1, 'sum', 'an aggregation'), (2, 'hourly', 'windows');
         INSERT INTO braidway_state (stage, key_group, cell, value) VALUES (2, 3, {cell}, {cell})"
    );
    session.run(&fill).await;
    let plan = Plan::down().to(Line::Braidway, 10);

    let mut losses = session.migrator().losses(plan).await.unwrap();
    session.migrator().run(plan).await.unwrap();

    losses.retain(|loss| loss.rows > 0);
    let losses = Vec::from_iter(losses.iter().map(|loss| (loss.table, loss.rows)));
    assert_eq!(losses, [("braidway_stage", 2), ("braidway_state", 1)]);
    let runs = "SELECT concat_ws(' ', state, read, written, shape) FROM braidway_run ORDER BY id";
    assert_eq!(
        session.run(runs).await,
        ["running 0 0 []", r#"cancelled 5 5 [{"kind":"stage"}]"#]
    );
    let kept = session.run("SELECT key FROM braidway_aggregate").await;
    assert_eq!(kept, [""; 0]);
}
