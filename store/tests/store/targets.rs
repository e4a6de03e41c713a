//! Whatever `INSERT` can write to is loaded as it would be, and its refused rows are named.

use braidway_store::Error;
use braidway_testbed::{on_both_databases, on_postgres};

use crate::loading::{pairs, refusals, write};
use crate::*;

on_both_databases!(
    a_load_refuses_exactly_the_rows_that_inserts_would,
    a_later_row_of_its_key_does_not_excuse_a_row_without_a_parent,
    an_upsert_follows_a_partial_index,
);

on_postgres!(
    views_and_rules_act_as_for_an_insert,
    a_row_that_a_policy_refuses_is_named,
    an_upsert_takes_an_identity_for_its_key,
    notices_do_not_block_a_load,
    an_exhausted_sequence_is_no_fault_of_a_row,
);

/// The oracle is one statement for each row, with a check, a unique column, a parent and repeated keys.
async fn a_load_refuses_exactly_the_rows_that_inserts_would(database: &TestDatabase) {
    let store = open(database).await;
    let parents = "CREATE TABLE parent (v int PRIMARY KEY); INSERT INTO parent VALUES (1), (2), (3), (4), (5)";
    database.sql(parents).await;
    let columns = [
        "NOT NULL CHECK (v % 5 <> 0)",
        "UNIQUE",
        "CHECK (v < 7) UNIQUE",
        "REFERENCES parent",
    ];
    let mut random = fastrand::Rng::with_seed(10);
    for (column, key) in columns.iter().flat_map(|it| [(it, &[][..]), (it, &["k"])]) {
        let table = |name| format!("CREATE TABLE {name} (k int PRIMARY KEY, v int {column});");
        database.sql(&(table("t") + &table("oracle"))).await;
        let mut one = |_| {
            (
                random.i32(0..90),
                (random.u8(..20) > 0).then(|| random.i32(1..9)),
            )
        };
        let mut given = Vec::from_iter((0..150).map(&mut one));
        let insert = match key {
            [] => "INSERT INTO oracle VALUES ($1, $2)",
            _ => "INSERT INTO oracle VALUES ($1, $2) ON CONFLICT (k) DO UPDATE SET v = excluded.v",
        };
        let (mut tx, mut accepted) = (store.begin(Access::Write).await.unwrap(), Vec::new());
        for &(k, v) in &given {
            tx.query("SAVEPOINT one").execute().await.unwrap();
            match tx.query(insert).bind(k).bind(v).execute().await {
                Ok(_) => accepted.push((k, v)),
                Err(_) => assert!(tx.query("ROLLBACK TO one").execute().await.is_ok()),
            }
        }
        tx.commit().await.unwrap();

        let mut rounds = 0;
        while let refused @ [_, ..] =
            &*refusals(&store, "t", key, &pairs(&store, given.clone())).await
        {
            refused
                .iter()
                .rev()
                .for_each(|&(row, _)| _ = given.remove(row));
            rounds += 1;
        }

        assert_eq!(given, accepted, "{column} by {key:?}");
        assert!(
            (1..=2).contains(&rounds),
            "{rounds} rounds for {column} by {key:?}"
        );
        let rows_of = |table| format!("SELECT * FROM {table} ORDER BY k");
        assert_eq!(
            database.sql(&rows_of("t")).await,
            database.sql(&rows_of("oracle")).await
        );
        database.sql("DROP TABLE t; DROP TABLE oracle").await;
    }
}

async fn a_later_row_of_its_key_does_not_excuse_a_row_without_a_parent(database: &TestDatabase) {
    let store = open(database).await;
    let parents = "CREATE TABLE parent (v int PRIMARY KEY); INSERT INTO parent VALUES (1), (2)";
    database.sql(parents).await;
    let mut keys = vec![("text", "a", "a"), ("int", "07", "7")];
    if !database.is_postgres() {
        keys.push(("text COLLATE NOCASE", "a", "A"));
        keys.push(("text COLLATE RTRIM", "a", "a "));
    }
    for (key, one, same) in keys {
        let table = format!("CREATE TABLE t (k {key} PRIMARY KEY, v int REFERENCES parent)");
        database.sql(&table).await;

        let refused = refusals(&store, "t", &["k"], &pairs(&store, [(one, 9), (same, 1)])).await;
        let sound = pairs(&store, [(one, 1), (same, 2)]);
        write(&store, "t", &["k"], &[&sound]).await.unwrap();

        assert!(matches!(refused[..], [(0, _)]), "{key}: {refused:?}");
        assert_eq!(database.sql("SELECT v FROM t").await, ["2"]);
        database.sql("DROP TABLE t").await;
    }
}

