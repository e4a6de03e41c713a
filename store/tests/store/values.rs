//! Every way of loading stores what a plain `INSERT` of the same value does.

use std::fmt::Debug;

use braidway_store::{Parameter, Transaction, Upsert};
use braidway_testbed::{on_both_databases, on_postgres};
use fastrand::Rng;
use serde::Serialize;
use serde_json::{Value, json};

use crate::loading::{pairs, refusals};
use crate::*;

on_both_databases!(
    every_way_of_loading_stores_what_an_insert_does,
    a_number_that_json_lacks_is_refused,
    a_timestamp_is_bound_as_it_is_loaded,
);

on_postgres!(a_time_is_read_as_psql_would_or_refused);

const TEXTS: [&str; 12] = [
    "",
    "abc",
    "123",
    "null",
    "NULL",
    "true",
    "a\"b\\c",
    "{1,2}",
    " x ",
    "é\t\n😀",
    "\\N",
    "1.50",
];

fn text(random: &mut Rng) -> String {
    random.choice(TEXTS).unwrap().to_owned()
}

fn real(random: &mut Rng) -> f64 {
    (random.f64() - 0.5) * 10_f64.powi(random.i32(-20..20))
}

fn json(random: &mut Rng, depth: u32) -> Value {
    match random.u8(..if depth == 0 { 4 } else { 6 }) {
        0 => Value::Null,
        1 => random.bool().into(),
        2 => random.i64(..).into(),
        3 => text(random).into(),
        4 => json!([json(random, depth - 1), json(random, depth - 1)]),
        _ => json!({ text(random): json(random, depth - 1) }),
    }
}

fn some<T>(random: &mut Rng, one: impl Fn(&mut Rng) -> T) -> Vec<Option<T>> {
    let count = random.usize(..4);
    (0..count)
        .map(|_| random.bool().then(|| one(random)))
        .collect()
}

struct Trial<'a> {
    database: &'a TestDatabase,
    store: Store,
    random: Rng,
}

impl Trial<'_> {
    /// Loads 12 values into a column, in each way, and has `insert` put each into a table like it.
    async fn compare<T: Serialize + Debug>(
        &mut self,
        column: &str,
        make: impl Fn(&mut Rng) -> T,
        insert: impl AsyncFn(&mut Transaction, i32, &T),
    ) {
        let (database, store) = (self.database, &self.store);
        let values = Vec::from_iter((0..12).map(|k| (k, make(&mut self.random))));
        let is_postgres = database.is_postgres();
        let view = if is_postgres {
            "CREATE VIEW w AS TABLE t"
        } else {
            ""
        };
        let tables = format!(
            "CREATE TABLE oracle (k int, v {column}); CREATE TABLE t (k int PRIMARY KEY, v {column}); {view}"
        );
        database.sql(&tables).await;
        let mut tx = store.begin(Access::Write).await.unwrap();
        for (k, value) in &values {
            insert(&mut tx, *k, value).await;
        }
        tx.commit().await.unwrap();
        let shown = if is_postgres {
            "quote_nullable(v)"
        } else {
            "quote(v)"
        };
        let rows_of = |table| format!("SELECT k, {shown} FROM {table} ORDER BY k");
        let expected = database.sql(&rows_of("oracle")).await;

        // A key that is given as text keeps a `COPY` from the binary format.
        let plain = pairs(store, values.iter().map(|(k, v)| (k, v)));
        let textual = pairs(store, values.iter().map(|(k, v)| (k.to_string(), v)));
        let ways = [
            ("t", &[][..], &plain),
            ("t", &[], &textual),
            ("t", &["k"], &plain),
            ("w", &[], &plain),
        ];
        for (table, key, rows) in &ways[..3 + usize::from(is_postgres)] {
            let way = format!("{values:?} as {column}, into {table} by {key:?}");
            assert_eq!(refusals(store, table, key, rows).await, [], "{way}");
            assert_eq!(database.sql(&rows_of("t")).await, expected, "{way}");
            database.sql("DELETE FROM t").await;
        }
        let drop = "DROP VIEW IF EXISTS w; DROP TABLE t; DROP TABLE oracle";
        database.sql(drop).await;
    }
}

/// A prepared statement keeps the types that it was first given.
fn insert_of<T>() -> sqlx::AssertSqlSafe<String> {
    let name = std::any::type_name::<T>();
    sqlx::AssertSqlSafe(format!("INSERT INTO oracle VALUES ($1, $2) -- {name}"))
}

