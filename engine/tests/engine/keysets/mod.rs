//! A query as a source.

mod identity;
mod watching;

use std::collections::BTreeMap;
use std::sync::Arc;

use braidway::jiff::Timestamp;
use braidway::pipeline::{Complete, Report, Status};
use braidway::serde_json::{Value, json};
use braidway::sqlx::sqlite::{SqliteConnectOptions, SqliteJournalMode};
use braidway::sqlx::{self, Connection, PgConnection, PgPool, SqlitePool};
use braidway::testing::Collector;
use braidway::{Database, Engine, Error, Keyset, Pipeline, Table};
use braidway_testbed::{Proxy, TestDatabase, on_both_databases, on_postgres};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use crate::numbers::{Load, Number, store};

on_both_databases!(
    a_query_resumes_after_its_last_key_and_finishes_once,
    a_key_that_would_skip_rows_fails_the_run,
    a_query_that_has_given_no_row_can_be_put_right,
    a_row_that_serde_refuses_is_rejected_and_can_be_retried,
    processes_share_the_ranges_and_keep_their_order,
    a_statement_made_at_run_time_gives_only_its_own_columns,
);

on_postgres!(
    keys_are_compared_in_their_own_type,
    a_table_goes_to_sqlite_and_back_through_crashes,
    every_type_arrives_exactly_and_can_be_a_key,
);

on_sqlite!(a_key_that_is_not_utf_8_fails_the_run_and_can_be_read_as_a_blob,);

async fn seed(database: &TestDatabase) -> Load<'_> {
    let load = Load::new(database, 0).await;
    let sql = "CREATE TABLE old (id int, code text, n bigint);
               WITH RECURSIVE up(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM up WHERE n < 50)
               INSERT INTO old SELECT 25 - n, 'it''s ' || n, n FROM up";
    database.sql(sql).await;
    load
}

async fn copy(load: &Load<'_>, sql: &'static str, key: &str) -> Result<Report, Error> {
    let rows = Keyset::<(i64,)>::new(&load.engine, key, sql, key).page_rows(7);
    let numbers = Pipeline::read("copy", rows).map("number", |(n,)| Number { n });
    store(numbers).run(&load.engine).await
}

async fn a_query_resumes_after_its_last_key_and_finishes_once(database: &TestDatabase) {
    let load = seed(database).await;
    let sql = "SELECT n, id, code FROM old; ";
    database.sql("UPDATE old SET id = -5 WHERE n = 29").await;
    let error = copy(&load, sql, "id").await.unwrap_err().to_string();
    assert!(
        error.contains("several rows have -5 as their `id`"),
        "{error}"
    );
    assert_eq!(database.sql("SELECT count(*) FROM numbers").await, ["14"]);

    database.sql("UPDATE old SET id = -4 WHERE n = 29").await;
    assert_eq!(
        copy(&load, sql, "id").await.unwrap().status,
        Status::Finished
    );
    assert_eq!(
        copy(&load, sql, "id").await.unwrap().status,
        Status::AlreadyFinished
    );
    let edited = copy(&load, "SELECT n, id FROM old", "id")
        .await
        .unwrap_err();
    assert!(edited.to_string().contains("has changed"), "{edited}");
    load.assert_loaded(50).await;

    database
        .sql("DELETE FROM numbers; UPDATE total SET sum = 0")
        .await;
    copy(&load, sql, "code").await.unwrap();
    load.assert_loaded(50).await;
}