async fn an_upsert_follows_a_partial_index(database: &TestDatabase) {
    let store = open(database).await;
    let table = "CREATE TABLE t (k int, v int); CREATE UNIQUE INDEX live ON t (k) WHERE t.v > 0;
                 INSERT INTO t VALUES (1, 9)";
    database.sql(table).await;
    let rows = pairs(&store, [(1, 1), (1, -1), (2, -2), (2, -3), (1, 2), (1, -4)]);

    write(&store, "t", &["k"], &[&rows]).await.unwrap();

    let stored = database.sql("SELECT k, v FROM t ORDER BY v").await;
    assert_eq!(stored, ["1|-4", "2|-3", "2|-2", "1|-1", "1|2"]);
}

async fn views_and_rules_act_as_for_an_insert(database: &TestDatabase) {
    let store = open(database).await;
    let tables = "CREATE TABLE t (k int PRIMARY KEY, v int); CREATE TABLE old (k int, v int);
                  CREATE VIEW w AS SELECT * FROM t WHERE v > 0 WITH CHECK OPTION;
                  CREATE RULE moved AS ON INSERT TO old DO INSTEAD INSERT INTO t VALUES (new.k, new.v)";
    database.sql(tables).await;

    let refused = refusals(&store, "w", &[], &pairs(&store, [(1, 1), (2, 0)])).await;
    write(&store, "w", &["k"], &[&pairs(&store, [(1, 1), (1, 2)])])
        .await
        .unwrap();
    write(&store, "old", &[], &[&pairs(&store, [(3, 3)])])
        .await
        .unwrap();

    assert_eq!(
        refused,
        [(1, "new row violates check option for view \"w\"".to_owned())]
    );
    assert_eq!(
        database.sql("SELECT * FROM t ORDER BY k").await,
        ["1|2", "3|3"]
    );
    assert_eq!(database.sql("SELECT count(*) FROM old").await, ["0"]);
}

async fn a_row_that_a_policy_refuses_is_named(database: &TestDatabase) {
    let role = database.role("").await;
    let (name, schema) = (
        &role.name,
        database.sql("SELECT current_schema").await.remove(0),
    );
    let tables = format!(
        "CREATE TABLE t (k int, v int); CREATE TABLE closed (k int, v int);
         ALTER TABLE t ENABLE ROW LEVEL SECURITY; CREATE POLICY own ON t USING (v = 1);
         GRANT USAGE ON SCHEMA {schema} TO {name}; GRANT ALL ON t TO {name}"
    );
    database.sql(&tables).await;
    let store = Store::open(&role.url).await.unwrap();
    let rows = pairs(&store, [(1, 1), (2, 2), (3, 1)]);

    let refused = refusals(&store, "t", &[], &rows).await;
    write(&store, "t", &[], &[&rows.select([0, 2])])
        .await
        .unwrap();

    assert!(
        matches!(&refused[..], [(1, why)] if why.contains("row-level security")),
        "{refused:?}"
    );
    assert_eq!(database.sql("SELECT k FROM t ORDER BY k").await, ["1", "3"]);
    let denied = write(&store, "closed", &[], &[&rows]).await.unwrap_err();
    assert!(!Error::is_refusal(&denied));
}

async fn an_upsert_takes_an_identity_for_its_key(database: &TestDatabase) {
    let store = open(database).await;
    let table = "CREATE TABLE t (k int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, v int)";
    database.sql(table).await;
    for v in [1, 2] {
        write(&store, "t", &["k"], &[&pairs(&store, [(7, 0), (7, v)])])
            .await
            .unwrap();
    }
    assert_eq!(database.sql("TABLE t").await, ["7|2"]);
}

/// In each direction there is more than the buffers of a connection hold.
async fn notices_do_not_block_a_load(database: &TestDatabase) {
    let store = open(database).await;
    let tables = "
        CREATE FUNCTION shout(v text) RETURNS bool LANGUAGE plpgsql AS $$ BEGIN RAISE INFO '%', v; RETURN true; END $$;
        CREATE FUNCTION tell() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN PERFORM shout(new.v); RETURN new; END $$;
        CREATE TABLE checked (k int, v text CHECK (shout(v)));
        CREATE TABLE triggered (k int, v text);
        CREATE TRIGGER tell BEFORE INSERT ON triggered FOR EACH ROW EXECUTE FUNCTION tell()";
    database.sql(tables).await;
    let long = "x".repeat(1 << 20);
    let rows = pairs(&store, (0..24).map(|k| (k, &long)));
    for table in ["checked", "triggered"] {
        write(&store, table, &[], &[&rows]).await.unwrap();
        assert_eq!(
            database.sql(&format!("SELECT count(*) FROM {table}")).await,
            ["24"]
        );
    }
}

async fn an_exhausted_sequence_is_no_fault_of_a_row(database: &TestDatabase) {
    let store = open(database).await;
    let table = "CREATE TABLE t (n int GENERATED ALWAYS AS IDENTITY (MAXVALUE 2), k int, v int)";
    database.sql(table).await;

    let rows = pairs(&store, [(1, 1), (2, 2), (3, 3)]);
    let error = write(&store, "t", &[], &[&rows]).await.unwrap_err();

    assert!(error.to_string().contains("maximum value") && !Error::is_refusal(&error));
}
