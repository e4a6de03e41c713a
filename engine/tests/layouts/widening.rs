//! Giving columns wider types.

use super::*;

on_both_databases!(
    stored_and_later_values_become_the_text_that_they_display,
    numbers_and_dates_keep_their_meaning,
    what_the_user_has_added_survives,
    a_key_whose_spelling_is_lost_does_not_become_text,
    the_rows_of_an_unfinished_replace_are_widened_too,
);
on_postgres!(a_view_is_named_and_limits_are_lifted);
on_sqlite!(many_floats_and_the_counter_survive_and_references_are_not_broken);

async fn stored_and_later_values_become_the_text_that_they_display(database: &TestDatabase) {
    let (engine, table) = (open(database).await, Table::named("t").upsert(["k"]));
    table.create(&engine, &sample_columns()).await.unwrap();
    write(&engine, table.clone(), sample_rows(0)).await;
    let own = || Keyset::new(&engine, "t", "SELECT * FROM t", "k").untyped();
    read(&engine, own()).await;

    let mut url = database.url().to_owned();
    if database.is_postgres() {
        let role = database.role("SUPERUSER").await;
        database
            .sql(&format!(
                "ALTER ROLE {} SET bytea_output = escape",
                role.name
            ))
            .await;
        url = role.url;
    }
    let other = match database.is_postgres() {
        true => {
            let set = "SET DateStyle = 'German'; SET TimeZone = 'Asia/Tokyo'; SET extra_float_digits = -5";
            let options =
                braidway::sqlx::postgres::PgPoolOptions::new().after_connect(move |it, _| {
                    Box::pin(
                        async move { braidway::sqlx::Executor::execute(it, set).await.map(drop) },
                    )
                });
            Engine::open(options.connect(&url).await.unwrap())
                .await
                .unwrap()
        }
        false => open(database).await,
    };
    let texts = Vec::from_iter(
        samples()
            .iter()
            .map(|(it, _)| Column::new(it.to_string(), Text)),
    );
    let widening = table.clone();
    tokio::spawn(async move { widening.widen(&other, &texts).await })
        .await
        .unwrap()
        .unwrap();

    write(&engine, Table::named("t"), sample_rows(5)).await;
    write(&engine, table, sample_rows(10)).await;
    let as_text = |row: Row| {
        let text = |(name, value): (&str, &Value)| match (name, value) {
            ("k", _) | (_, Value::Null) => (name.to_owned(), value.clone()),
            _ => (name.to_owned(), Value::Text(value.to_string())),
        };
        Row::from_iter(row.iter().map(text))
    };
    let expected = [0, 5, 10].into_iter().flat_map(sample_rows).map(as_text);
    assert_eq!(read(&engine, own()).await, Vec::from_iter(expected));
    assert!(describe(database, "t").await.is_guessed);
}

async fn numbers_and_dates_keep_their_meaning(database: &TestDatabase) {
    let (engine, table) = (open(database).await, Table::named("t").upsert(["day"]));
    let columns = |all: [ColumnType; 4]| {
        Vec::from_iter(
            ["day", "a", "b", "c"]
                .into_iter()
                .zip(all)
                .map(|(name, it)| Column::new(name, it)),
        )
    };
    table
        .create(&engine, &columns([Date, Integer, Decimal, Float]))
        .await
        .unwrap();
    let row = |c| {
        Row::from_iter([
            ("day", Value::Date("2024-03-04".parse().unwrap())),
            ("a", Value::Integer(i64::MAX)),
            ("b", Value::Decimal("0.30000000000000004".into())),
            ("c", Value::Float(c)),
        ])
    };
    write(&engine, table.clone(), vec![row(0.1 + 0.7)]).await;
    let nan = describe(database, "t").await;
    let nan = nan.needs(&nan.columns[3], &Value::Float(f64::NAN));
    assert_eq!(nan, (!database.is_postgres()).then_some(BigDecimal));

    for _ in 0..2 {
        table
            .widen(&engine, &columns([DateTime, Decimal, Float, Integer]))
            .await
            .unwrap();
        let info = describe(database, "t").await;
        assert_eq!(
            types(&info.columns),
            [DateTime, Decimal, BigDecimal, BigDecimal]
        );
    }
    let stored = "SELECT a, b, c FROM t";
    assert_eq!(
        database.sql(stored).await,
        ["9223372036854775807|0.30000000000000004|0.7999999999999999"]
    );
    write(&engine, table.clone(), vec![row(f64::NAN)]).await;
    assert_eq!(database.sql("SELECT c FROM t").await, ["NaN"]);

    let error = table
        .widen(&engine, &[Column::new("typo", Text)])
        .await
        .unwrap_err();
    assert!(error.to_string().contains("no column \"typo\""), "{error}");
}