async fn a_key_that_would_skip_rows_fails_the_run(database: &TestDatabase) {
    let load = seed(database).await;
    for (sql, key, cause) in [
        (
            "SELECT n, nullif(n, 9) AS a FROM old",
            "a",
            "is null in some rows",
        ),
        // Its equal is the first row of the next page.
        (
            "SELECT n, coalesce(nullif(n, 8), 7) AS b FROM old",
            "b",
            "several rows have 7",
        ),
        ("SELECT n FROM old WHERE n > $1", "n", "`bind` one value"),
        ("SELECT n FROM old", "typo", "typo"),
        ("SELECT code, n FROM old", "n", "in the row with key 1"),
    ] {
        let error = copy(&load, sql, key).await.unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
    assert_eq!(database.sql("SELECT count(*) FROM numbers").await, ["0"]);
}

async fn a_query_that_has_given_no_row_can_be_put_right(database: &TestDatabase) {
    let load = seed(database).await;
    copy(&load, "SELECT n FROM typo", "n").await.unwrap_err();
    copy(&load, "SELECT code, n FROM old", "n")
        .await
        .unwrap_err();
    copy(&load, "SELECT n FROM old", "n").await.unwrap();
    load.assert_loaded(50).await;
}

async fn keys_are_compared_in_their_own_type(database: &TestDatabase) {
    let load = Load::new(database, 0).await;
    // As text under the C collation, every capital would come before every small letter.
    let sql = "CREATE EXTENSION citext;
               CREATE TABLE old AS SELECT n::bigint, (chr(65 + n % 26 + n % 3 / 2 * 32) || n)::citext AS name,
                   least(n, 7)::text::char(4) AS padded FROM generate_series(1, 50) AS n";
    database.sql(sql).await;
    let sql = "SELECT n, name, padded FROM old";

    copy(&load, sql, "name").await.unwrap();
    load.assert_loaded(50).await;

    let error = copy(&load, sql, "padded").await.unwrap_err().to_string();
    assert!(error.contains("several rows have \"7   \""), "{error}");
}

/// A database of the same kind, which no engine has opened.
async fn another(database: &TestDatabase) -> TestDatabase {
    if database.is_postgres() {
        return TestDatabase::postgres().await;
    }
    empty_file().await
}

async fn empty_file() -> TestDatabase {
    let database = TestDatabase::sqlite().await;
    std::fs::write(database.folder().join("test.db"), "").unwrap();
    database
}

/// Makes the table `given`, whose key counts up, with the numbers from `first` to `last`.
async fn give(database: &TestDatabase, first: i64, last: i64) {
    let key = match database.is_postgres() {
        true => "bigserial PRIMARY KEY",
        false => "INTEGER PRIMARY KEY AUTOINCREMENT",
    };
    let create = format!("CREATE TABLE given (id {key}, n bigint)");
    database.sql(&create).await;
    give_more(database, first, last).await;
}

async fn give_more(database: &TestDatabase, first: i64, last: i64) {
    let rows = Vec::from_iter((first..=last).map(|n| format!("({n})"))).join(", ");
    let insert = format!("INSERT INTO given (n) VALUES {rows}");
    database.sql(&insert).await;
}

fn given(database: impl Into<Database>) -> Keyset<Number> {
    Keyset::table(database, "given").page_rows(4).split_rows(10)
}

fn copying(rows: Keyset<Number>) -> Pipeline<Number, Complete> {
    store(Pipeline::read("copy", rows.serde()))
}

async fn status(load: &Load<'_>, rows: Keyset<Number>) -> Status {
    copying(rows).run(&load.engine).await.unwrap().status
}

async fn assert_fails(load: &Load<'_>, rows: Keyset<Number>, cause: &str) -> String {
    let run = copying(rows).run(&load.engine).until_idle();
    let error = run.await.unwrap_err().to_string();
    assert!(error.contains(cause), "{error}");
    error
}

async fn a_table_goes_to_sqlite_and_back_through_crashes(postgres: &TestDatabase) {
    #[derive(Serialize, Deserialize)]
    struct Event {
        at: Timestamp,
        device: String,
        price: String,
        paid: Option<bool>,
    }

    let sqlite = empty_file().await;
    let create = r#"CREATE TABLE "Odd; name" (device uuid, at timestamptz, price numeric, paid bool,
                        PRIMARY KEY (at, device));
                    CREATE TABLE back (LIKE "Odd; name");
                    INSERT INTO "Odd; name" SELECT md5(n::text)::uuid,
                        '2024-03-31 00:59:59.99999Z'::timestamptz + n / 4 * interval '1 microsecond',
                        n * 12345678901234567890.10, nullif(n % 3, 2) = 1
                    FROM generate_series(1, 90) AS n"#;
    postgres.sql(create).await;
    let create = "CREATE TABLE between_them (at text, device text, price text, paid boolean,
                      PRIMARY KEY (device, at))";
    sqlite.sql(create).await;
    let schema = postgres.sql("SELECT current_schema()").await.remove(0);

    for (source, from, target, into) in [
        (
            postgres,
            &*format!("{schema}.Odd; name"),
            &sqlite,
            "between_them",
        ),
        (&sqlite, "between_them", postgres, "back"),
    ] {
        let engine = Engine::open(target.url()).await.unwrap();
        let mut crashes = 0;
        loop {
            let rows = Keyset::<Event>::table(source.url(), from).serde();
            let copy = Pipeline::read("copy", rows.page_rows(3).split_rows(5));
            let run = copy.write("store", Table::named(into)).run(&engine);
            match run.crash_after_commit(3).await.unwrap().status {
                Status::Stopped => crashes += 1,
                _ => break,
            }
        }
        assert!(crashes > 0);
    }
    let [original, back] =
        [r#""Odd; name""#, "back"].map(|table| format!("SELECT * FROM {table} ORDER BY device"));
    assert_eq!(postgres.sql(&back).await, postgres.sql(&original).await);
}

