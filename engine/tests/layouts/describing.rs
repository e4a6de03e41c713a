//! What a table that was made by hand takes.

use braidway::{Csv, Database, JsonLines};

use super::*;

on_both_databases!(a_table_is_described_and_nothing_is_made);
on_postgres!(
    domains_views_and_triggers_are_looked_through,
    no_number_is_rounded_unnoticed
);
on_sqlite!(
    declared_types_mean_what_their_users_expect,
    open_columns_keep_what_each_input_has,
    text_that_is_no_date_is_rejected
);

/// Each column as its name and type, with `!` if it is required, and its decimals.
fn shown(info: &TableInfo) -> Vec<String> {
    let show = |column: &Column| {
        let is_required = Schema::new([column.clone()]).bind(&[""; 0]).is_err();
        let decimals = column
            .decimals()
            .map_or(String::new(), |it| format!(" {it}"));
        let mark = if is_required { "!" } else { "" };
        format!("{} {}{mark}{decimals}", column.name(), column.column_type())
    };
    info.columns.iter().map(show).collect()
}

async fn a_table_is_described_and_nothing_is_made(database: &TestDatabase) {
    let files = || database.folder().read_dir().unwrap().count();
    let missing = async |name, database: Database| Table::named(name).describe(database).await;
    assert_eq!(missing("t", database.url().into()).await.unwrap(), None);
    let with_schema = Database::from(database.url()).schema("not_made");
    if database.is_postgres() {
        assert_eq!(
            missing("not_made.t", with_schema.clone()).await.unwrap(),
            None
        );
        assert_eq!(
            database.sql("SELECT to_regnamespace('not_made')").await,
            ["NULL"]
        );
    } else {
        let error = missing("t", with_schema.clone())
            .await
            .unwrap_err()
            .to_string();
        assert!(error.contains("SQLite has no schemas"), "{error}");
        assert_eq!(files(), 0);
        std::fs::write(database.folder().join("test.db"), "").unwrap();
        database.sql("PRAGMA journal_mode = WAL").await;
    }
    let create = r#"CREATE TABLE "a.b" (x int NOT NULL, y text NOT NULL, kept int NOT NULL DEFAULT 1,
                        twice int GENERATED ALWAYS AS (x * 2) STORED, day date, PRIMARY KEY (y, x))"#;
    database.sql(create).await;

    let before = files();
    let info = describe(database, "a.b").await;
    assert_eq!(
        shown(&info),
        ["x integer!", "y text!", "kept integer", "day date"]
    );
    assert_eq!(info.key, ["y", "x"]);
    assert!(!info.is_guessed);
    assert_eq!(files(), before);
    assert!(database.try_sql("SELECT * FROM river_job").await.is_err());
    if database.is_postgres() {
        assert_eq!(missing("a.b", with_schema).await.unwrap(), Some(info));
    }
}

async fn domains_views_and_triggers_are_looked_through(database: &TestDatabase) {
    let create = "CREATE DOMAIN price AS numeric(10,2) NOT NULL; CREATE DOMAIN cost AS price;
        CREATE DOMAIN given AS int NOT NULL DEFAULT 1; CREATE TYPE size AS ENUM ('small');
        CREATE TABLE t (id int GENERATED ALWAYS AS IDENTITY, a cost, b given, c size, d int[], e numeric,
                        f timestamptz, g time(3), h money, i numeric(30,0));
        CREATE VIEW v AS SELECT a, id + 1 AS next FROM t;
        CREATE VIEW w AS SELECT id + 1 AS next FROM t;
        CREATE TABLE filled (n int NOT NULL);
        CREATE FUNCTION fill() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NEW; END';
        CREATE TRIGGER fill BEFORE INSERT ON filled FOR EACH ROW EXECUTE FUNCTION fill();
        CREATE TRIGGER fill INSTEAD OF INSERT ON w FOR EACH ROW EXECUTE FUNCTION fill()";
    database.sql(create).await;
    let expected = [
        "id integer",
        "a decimal! 2",
        "b integer",
        "c text",
        "d text",
        "e big decimal",
        "f timestamp 6",
        "g time 3",
        "h big decimal 2",
        "i big decimal 0",
    ];
    assert_eq!(shown(&describe(database, "t").await), expected);
    assert_eq!(shown(&describe(database, "v").await), ["a decimal 2"]);
    assert_eq!(shown(&describe(database, "w").await), ["next integer"]);
    assert_eq!(shown(&describe(database, "filled").await), ["n integer"]);
}

