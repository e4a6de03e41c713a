//! Upserts, subsets, refusals, and the agreement of the ways in which PostgreSQL is loaded.

use braidway_store::{Blame, Error, Rows, Upsert};
use braidway_testbed::on_both_databases;
use serde::Serialize;
use serde_json::json;

use crate::*;

on_both_databases!(
    the_last_row_of_a_key_wins,
    a_row_that_loses_to_a_later_one_is_still_checked,
    a_row_of_nothing_but_its_key_is_stored_once,
    the_highest_version_wins_however_the_rows_are_grouped,
    versions_compare_by_their_columns_collation,
    stale_rows_are_refused_exactly_where_the_table_has_their_key,
    stale_rows_are_looked_up_as_they_are_stored_and_the_last_wins,
    stale_rows_of_one_new_key_update_each_other_in_order,
    only_bad_data_is_a_refusal,
    a_load_follows_a_table_that_has_changed,
);

#[derive(Serialize)]
struct Pair<K, V> {
    k: K,
    v: V,
}

pub(crate) fn pairs<K: Serialize, V: Serialize>(
    store: &Store,
    of: impl IntoIterator<Item = (K, V)>,
) -> Rows {
    let mut rows = store.rows();
    for (k, v) in of {
        rows.push(&Pair { k, v }).unwrap();
    }
    rows
}

pub(crate) async fn write(
    store: &Store,
    table: &str,
    key: &[&str],
    rows: &[&Rows],
) -> Result<(), Error> {
    let key = &Vec::from_iter(key.iter().map(|&column| column.to_owned()));
    let upsert = Upsert {
        key,
        ..Upsert::default()
    };
    assert_eq!(write_as(store, table, upsert, rows).await?, []);
    Ok(())
}

/// Commits the rows, or else returns each that is refused, with the reason.
pub(crate) async fn refusals(
    store: &Store,
    table: &str,
    key: &[&str],
    rows: &Rows,
) -> Vec<(usize, String)> {
    let upsert = Upsert {
        key: &Vec::from_iter(key.iter().map(|&column| column.to_owned())),
        blame: Blame::InOrder,
        ..Upsert::default()
    };
    let mut tx = store.begin(Access::Write).await.unwrap();
    let refused = store
        .join(&mut tx)
        .unwrap()
        .tables()
        .upsert(table, upsert, &[rows])
        .await
        .unwrap();
    if refused.is_empty() {
        tx.commit().await.unwrap();
    }
    refused
        .into_iter()
        .map(|it| (it.row, it.reason.into()))
        .collect()
}

/// Returns the batch and the row of each refusal.
pub(crate) async fn write_as(
    store: &Store,
    table: &str,
    upsert: Upsert<'_>,
    rows: &[&Rows],
) -> Result<Vec<(usize, usize)>, Error> {
    let mut tx = store.begin(Access::Write).await?;
    let refused = store
        .join(&mut tx)?
        .tables()
        .upsert(table, upsert, rows)
        .await?;
    if refused.is_empty() {
        tx.commit().await?;
    }
    Ok(refused.iter().map(|it| (it.batch, it.row)).collect())
}

async fn the_last_row_of_a_key_wins(database: &TestDatabase) {
    let store = open(database).await;
    let table = "CREATE TABLE t (k int UNIQUE, v text, kept text DEFAULT 'new')";
    database.sql(table).await;
    database.sql("INSERT INTO t VALUES (1, 'x', 'old')").await;
    let first = pairs(&store, [(Some(2), "a"), (Some(1), "b"), (None, "c")]);
    let second = pairs(&store, [(Some(2), "d"), (None, "e"), (Some(2), "f")]);

    let batches = [&first, &store.rows(), &second.select([0, 1])];
    write(&store, "t", &["k"], &batches).await.unwrap();

    let stored = database.sql("SELECT coalesce(k, 0), v, kept FROM t ORDER BY v");
    assert_eq!(stored.await, ["1|b|old", "0|c|new", "2|d|new", "0|e|new"]);
}