async fn what_the_user_has_added_survives(database: &TestDatabase) {
    let (engine, table) = (open(database).await, Table::named("t").upsert(["k"]));
    table
        .create(
            &engine,
            &[Column::new("k", Integer), Column::new("v", Integer)],
        )
        .await
        .unwrap();
    let trigger = match database.is_postgres() {
        true => "CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN INSERT INTO log VALUES (NEW.k); RETURN NEW; END';
                 CREATE TRIGGER note AFTER INSERT ON t FOR EACH ROW EXECUTE FUNCTION note()",
        false => "CREATE TRIGGER note AFTER INSERT ON t BEGIN INSERT INTO log VALUES (NEW.k); END",
    };
    let added = "ALTER TABLE t ADD extra decimal(5, 2) DEFAULT 1.5 CHECK (t.extra > 0); CREATE UNIQUE INDEX by_v ON t (v);
                 CREATE TABLE log (k bigint); CREATE TABLE child (k bigint REFERENCES t ON DELETE CASCADE);
                 CREATE VIEW keys AS SELECT k FROM t";
    let rows = "INSERT INTO t (k, v) VALUES (1, 10); INSERT INTO child VALUES (1)";
    database.sql(&format!("{added}; {trigger}; {rows}")).await;

    table
        .widen(&engine, &[Column::new("v", Text)])
        .await
        .unwrap();

    database.sql("INSERT INTO t (k, v) VALUES (2, '007')").await;
    for refused in [
        "(3, '10', 1)",
        "(2, 'a', 1)",
        "(3, 'a', 0)",
        "(NULL, 'a', 1)",
    ] {
        assert!(
            database
                .try_sql(&format!("INSERT INTO t VALUES {refused}"))
                .await
                .is_err(),
            "{refused}"
        );
    }
    let all =
        "SELECT v FROM t WHERE extra = 1.5 ORDER BY k; SELECT * FROM log; SELECT * FROM child;
               SELECT count(*) FROM keys; DELETE FROM t; SELECT count(*) FROM child";
    assert_eq!(
        database.sql(all).await,
        ["10", "007", "1", "2", "1", "2", "0"]
    );
}

async fn the_rows_of_an_unfinished_replace_are_widened_too(database: &TestDatabase) {
    let (engine, table) = (
        open(database).await,
        Table::named("t").upsert(["v"]).replace(),
    );
    table
        .create(&engine, &[Column::new("v", Integer)])
        .await
        .unwrap();
    let source = testing::source(vec![Some(7)]);
    let load = |source| {
        let value = |it: Option<i64>| it.map_or(Value::Text("007".into()), Value::Integer);
        let rows =
            Pipeline::read("load", source).map("row", move |it| Row::from_iter([("v", value(it))]));
        rows.write("store", table.clone())
    };
    load(source.clone().endless())
        .run(&engine)
        .until_idle()
        .await
        .unwrap();
    source.push(None);

    table
        .widen(&engine, &[Column::new("v", Text)])
        .await
        .unwrap();

    let report = load(source).run(&engine).await.unwrap();
    assert_eq!((report.status, report.account.read), (Status::Finished, 2));
    assert_eq!(
        database.sql("SELECT v FROM t ORDER BY v").await,
        ["007", "7"]
    );
}