async fn declared_types_mean_what_their_users_expect(database: &TestDatabase) {
    let engine = open(database).await;
    let create = "CREATE TABLE t (id INTEGER PRIMARY KEY NOT NULL, a BOOLEAN, b DECIMAL(10,2), c,
                                  d TIMESTAMP, e VARCHAR(5) NOT NULL, f POINT)";
    database.sql(create).await;
    let info = describe(database, "T").await;
    let expected = [
        "id integer",
        "a boolean",
        "b decimal",
        "c text",
        "d date and time",
        "e text!",
        "f text",
    ];
    assert_eq!(shown(&info), expected);
    let guessed = info.columns.iter().filter(|it| it.is_guessed());
    assert_eq!(Vec::from_iter(guessed.map(Column::name)), ["d"]);

    let times = [
        "2024-03-04 05:06:07",
        "2024-03-04T05:06:07+02:00",
        "2024-03-04",
        "soon",
    ];
    let rows = times
        .map(|time| Row::from_iter([("d", Value::Text(time.into())), ("e", Value::Bool(true))]));
    let load = loading(rows.into()).write("store", Table::named("t"));
    let report = load.run(&engine).await.unwrap();
    let stored = database
        .sql("SELECT unixepoch(d), e FROM t ORDER BY id")
        .await;
    assert_eq!(
        stored,
        ["1709528767|true", "1709521567|true", "1709510400|true"]
    );
    assert!(reasons(&engine, &report).await[0].contains("`soon` is no time"));
}

/// Loads `source` into the table `t` as that is described, and gives the reasons of its rejects.
async fn load(database: &TestDatabase, engine: &Engine, source: impl Tabular) -> Vec<String> {
    let source = source.schema(Schema::new(describe(database, "t").await.columns));
    let load = Pipeline::read(&format!("load {}", fastrand::u64(..)), source);
    let report = load.write("store", Table::named("t")).run(engine).await;
    reasons(engine, &report.unwrap()).await
}

async fn open_columns_keep_what_each_input_has(database: &TestDatabase) {
    let engine = open(database).await;
    database.sql("CREATE TABLE t (at DATETIME, v)").await;
    let (csv, json) = (
        database.folder().join("a.csv"),
        database.folder().join("a.jsonl"),
    );
    let text = "at,v\n2024-03-04T05:06:07+02:00,007\n1709528767,7\n21.03.2024,a\nsoon,b\n2024-13-01T00:00:00Z,c\n";
    std::fs::write(&csv, text).unwrap();
    let text = r#"{"at": 2460000.5, "v": 7}
        {"at": "2024-03-04T05:06:07Z", "v": 1.5}
        {"at": null, "v": "7"}
        {"at": [1], "v": 1}"#;
    std::fs::write(&json, text.to_owned() + "\n").unwrap();
    let source = file_with(
        "CREATE TABLE given (at PRIMARY KEY, v DECIMAL); INSERT INTO given VALUES (5, 2.5), ('never', 1)",
    ).await;

    let rejected = [
        load(database, &engine, Csv::<Row>::open(csv)).await,
        load(database, &engine, JsonLines::<Row>::open(json)).await,
        load(database, &engine, untyped(&source, "given")).await,
    ];

    assert_eq!(rejected.each_ref().map(Vec::len), [2, 1, 1], "{rejected:?}");
    assert!(rejected.concat().iter().all(|it| it.contains("is no time")));
    let expected = [
        "'2024-03-04T03:06:07Z'|'007'",
        "1709528767|'7'",
        "'2024-03-21T00:00:00'|'a'",
        "2460000.5|7",
        "'2024-03-04T05:06:07Z'|1.5",
        "NULL|'7'",
        "5|2.5",
    ];
    let stored = database.sql("SELECT quote(at), quote(v) FROM t ORDER BY rowid");
    assert_eq!(stored.await, expected);
}

async fn text_that_is_no_date_is_rejected(database: &TestDatabase) {
    let engine = open(database).await;
    database
        .sql("CREATE TABLE t (id int, d DATE, c TIME)")
        .await;
    let source = file_with(
        "CREATE TABLE given (id INTEGER PRIMARY KEY, d DATE, c TIME);
         INSERT INTO given (d, c) VALUES ('9999-12-31', '09:30'), ('9999-99-99', NULL), ('12345-abc', NULL),
                                         ('Vancouver BC', NULL), ('infinity', NULL), (NULL, '24:00:00')",
    ).await;
    assert_eq!(
        load(database, &engine, untyped(&source, "given"))
            .await
            .len(),
        5
    );
    assert_eq!(
        database.sql("SELECT * FROM t").await,
        ["1|9999-12-31|09:30:00"]
    );
}

async fn no_number_is_rounded_unnoticed(database: &TestDatabase) {
    let create = "CREATE TABLE t (a numeric(18,2), b money, c numeric(5,-2))";
    database.sql(create).await;
    let info = describe(database, "t").await;
    let values = [
        Value::Float(1.239),
        Value::Float(1.25),
        Value::Float(1e3),
        Value::Integer(1234),
        Value::Integer(-1200),
        Value::Integer(0),
        Value::Decimal("1250.0".into()),
        Value::Decimal("0.000".into()),
    ];
    for (column, cast) in info
        .columns
        .iter()
        .zip(["numeric(18,2)", "money", "numeric(5,-2)"])
    {
        for value in &values {
            let changes = format!("SELECT 1 WHERE ({value})::{cast}::numeric <> {value}");
            let changes = !database.sql(&changes).await.is_empty();
            assert_eq!(column.would_round(value), changes, "{value} in {cast}");
            assert!(!changes || info.needs(column, value).is_some());
        }
    }
}