async fn a_row_that_loses_to_a_later_one_is_still_checked(database: &TestDatabase) {
    let store = open(database).await;
    for key in ["bigint", "text"] {
        let table = format!("CREATE TABLE t (k {key} PRIMARY KEY, v int CHECK (v > 0))");
        database.sql(&table).await;
        let rows = pairs(&store, [(3, 1), (1, 2), (3, 0), (2, 4), (3, 5), (1, 6)]);
        let refused = refusals(&store, "t", &["k"], &rows).await;
        assert_eq!(Vec::from_iter(refused.iter().map(|it| it.0)), [2]);

        write(&store, "t", &["k"], &[&rows.select([0, 1, 3, 4, 5])])
            .await
            .unwrap();
        let stored = database
            .sql("SELECT * FROM t ORDER BY k; DROP TABLE t")
            .await;
        assert_eq!(stored, ["1|6", "2|4", "3|5"]);
    }
}

async fn a_row_of_nothing_but_its_key_is_stored_once(database: &TestDatabase) {
    let store = open(database).await;
    let table = "CREATE TABLE t (k int, v text, PRIMARY KEY (k, v))";
    database.sql(table).await;
    let rows = pairs(&store, [(1, "a"), (1, "b"), (1, "a")]);
    for _ in 0..2 {
        write(&store, "t", &["v", "k"], &[&rows]).await.unwrap();
    }
    let stored = database.sql("SELECT k, v FROM t ORDER BY v").await;
    assert_eq!(stored, ["1|a", "1|b"]);
}

async fn the_highest_version_wins_however_the_rows_are_grouped(database: &TestDatabase) {
    #[derive(Clone, Copy, Serialize)]
    struct Change {
        k: u32,
        version: Option<u32>,
        n: u32,
    }
    let store = open(database).await;
    let table = "CREATE TABLE t (k int PRIMARY KEY, version int, n int)";
    database.sql(table).await;
    let upsert = Upsert {
        key: &["k".to_owned()],
        if_newer: Some("version"),
        ..Upsert::default()
    };
    let mut random = fastrand::Rng::with_seed(7);
    let mut latest = std::collections::BTreeMap::<_, Change>::new();
    let mut numbers = 0..;

    for _ in 0..30 {
        let mut rows = store.rows();
        for n in numbers.by_ref().take(random.usize(1..60)) {
            // 9 sorts after 10 as text.
            let (k, version) = (random.u32(..200), random.bool().then(|| random.u32(9..12)));
            let change = Change { k, version, n };
            rows.push(&change).unwrap();
            if latest.get(&k).is_none_or(|held| version >= held.version) {
                latest.insert(k, change);
            }
        }
        write_as(&store, "t", upsert, &[&rows]).await.unwrap();
    }

    let expected = Vec::from_iter(latest.values().map(|it| format!("{}|{}", it.k, it.n)));
    assert_eq!(
        database.sql("SELECT k, n FROM t ORDER BY k").await,
        expected
    );
}