async fn every_type_arrives_exactly_and_can_be_a_key(database: &TestDatabase) {
    #[derive(Clone, Debug, PartialEq, Deserialize)]
    struct Typed {
        exact: f64,
        bytes: Vec<u8>,
        document: Value,
        odd: f32,
    }

    let engine = Engine::open(database.url()).await.unwrap();
    let create = r#"CREATE TYPE size AS ENUM ('small', 'medium', 'large');
        CREATE TABLE kinds AS SELECT n::int2 AS small, n * 0.1::float4 AS wide, (n / 10.0)::float4 AS narrow,
            n + 9007199254740992.10 AS exact, date '2024-02-27' + n AS day, n * interval '90 min' AS span,
            timestamp '2024-01-01 10:00:00.000001' + n * interval '1 h' AS local,
            timestamptz '2024-01-01 10:00+02' + n * interval '1 h' AS instant,
            (enum_range(NULL::size))[n] AS size, ARRAY[n, NULL] AS list, NULL::uuid AS nothing,
            (ARRAY['-inf', '1', 'NaN'])[n]::float8 AS odd, int2send((n * 127)::int2) AS bytes,
            jsonb_build_object('n', n) AS document, (n * 1000.25)::money AS cash
        FROM generate_series(1, 3) AS n"#;
    database.sql(create).await;
    let sql = "SELECT * FROM kinds";

    for key in "narrow exact day span local instant size list odd bytes document cash".split(' ') {
        let rows = Keyset::<(i16,)>::new(&engine, key, sql, key);
        let out = Collector::new();
        let copy = Pipeline::read(key, rows.page_rows(1)).write("out", out.clone());
        copy.run(&engine).await.unwrap();
        assert_eq!(out.items(), [(1,), (2,), (3,)], "{key}");
    }

    let (first, out) = ("SELECT * FROM kinds WHERE small = 1", Collector::new());
    let rows = Keyset::<Typed>::new(&engine, "typed", first, "small").serde();
    let copy = Pipeline::read("typed", rows).write("out", out.clone());
    copy.run(&engine).await.unwrap();
    let typed = Typed {
        exact: 9007199254740994.0,
        bytes: vec![0, 127],
        document: json!({"n": 1}),
        odd: f32::NEG_INFINITY,
    };
    assert_eq!(out.items(), [typed]);

    database
        .sql("ALTER TABLE kinds DROP bytes, DROP wide")
        .await;
    let (first, out) = (
        "SELECT kinds.* FROM kinds WHERE small = 1",
        Collector::new(),
    );
    let rows = Keyset::<BTreeMap<String, Value>>::new(&engine, "untyped", first, "small");
    let copy = Pipeline::read("untyped", rows.serde()).write("out", out.clone());
    copy.run(&engine).await.unwrap();
    let untyped = json!([{
        "small": 1, "narrow": 0.1, "exact": "9007199254740993.10", "day": "2024-02-28",
        "span": "01:30:00", "local": "2024-01-01T11:00:00.000001", "instant": "2024-01-01T09:00:00Z",
        "size": "small", "list": "{1,NULL}", "nothing": null, "odd": "-Infinity", "document": {"n": 1},
        "cash": "1000.25",
    }]);
    assert_eq!(json!(out.items()), untyped);
}