async fn bound<T: Parameter + Clone>(tx: &mut Transaction, k: i32, value: &T) {
    tx.query(insert_of::<T>())
        .bind(k)
        .bind(value.clone())
        .execute()
        .await
        .unwrap();
}

async fn native<T>(tx: &mut Transaction, k: i32, value: &T)
where
    T: for<'q> sqlx::Encode<'q, sqlx::Postgres> + sqlx::Type<sqlx::Postgres>,
{
    let insert = sqlx::query(insert_of::<T>()).bind(k).bind(value);
    insert.execute(tx.postgres().unwrap()).await.unwrap();
}

/// A literal is read as its column's type.
async fn literal(tx: &mut Transaction, k: i32, text: &str) {
    let sql = format!(
        "INSERT INTO oracle VALUES ({k}, '{}')",
        text.replace('\'', "''")
    );
    tx.query(sqlx::AssertSqlSafe(sql)).execute().await.unwrap();
}

async fn every_way_of_loading_stores_what_an_insert_does(database: &TestDatabase) {
    let (store, random) = (open(database).await, Rng::with_seed(15));
    let mut trial = Trial {
        database,
        store,
        random,
    };
    let as_json = async |tx: &mut _, k, value: &Value| literal(tx, k, &value.to_string()).await;
    let as_literal = async |tx: &mut _, k, value: &String| literal(tx, k, value).await;

    for column in ["boolean", "text"] {
        trial.compare(column, Rng::bool, bound).await;
    }
    for column in ["bigint", "numeric", "float8", "text"] {
        trial
            .compare(column, |it| it.bool().then(|| it.i64(..)), bound)
            .await;
    }
    trial.compare("float8", real, bound).await;
    for column in ["text", "varchar(9)"] {
        trial.compare(column, text, bound).await;
    }
    let cents = |it: &mut Rng| format!("{}.{:02}", it.i32(-99_999..99_999), it.u8(..100));
    trial.compare("decimal(9, 2)", cents, as_literal).await;
    let bytes = |it: &mut Rng| Vec::from_iter((0..it.u8(1..9)).map(|_| it.u8(..)));
    let blob = if database.is_postgres() {
        "bytea"
    } else {
        "blob"
    };
    trial.compare(blob, bytes, bound).await;
    for depth in [0, 0, 2] {
        trial.compare("jsonb", |it| json(it, depth), as_json).await;
    }
    let boxed = async |tx: &mut _, k, value: &Option<Box<Value>>| match value {
        Some(value) => literal(tx, k, &value.to_string()).await,
        None => literal_null(tx, k).await,
    };
    trial
        .compare("json", |it| it.bool().then(|| Box::new(json(it, 0))), boxed)
        .await;
    let json_text = |it: &mut Rng| json(it, 1).to_string();
    trial.compare("jsonb", json_text, as_literal).await;
    if !database.is_postgres() {
        return;
    }
    trial
        .compare("bigint[]", |it| some(it, |it| it.i64(..)), native)
        .await;
    trial.compare("float8[]", |it| some(it, real), native).await;
    trial
        .compare("bool[]", |it| some(it, Rng::bool), native)
        .await;
    trial.compare("text[]", |it| some(it, text), native).await;
    trial.compare("bytea[]", |it| some(it, bytes), native).await;
    for column in ["interval hour", "interval minute", "interval"] {
        trial
            .compare(column, |it| it.u8(..).to_string(), as_literal)
            .await;
    }
}

async fn literal_null(tx: &mut Transaction, k: i32) {
    let insert = tx.query("INSERT INTO oracle VALUES ($1, NULL)");
    insert.bind(k).execute().await.unwrap();
}

#[test]
fn sqlite_stores_text_and_floats_exactly_or_refuses_them() {
    let cases = [
        ("decimal", json!("12345678901234567.89"), None),
        (
            "decimal",
            json!("12345678901234567"),
            Some("12345678901234567"),
        ),
        ("decimal(5, 2)", json!("1.50"), Some("1.5")),
        ("decimal", json!("abc"), None),
        ("string", json!("00123"), None),
        ("string", json!("123"), Some("123")),
        ("string", json!("abc"), Some("'abc'")),
        ("uuid", json!("12345e10"), None),
        ("date", json!("2024-03-04"), Some("'2024-03-04'")),
        ("interval", json!("1 day"), Some("'1 day'")),
        ("integer", json!("abc"), None),
        ("int", json!(""), None),
        ("int", json!("007"), Some("7")),
        ("bigint", json!("99999999999999999999"), None),
        ("real", json!("1e999"), None),
        ("text", json!("00123"), Some("'00123'")),
        ("text", json!(0.1 + 0.2), Some("'0.30000000000000004'")),
        ("text", json!(true), Some("'true'")),
        ("", json!("00123"), Some("'00123'")),
    ];
    braidway_testbed::run(async {
        let database = TestDatabase::sqlite().await;
        let store = open(&database).await;
        for (column, value, expected) in cases {
            database
                .sql(&format!("CREATE TABLE t (k int, v {column})"))
                .await;
            let refused = refusals(&store, "t", &[], &pairs(&store, [(1, &value)])).await;
            let stored = database.sql("SELECT quote(v) FROM t; DROP TABLE t").await;
            assert_eq!(stored, expected.as_slice(), "{value} as {column}");
            assert_eq!(refused.len(), usize::from(expected.is_none()));
            assert!(refused.iter().all(|(_, why)| why.starts_with("field `v`")));
        }
    });
}