async fn versions_compare_by_their_columns_collation(database: &TestDatabase) {
    let store = open(database).await;
    let collations = match database.is_postgres() {
        true => ["C", "und-x-icu"],
        false => ["BINARY", "NOCASE"],
    };
    let upsert = Upsert {
        key: &["k".to_owned()],
        if_newer: Some("v"),
        ..Upsert::default()
    };
    for (collation, highest) in collations.into_iter().zip(["a", "B"]) {
        let table = format!(r#"CREATE TABLE t (k int UNIQUE, v text COLLATE "{collation}")"#);
        database.sql(&table).await;
        let rows = pairs(&store, [(1, "a"), (1, "B")]);
        write_as(&store, "t", upsert, &[&rows]).await.unwrap();
        assert_eq!(database.sql("SELECT v FROM t").await, [highest]);
        database.sql("DROP TABLE t").await;
    }
}

async fn stale_rows_are_refused_exactly_where_the_table_has_their_key(database: &TestDatabase) {
    let store = open(database).await;
    let table = "CREATE TABLE t (k text UNIQUE, v int);
                 INSERT INTO t VALUES ('2', 0), ('700', 0), (NULL, 0)";
    database.sql(table).await;
    let upsert = Upsert {
        key: &["k".to_owned()],
        may_be_stale: true,
        ..Upsert::default()
    };
    let few = pairs(
        &store,
        [(None, 1), (Some(2), 1), (Some(3), 1), (Some(3), 2)],
    );
    let many = pairs(&store, (100..1000).map(|k| (k, 1)));

    let refused = write_as(&store, "t", upsert, &[&few, &store.rows(), &many]).await;

    assert_eq!(refused.unwrap(), [(0, 1), (2, 600)]);
    assert_eq!(
        database.sql("SELECT count(*), sum(v) FROM t").await,
        ["3|0"]
    );
    let refused = write_as(&store, "t", upsert, &[&few.select([0, 2, 3])]).await;
    assert_eq!(refused.unwrap(), []);
    assert_eq!(
        database.sql("SELECT count(*), sum(v) FROM t").await,
        ["5|3"]
    );
}

async fn stale_rows_are_looked_up_as_they_are_stored_and_the_last_wins(database: &TestDatabase) {
    let store = open(database).await;
    let tables = "CREATE TABLE parent (v int PRIMARY KEY); INSERT INTO parent VALUES (1), (2);
                  CREATE TABLE t (k bytea UNIQUE, v int REFERENCES parent)";
    database.sql(tables).await;
    let upsert = Upsert {
        key: &["k".to_owned()],
        may_be_stale: true,
        ..Upsert::default()
    };
    let rows = pairs(&store, [([7_u8, 8], 1), ([7, 8], 2)]);

    assert_eq!(write_as(&store, "t", upsert, &[&rows]).await.unwrap(), []);
    let again = write_as(&store, "t", upsert, &[&rows.select([0])]).await;

    assert_eq!(again.unwrap(), [(0, 0)]);
    assert_eq!(database.sql("SELECT v FROM t").await, ["2"]);
}

async fn stale_rows_of_one_new_key_update_each_other_in_order(database: &TestDatabase) {
    let store = open(database).await;
    let table = "CREATE TABLE t (k int PRIMARY KEY, v int, w int DEFAULT 0)";
    database.sql(table).await;
    let alike =
        json!([{"k": 1, "v": 1, "w": 1}, {"k": "01", "v": 2, "w": 2}, {"k": 1, "v": 3, "w": 3}]);
    let differing = json!([{"k": 1, "v": 1, "w": 1}, {"k": 1, "v": 3}]);
    let only = ["v".to_owned()];
    for (items, update_only) in [(alike, Some(&only[..])), (differing, None)] {
        let upsert = Upsert {
            key: &["k".to_owned()],
            update_only,
            may_be_stale: true,
            ..Upsert::default()
        };
        let mut rows = store.rows();
        for item in items.as_array().unwrap() {
            rows.push(item).unwrap();
        }
        assert_eq!(write_as(&store, "t", upsert, &[&rows]).await.unwrap(), []);
        assert_eq!(database.sql("DELETE FROM t RETURNING *").await, ["1|3|1"]);
    }
}

async fn only_bad_data_is_a_refusal(database: &TestDatabase) {
    let store = open(database).await;
    let table = "CREATE TABLE t (k integer PRIMARY KEY, v int NOT NULL CHECK (v > 0))";
    database.sql(table).await;
    database.sql("CREATE TABLE narrow (k int)").await;
    let refuses = async |table, key: &[&str], rows: &Rows| {
        let upsert = Upsert {
            key: &Vec::from_iter(key.iter().map(|&column| column.to_owned())),
            ..Upsert::default()
        };
        match write_as(&store, table, upsert, &[rows]).await {
            Ok(refused) => !refused.is_empty(),
            Err(error) => Error::is_refusal(&error),
        }
    };
    let good = pairs(&store, [(1, 1)]);
    let is_fault = async |table, key: &[&str]| {
        !Error::is_refusal(&write(&store, table, key, &[&good]).await.unwrap_err())
    };

    for key in [&[][..], &["k"]] {
        assert!(refuses("t", key, &pairs(&store, [(1, 0)])).await);
        assert!(refuses("t", key, &pairs(&store, [(1, ())])).await);
        assert!(refuses("t", key, &pairs(&store, [("one", 1)])).await);
        assert!(is_fault("missing", key).await && is_fault("narrow", key).await);
    }
    assert!(refuses("t", &[], &good.select([0, 0])).await);
    assert!(is_fault("t", &["v"]).await && is_fault("t", &["other"]).await);
}

async fn a_load_follows_a_table_that_has_changed(database: &TestDatabase) {
    let store = open(database).await;
    for column in ["int", "real", "bigint", "text"] {
        let table = format!("CREATE TABLE t (k int PRIMARY KEY, v {column})");
        database.sql(&table).await;
        for (k, key) in [(1, &[][..]), (2, &["k"])] {
            let rows = pairs(&store, [(k, 7)]);
            write(&store, "t", key, &[&rows]).await.unwrap();
        }
        let stored = database.sql("SELECT CAST(v AS int) FROM t").await;
        assert_eq!(stored, ["7", "7"], "{column}");
        database.sql("DROP TABLE t").await;
    }
}

#[test]
#[ignore = "needs PostgreSQL; run scripts/test"]
fn a_load_that_changes_format_part_way_stores_each_row_once_and_in_order() {
    braidway_testbed::run(async {
        let database = TestDatabase::postgres().await;
        let store = open(&database).await;
        database
            .sql("CREATE TABLE t (n serial, k int, v int)")
            .await;
        let rows = pairs(&store, [(1, json!(10)), (2, json!("20")), (3, json!(30))]);

        write(&store, "t", &[], &[&rows]).await.unwrap();

        let stored = database.sql("SELECT k + v FROM t ORDER BY n").await;
        assert_eq!(stored, ["11", "22", "33"]);
    });
}

/// A key given as a number lets a row go in binary, and one given as text does not.
#[test]
#[ignore = "needs PostgreSQL; run scripts/test"]
fn binary_copy_text_copy_and_upsert_store_and_refuse_the_same() {
    let integers = json!([
        0,
        1,
        2,
        true,
        -32769,
        1_i64 << 31,
        i64::MAX,
        u64::MAX,
        1.0,
        "1"
    ]);
    let reals = json!([
        0.1,
        -0.0,
        1e300,
        1e-300,
        1e-40,
        5e-324,
        16_777_217,
        i64::MAX
    ]);
    let texts = json!([
        "",
        "é\t\\",
        "abc",
        "ab  ",
        "{\"a\": 1}",
        12,
        0.5,
        false,
        [1],
        null
    ]);
    let times = json!([
        "2013-01-31",
        "0001-01-01",
        "0000-01-01",
        "2013-02-29",
        "2013-01-31 05:06:07",
        "2013-01-31T05:06:07Z",
        "1969-12-31T23:59:59.25Z",
        "9999-12-31T23:59:59.999999",
        "2013-01-31T05:06:07.1234567Z",
        "2013-01-31T23:59:60Z",
        "2013-01-31T25:00:00Z",
        "2013-01-31T05:06:07+02:00",
    ]);
    let decimals = json!([
        0,
        i64::MIN,
        u64::MAX,
        true,
        0.1,
        1e300,
        "-0.00",
        "0.00001",
        "10000",
        "0012345.678900",
        "999.995",
        "5.",
        ".5",
        "-",
        "1.2.3",
        "1e3",
        "NaN",
        ""
    ]);
    let others = json!([
        "09:30:00",
        "23:59:59.5",
        "24:00:00",
        "09:30",
        "09:30:00.1234567",
        "09:30:00Z",
        "123e4567-E89B-12d3-a456-426614174000",
        "123e4567e89b12d3a456426614174000",
        "123e4567-e89b-12d3-a456-42661417400g"
    ]);
    let cases = [
        (&["numeric", "numeric(5, 2)"][..], decimals),
        (&["time", "time(0)", "uuid"], others),
        (&["bool", "int2", "int4", "int8"], integers),
        (&["float4", "float8"], reals),
        (&["text", "char(2)", "short", "json", "jsonb"], texts),
        (
            &["date", "timestamp", "timestamptz", "timestamptz(0)"],
            times,
        ),
    ];
    braidway_testbed::run(async {
        let database = TestDatabase::postgres().await;
        let store = open(&database).await;
        let domain = "CREATE DOMAIN short AS varchar(2) NOT NULL";
        database.sql(domain).await;
        for (columns, values) in &cases {
            for column in *columns {
                let table = format!("CREATE TABLE t (k int PRIMARY KEY, v {column})");
                database.sql(&table).await;
                for value in values.as_array().unwrap() {
                    let ways = [(json!(1), &[][..]), (json!("2"), &[]), (json!(3), &["k"])];
                    let mut errors = Vec::new();
                    for (k, key) in ways {
                        let rows = pairs(&store, [(k, value)]);
                        let refused = refusals(&store, "t", key, &rows).await;
                        errors.extend(refused.into_iter().map(|(_, reason)| reason));
                    }
                    let stored = database.sql("DELETE FROM t RETURNING quote_nullable(v::text)");
                    let outcomes = if errors.is_empty() {
                        stored.await
                    } else {
                        errors
                    };
                    assert_eq!(outcomes, [&*outcomes[0]; 3], "{value} as {column}");
                }
                database.sql("DROP TABLE t").await;
            }
        }
    });
}