async fn a_row_that_serde_refuses_is_rejected_and_can_be_retried(database: &TestDatabase) {
    let load = Load::new(database, 0).await;
    let sql = match database.is_postgres() {
        true => {
            r"SELECT n * 100 AS n, '\x00ff'::bytea AS b, 'inf'::float8 AS f, int2send(n::int2) AS k FROM given"
        }
        false => "SELECT n * 100 AS n, x'00ff' AS b, 9e999 AS f, unhex('0' || n) AS k FROM given",
    };
    give(database, 1, 3).await;
    let narrow = Keyset::<(u8, Vec<u8>, f64)>::new(&load.engine, "rows", sql, "k").serde();
    let copy = Pipeline::read("copy", narrow.page_rows(1).split_rows(2));
    let copy = copy.write("out", Collector::new());
    let report = copy.run(&load.engine).await.unwrap();
    let rejects = load.rejects(&report).await;
    assert_eq!((report.account.written, rejects.len()), (2, 1));
    assert_eq!(rejects[0].line, 3);
    assert!(rejects[0].reason.contains("column `n`"), "{rejects:?}");

    load.engine
        .retry_rejects(report.run.unwrap())
        .await
        .unwrap();
    let wide = Keyset::<(u16, Vec<u8>, f64)>::new(&load.engine, "rows", sql, "k").serde();
    let out = Collector::new();
    let copy = Pipeline::read("copy", wide).write("out", out.clone());
    copy.run(&load.engine).await.unwrap();
    assert_eq!(out.items(), [(300, vec![0, 255], f64::INFINITY)]);
}

async fn processes_share_the_ranges_and_keep_their_order(database: &TestDatabase) {
    let source = another(database).await;
    give(&source, 1, 200).await;
    let (out, working) = (Collector::new(), Arc::new(watch::Sender::new([false; 2])));
    let process = async |index: usize| {
        let (engine, working) = (Engine::open(database.url()).await.unwrap(), working.clone());
        let rows = given(source.url()).serde().split_rows(4).page_rows(1);
        // Neither passes a row on until each has one.
        let meet = move |number: Number| {
            working.send_modify(|working| working[index] = true);
            let mut working = working.subscribe();
            async move {
                working.wait_for(|now| *now == [true; 2]).await.unwrap();
                number.n
            }
        };
        let copy = Pipeline::read("copy", rows).map_async("meet", 1, meet);
        copy.write("out", out.clone()).run(&engine).await.unwrap();
    };
    tokio::join!(process(0), process(1));
    assert_eq!(out.items(), Vec::from_iter(1..=200));
}

async fn a_statement_made_at_run_time_gives_only_its_own_columns(database: &TestDatabase) {
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    struct Width(usize);

    impl<R: sqlx::Row> sqlx::FromRow<'_, R> for Width {
        fn from_row(row: &R) -> sqlx::Result<Self> {
            Ok(Self(row.len()))
        }
    }

    let load = seed(database).await;
    for key in ["id", "code"] {
        let sql = format!("SELECT n, {key} FROM old").leak();
        let rows = Keyset::<Width>::new(&load.engine, key, sql, key).page_rows(7);
        let out = Collector::new();
        let copy = Pipeline::read(key, rows).write("out", out.clone());
        copy.run(&load.engine).await.unwrap();
        assert_eq!(out.items(), vec![Width(2); 50]);
    }
}

async fn a_key_that_is_not_utf_8_fails_the_run_and_can_be_read_as_a_blob(database: &TestDatabase) {
    let load = seed(database).await;
    // It is the last key of the first page.
    let latin_1 = "UPDATE old SET code = printf('%02d', n);
                   UPDATE old SET code = code || CAST(x'e9' AS text) WHERE n = 7";
    database.sql(latin_1).await;
    let error = copy(&load, "SELECT n, code FROM old", "code").await;
    let error = error.unwrap_err().to_string();
    assert!(error.contains(r#""07\xe9", which is not UTF-8"#), "{error}");

    let sql = "SELECT n, CAST(code AS blob) AS code FROM old";
    copy(&load, sql, "code").await.unwrap();
    load.assert_loaded(50).await;
}