async fn a_number_that_json_lacks_is_refused(database: &TestDatabase) {
    #[derive(Serialize)]
    struct Reading {
        samples: Vec<(Option<u8>, f32)>,
    }
    let mut rows = open(database).await.rows();
    let reading = |value| Reading {
        samples: vec![(None, value)],
    };

    rows.push(&reading(1.0)).unwrap();
    let refused = rows.push(&reading(f32::NAN)).unwrap_err();

    assert_eq!(
        refused.to_string(),
        "field `samples`: JSON has no number NaN"
    );
    assert_eq!(rows.len(), 1);
}

async fn a_timestamp_is_bound_as_it_is_loaded(database: &TestDatabase) {
    let store = open(database).await;
    database.sql("CREATE TABLE t (k int, v timestamptz)").await;
    let time: jiff::Timestamp = "2024-03-04T05:06:07.25Z".parse().unwrap();
    assert_eq!(
        refusals(&store, "t", &[], &pairs(&store, [(1, time)])).await,
        []
    );

    let mut tx = store.begin(Access::Read).await.unwrap();
    let query = tx.query("SELECT k FROM t WHERE v = $1 AND v = $2");
    let found: Vec<(i32,)> = query.bind(time).bind(Some(time)).fetch().await.unwrap();

    assert_eq!(found, [(1,)]);
}

async fn a_time_is_read_as_psql_would_or_refused(database: &TestDatabase) {
    let role = database.role("").await;
    let (name, schema) = (
        &role.name,
        database.sql("SELECT current_schema").await.remove(0),
    );
    let tables = format!(
        "CREATE TABLE t (k int PRIMARY KEY, v timestamptz);
         GRANT USAGE ON SCHEMA {schema} TO {name}; GRANT ALL ON t TO {name}"
    );
    database.sql(&tables).await;
    let store = Store::open(&role.url).await.unwrap();
    let times = [
        "03/04/2024 10:00+00",
        "2024-04-03 10:00",
        "2024-04-03T10:00:00Z",
        "infinity",
    ];
    let rows = pairs(&store, (0..).zip(times));

    let refused = refusals(&store, "t", &[], &rows).await;
    assert_eq!(Vec::from_iter(refused.iter().map(|(row, _)| *row)), [0, 1]);
    assert!(refused[0].1.contains("SET DateStyle") && refused[1].1.contains("SET TimeZone"));

    let berlin = format!(
        "ALTER ROLE {name} SET DateStyle = 'SQL, DMY'; ALTER ROLE {name} SET timezone = 'Europe/Berlin'"
    );
    database.sql(&berlin).await;
    for key in [&[][..], &["k"]] {
        let batches = [&rows.select([1]), &rows.select([0, 2, 3])];
        let (mut tx, key) = (
            store.begin(Access::Write).await.unwrap(),
            Vec::from_iter(key.iter().map(|it: &&str| it.to_string())),
        );
        for rows in batches {
            let upsert = Upsert {
                key: &key,
                ..Upsert::default()
            };
            assert_eq!(
                store
                    .join(&mut tx)
                    .unwrap()
                    .tables()
                    .upsert("t", upsert, &[rows])
                    .await
                    .unwrap(),
                []
            );
        }
        assert_eq!(
            tx.query("SHOW TimeZone")
                .fetch::<(String,)>()
                .await
                .unwrap()[0]
                .0,
            "UTC"
        );
        tx.commit().await.unwrap();
        let stored = database
            .sql("SELECT v FROM t ORDER BY k; DELETE FROM t")
            .await;
        let utc = |hour| format!("2024-04-03 {hour}:00:00+00");
        assert_eq!(
            stored,
            [utc("10"), utc("08"), utc("10"), "infinity".to_owned()]
        );
    }
}
