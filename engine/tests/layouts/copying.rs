//! Untyped rows from another database.

use braidway::pipeline::Complete;

use super::*;

on_postgres!(
    a_table_is_copied_with_its_types_and_values,
    a_password_is_shown_nowhere,
    a_copy_takes_what_its_source_has_grown_to_hold,
);
on_both_databases!(
    a_reject_gives_the_same_row_again,
    a_schema_converts_rejects_or_lets_a_value_through,
);
on_sqlite!(types_are_inferred_from_what_is_stored);

async fn copy(source: &TestDatabase, target: &TestDatabase, into: &str) {
    let (engine, rows) = (open(target).await, untyped(source, "given"));
    let table = Table::named(into).upsert(rows.key().await.unwrap());
    table
        .create(&engine, &rows.infer().await.unwrap())
        .await
        .unwrap();
    let mut info = describe(target, into).await;
    for row in read(&engine, rows).await {
        for (at, value) in row.values().iter().enumerate() {
            if let Some(wider) = info.needs(&info.columns[at], value) {
                info.columns[at].widen(wider);
            }
        }
    }
    table.widen(&engine, &info.columns).await.unwrap();
    let rows = untyped(source, "given").schema(Schema::new(info.columns).guessed());
    let report = Pipeline::read(&format!("copy {}", fastrand::u64(..)), rows)
        .write("store", table)
        .run(&engine)
        .await
        .unwrap();
    assert_eq!(reasons(&engine, &report).await, [""; 0]);
}

async fn a_table_is_copied_with_its_types_and_values(database: &TestDatabase) {
    let create = r#"CREATE TYPE "a; b" AS ENUM ('small'); CREATE DOMAIN price AS numeric(10,2);
        CREATE TABLE given (id int PRIMARY KEY, a price, b text[], c interval day, d date, e timestamptz(3),
                            f float4, g jsonb, h "a; b", i varchar(5), j money, k numeric, l time);
        INSERT INTO given VALUES
            (1, 19.9, '{"a,b",NULL}', '3', '2024-03-04', '2024-03-04 05:06:07.125+02', 0.1, '{"a": 1}',
             'small', '007', 1000.25, 12345678901234567890.10, '09:30'),
            (2, 'NaN', '{}', NULL, 'infinity', '0044-03-15 00:00Z BC', 'NaN', 'null', NULL, '', NULL, '-Infinity', '24:00'),
            (3, 0, NULL, NULL, '10000-01-01', '9999-12-31 23:59:59Z', '-inf', '"a"', NULL, NULL, 0, 0, NULL)"#;
    database.sql(create).await;
    copy(database, database, "copy").await;
    let declared = "SELECT string_agg(format_type(atttypid, atttypmod), '; ' ORDER BY attnum)
                    FROM pg_attribute WHERE attrelid = 'copy'::regclass AND attnum > 0";
    let expected = "integer; numeric; text[]; interval day; date; timestamp(3) with time zone; real; jsonb; \
                    text; text; numeric; numeric; time without time zone";
    assert_eq!(database.sql(declared).await, [expected]);
    let rows = |table| {
        format!("SELECT id, a, b, c, d, e, f, g, h, i, j::numeric, k, l FROM {table} ORDER BY id")
    };
    assert_eq!(
        database.sql(&rows("copy")).await,
        database.sql(&rows("given")).await
    );

    let sqlite = TestDatabase::sqlite().await;
    copy(database, &sqlite, "copy").await;
    let expected = [
        r#"1|19.90|{"a,b",NULL}|3 days|2024-03-04|2024-03-04T03:06:07.125Z|0.1|{"a": 1}|small|007|1000.25|12345678901234567890.10|09:30:00"#,
        "2|NaN|{}|NULL|infinity|0044-03-15T00:00:00Z BC|NaN|null|NULL||NULL|-Infinity|24:00:00",
        r#"3|0.00|NULL|NULL|10000-01-01|9999-12-31T23:59:59Z|-Infinity|"a"|NULL|NULL|0.00|0|NULL"#,
    ];
    assert_eq!(sqlite.sql("SELECT * FROM copy ORDER BY id").await, expected);
}

async fn a_password_is_shown_nowhere(source: &TestDatabase) {
    let (database, role) = (TestDatabase::sqlite().await, source.role("SUPERUSER").await);
    source
        .sql("CREATE TABLE given (id int PRIMARY KEY); INSERT INTO given VALUES (1)")
        .await;
    let engine = open(&database).await;
    let rows = Keyset::table(&role.url, "given").untyped();
    let mut shown = format!("{rows:?} {:?}", rows.dialect().await.unwrap());
    read(&engine, rows).await;
    // As if the host and the port were a user and the start of a password with a slash in it.
    let unescaped = role.url.replacen('?', "secret_@host?", 1);
    for (url, table) in [
        (&role.url, "missing"),
        (&role.url.replace("secret_", "secret_x"), "given"),
        (&unescaped, "given"),
    ] {
        let rows = Keyset::table(url, table).untyped();
        shown += &rows.infer().await.unwrap_err().to_string();
        let pipeline = Pipeline::read("fails", rows).write("out", Collector::new());
        shown += &pipeline.run(&engine).await.unwrap_err().to_string();
    }
    shown += &database
        .sql("SELECT * FROM braidway_run; SELECT * FROM braidway_split")
        .await
        .concat();
    assert!(
        shown.contains("%40") && !shown.contains("secret_"),
        "{shown}"
    );
}