async fn a_view_is_named_and_limits_are_lifted(database: &TestDatabase) {
    let (engine, table) = (open(database).await, Table::named("t"));
    let create = "CREATE TABLE t (a int, b numeric(5,2), c date, d timestamp(0)); CREATE VIEW report AS SELECT c FROM t";
    database.sql(create).await;
    let mut info = describe(database, "t").await;
    table.widen(&engine, &info.columns).await.unwrap();
    let both = [Column::new("a", Text), Column::new("c", Text)];
    let error = table.widen(&engine, &both).await.unwrap_err().to_string();
    assert!(
        error.contains("view report depends on column \"c\""),
        "{error}"
    );
    assert_eq!(describe(database, "t").await, info);

    let values = [
        Value::Integer(1 << 31),
        Value::Decimal("1.125".into()),
        Value::Text("infinity".into()),
        Value::DateTime("2024-03-04T05:06:07.5".parse().unwrap()),
    ];
    for (at, value) in values.iter().enumerate() {
        if let Some(wider) = info.needs(&info.columns[at], value) {
            info.columns[at].widen(wider);
        }
    }
    table.widen(&engine, &info.columns).await.unwrap();
    write(
        &engine,
        table,
        vec![["a", "b", "c", "d"].into_iter().zip(values).collect()],
    )
    .await;
    assert_eq!(
        database.sql("TABLE t").await,
        ["2147483648|1.125|infinity|2024-03-04 05:06:07.5"]
    );
}

async fn many_floats_and_the_counter_survive_and_references_are_not_broken(
    database: &TestDatabase,
) {
    let (engine, table) = (open(database).await, Table::named("t"));
    let create = "CREATE TABLE parent (b BOOL UNIQUE); INSERT INTO parent VALUES (1);
        CREATE TABLE t (id INTEGER PRIMARY KEY AUTOINCREMENT, v DOUBLE PRECISION NOT NULL, b BOOL REFERENCES parent (b));
        WITH RECURSIVE up(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM up WHERE n < 9001)
        INSERT INTO t (v) SELECT n / 7.0 FROM up; DELETE FROM t WHERE id > 9000; UPDATE t SET b = 1 WHERE id = 1";
    database.sql(create).await;
    for (column, cause) in [("id", "numbers the rows"), ("b", "foreign key")] {
        let error = table
            .widen(&engine, &[Column::new(column, Text)])
            .await
            .unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    }
    table
        .widen(&engine, &[Column::new("v", Text)])
        .await
        .unwrap();
    let expected = Vec::from_iter((1..=9000).map(|n| (f64::from(n) / 7.0).to_string()));
    assert!(database.sql("SELECT v FROM t ORDER BY id").await == expected);
    assert_eq!(
        database
            .sql("INSERT INTO t (v) VALUES ('a') RETURNING id")
            .await,
        ["9002"]
    );
}

async fn a_key_whose_spelling_is_lost_does_not_become_text(database: &TestDatabase) {
    let (engine, table) = (open(database).await, Table::named("t").upsert(["at", "n"]));
    let columns = [
        ("at", DateTime),
        ("n", Integer),
        ("id", Uuid),
        ("price", Decimal),
        ("day", Date),
    ];
    table
        .create(&engine, &columns.map(|(name, it)| Column::new(name, it)))
        .await
        .unwrap();
    database
        .sql("CREATE UNIQUE INDEX other ON t (id, price); CREATE INDEX by_day ON t (day)")
        .await;
    let widen = async |name, to| table.widen(&engine, &[Column::new(name, to)]).await;
    for name in ["at", "id", "price"] {
        let error = widen(name, Text).await.unwrap_err().to_string();
        assert!(
            error.contains("is part of a key") && error.contains("drop the table"),
            "{error}"
        );
    }
    widen("n", Text).await.unwrap();
    widen("day", Text).await.unwrap();
    let widened = types(&describe(database, "t").await.columns);
    assert_eq!(widened, [DateTime, Text, Uuid, Decimal, Text]);
    assert_eq!(
        widen("price", BigDecimal).await.is_ok(),
        database.is_postgres()
    );
}