async fn a_reject_gives_the_same_row_again(database: &TestDatabase) {
    let (engine, table) = (open(database).await, Table::named("t").upsert(["k"]));
    table.create(&engine, &sample_columns()).await.unwrap();
    write(&engine, table, sample_rows(0)).await;
    let out = Collector::new();
    let pipeline = |passes: bool| -> Pipeline<Row, Complete> {
        let rows = Pipeline::read("copy", untyped(database, "t"));
        let rows = rows.try_map("gate", move |row| passes.then_some(row).ok_or("closed"));
        rows.write("out", out.clone())
    };
    let report = pipeline(false).run(&engine).await.unwrap();
    assert_eq!(report.account.rejected, 5);
    engine.retry_rejects(report.run.unwrap()).await.unwrap();
    pipeline(true).run(&engine).await.unwrap();
    assert_eq!(out.items(), sample_rows(0));
}

async fn a_schema_converts_rejects_or_lets_a_value_through(database: &TestDatabase) {
    let engine = open(database).await;
    let create = r#"CREATE TABLE t ("Order No" int, amount text, note text); CREATE VIEW v AS SELECT * FROM t;
                    INSERT INTO t VALUES (1, '7', 'a'), (2, '7.5', 'b')"#;
    database.sql(create).await;
    let rows = |schema| untyped(database, "v").then_by("Order No").schema(schema);
    let schema = Schema::new([
        Column::new("amount", Integer),
        Column::new("order_no", Decimal),
    ]);
    let row = |amount, key| Row::from_iter([("amount", amount), ("order_no", Value::Integer(key))]);

    let out = Collector::new();
    let copy = |schema| Pipeline::read("copy", rows(schema)).write("out", out.clone());
    let error = copy(schema.clone())
        .run(&engine)
        .await
        .unwrap_err()
        .to_string();
    assert!(
        error.contains("column \"note\" is not in the schema"),
        "{error}"
    );
    let schema = schema.ignore("note");
    let report = copy(schema.clone()).run(&engine).await.unwrap();
    assert_eq!(out.items(), [row(Value::Integer(7), 1)]);
    assert_eq!(
        reasons(&engine, &report).await,
        ["column `amount`: expected integer, not 7.5"]
    );

    let guessed = read(&engine, rows(schema.guessed())).await;
    assert_eq!(guessed[1], row(Value::Text("7.5".into()), 2));
}

async fn types_are_inferred_from_what_is_stored(database: &TestDatabase) {
    let source = file_with(
        "CREATE TABLE given (id INTEGER PRIMARY KEY, a INT, b, c DECIMAL(10,2), d DATETIME, e DATETIME, f BOOLEAN, g DATE, h);
         INSERT INTO given VALUES (1, 1, 1, 1, '2024-03-04 05:06:07', '2024-03-04 05:06:07', 1, NULL, NULL),
                                  (2, 2, 0.5, 2.5, '2024-03-04', '2024-03-04 05:06:07', 0, NULL, NULL),
                                  (3, 'n/a', 2, 3, NULL, '2024-03-04T05:06:07+02:00', NULL, NULL, NULL)",
    ).await;
    let columns = untyped(&source, "given")
        .page_rows(2)
        .infer()
        .await
        .unwrap();
    assert_eq!(
        types(&columns),
        [
            Integer, Text, Float, Decimal, DateTime, Text, Bool, Date, Text
        ]
    );
    copy(&source, database, "copy").await;
    let expected = [
        "1|1.0|1|2024-03-04T05:06:07|2024-03-04 05:06:07|1",
        "2|0.5|2.5|2024-03-04T00:00:00|2024-03-04 05:06:07|0",
        "n/a|2.0|3|NULL|2024-03-04T05:06:07+02:00|NULL",
    ];
    assert_eq!(
        database
            .sql("SELECT a, b, c, d, e, f FROM copy ORDER BY id")
            .await,
        expected
    );
}

async fn a_copy_takes_what_its_source_has_grown_to_hold(database: &TestDatabase) {
    let create = "CREATE TABLE given (id int PRIMARY KEY, a varchar(2), b numeric(3,2), c char(2), d varchar(1)[], e real, f bit(1));
                  INSERT INTO given VALUES (1, 'a', 1.5, 'ab', '{a}', 0.1, '1')";
    database.sql(create).await;
    copy(database, database, "copy").await;
    let grow = "DELETE FROM given; ALTER TABLE given ALTER a TYPE varchar(9), ALTER b TYPE numeric(12,2), ALTER c TYPE char(3),
                    ALTER d TYPE varchar(3)[], ALTER e TYPE float8, ALTER f TYPE bit(2);
                INSERT INTO given VALUES (2, 'longer', 12345.5, 'abc', '{abc}', 0.123456789012, '10')";
    database.sql(grow).await;
    copy(database, database, "copy").await;
    assert_eq!(
        database.sql("TABLE copy ORDER BY id").await,
        [
            "1|a|1.50|ab|{a}|0.1|1",
            "2|longer|12345.50|abc|{abc}|0.123456789012|10"
        ]
    );
}
