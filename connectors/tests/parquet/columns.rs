//! Untyped rows under a schema, and what the footers say.

use braidway::source::ColumnType::{self, *};
use braidway::source::{Column, Row, Schema, Tabular};
use braidway::{Pipeline, Table};
use braidway_testbed::TestDatabase;

use crate::support::{Site, assert_has, on_sqlite, shown};

on_sqlite!(
    columns_are_inferred_over_all_files,
    only_iso_text_is_a_date,
    a_large_float_of_32_bits_is_the_integer_that_it_stores,
    only_a_guessed_column_takes_values_of_other_types,
    a_schema_picks_and_renames_columns_or_refuses_the_file,
    what_a_table_would_change_in_silence_is_rejected_unless_the_schema_is_guessed,
);
braidway_testbed::on_postgres!(a_table_gets_each_value_exact);

async fn columns_are_inferred_over_all_files(database: &TestDatabase) {
    let script = r#"
write("1.parquet", {"Trip ID": [1], "fare": [1], "at": [dt.date(2024, 1, 1)], "late": [None], "never": [None]})
write("2.parquet", {"trip_id": [2], "fare": [Decimal("1.5")], "at": [dt.datetime(2024, 1, 1)], "late": [True], "tags": [["a"]]})
write("3.parquet", {"fare": pa.array([], pa.string())})
open("4.parquet", "wb").write(b"PAR1")"#;
    let site = Site::new(database, script).await;
    let source = site.glob::<Row>("*.parquet");
    let expected = [
        ("Trip ID", Integer),
        ("fare", Decimal),
        ("at", DateTime),
        ("late", Bool),
        ("never", Text),
        ("tags", Json),
    ];
    assert_eq!(
        source.infer().await.unwrap(),
        expected.map(|(name, it)| Column::new(name, it))
    );
    assert_eq!(
        source.dialect().await.unwrap(),
        ["Parquet", "1 row in 1 row group", "snappy"]
    );
    let error = site.open::<Row>("4.parquet").infer().await.unwrap_err();
    assert_has(error, &["4.parquet: the file ends before its footer"]);
    assert_eq!(
        site.glob::<Row>("*.none").watch().infer().await.unwrap(),
        []
    );
}

async fn a_schema_picks_and_renames_columns_or_refuses_the_file(database: &TestDatabase) {
    let script = r#"write("a", {"Note": ["x"], "No": [1], "at": pa.array([0], pa.timestamp("us", "UTC"))})
write("json", {"id": pa.array(["{}"], pa.json_())})"#;
    let site = Site::new(database, script).await;
    let with = |more: Option<Column>| {
        let columns = [
            Column::new("id", Integer).alias("no"),
            Column::new("note", Text),
        ];
        Schema::new(columns.into_iter().chain(more))
    };
    let source = |schema| site.open::<Row>("a").schema(schema);
    let rows = site.read(source(with(None).ignore("at"))).await;
    assert_eq!(**rows[0].names(), ["id", "note"]);
    assert_eq!(shown(&rows[0]), ["Integer 1", "Text x"]);

    assert_has(
        site.refusal(source(with(None))).await,
        &[r#""at" is not in the schema"#],
    );
    let schema = with(Some(Column::new("total", Decimal).required())).ignore("at");
    assert_has(
        site.refusal(source(schema)).await,
        &[r#"no column "total""#],
    );
    let refusal = site.refusal(site.open::<Row>("json").schema(with(None)));
    assert_has(refusal.await, &["is of type JSON, which can never fit"]);
    for wrong in [DateTime, Date, Time, Integer] {
        let refusal = site
            .refusal(source(with(Some(Column::new("at", wrong)))))
            .await;
        assert_has(
            refusal,
            &[r#"column "at" is of type timestamp with a zone, which can never fit"#],
        );
    }
}

async fn what_a_table_would_change_in_silence_is_rejected_unless_the_schema_is_guessed(
    database: &TestDatabase,
) {
    let script = r#"
columns = {"day": [dt.datetime(2024, 3, 21)] * 7, "at": [0] * 7, "cents": [Decimal("1.250")] * 7,
           "count": [Decimal("2.0")] * 7, "float": [3] * 7, "spelt": ["2024-03-21"] * 7}
odd = [dt.datetime(2024, 3, 21, 9), 1, Decimal("1.255"), Decimal("2.5"), 2**53 + 1, "2024-03-21 09:00"]
for row, (values, value) in enumerate(zip(columns.values(), odd)): values[row] = value
write("a", columns | {"at": pa.array(columns["at"], pa.timestamp("ns"))})"#;
    let site = Site::new(database, script).await;
    let schema = Schema::new([
        Column::new("day", Date),
        Column::new("at", DateTime),
        Column::new("cents", Decimal).with_decimals(2),
        Column::new("count", Integer),
        Column::new("float", Float),
        Column::new("spelt", Date),
    ]);
    let source = site.open::<Row>("a").schema(schema.clone());
    let (rows, rejects) = site.try_read(source).await.unwrap();
    let expected = [
        "Date 2024-03-21",
        "DateTime 1970-01-01T00:00:00",
        "Decimal 1.250",
        "Integer 2",
        "Float 3",
        "Text 2024-03-21",
    ];
    assert_eq!(Vec::from_iter(rows.iter().map(shown)), [expected]);
    for (index, column) in schema.columns().iter().enumerate() {
        assert_has(
            &rejects[index],
            &[&format!("{}: column `{}`", index + 1, column.name())],
        );
    }
    let rows = site
        .read(site.open::<Row>("a").schema(schema.guessed()))
        .await;
    assert_eq!(rows, site.read(site.open::<Row>("a")).await);
}

async fn only_iso_text_is_a_date(database: &TestDatabase) {
    let script = r#"write("a", {"day": ["2024-04-03", "03/04/2024", "2024-04-03"],
      "at": ["9999-12-31T23:00:00Z", "2024-04-03 09:00+02", "03/04/2024 09:00Z"]})"#;
    let site = Site::new(database, script).await;
    let schema = Schema::new([Column::new("day", Date), Column::new("at", Timestamp)]);
    let source = site.open::<Row>("a").schema(schema);
    let (rows, rejects) = site.try_read(source).await.unwrap();
    assert_eq!((rows.len(), rejects.len()), (1, 2));
    assert_has(&rejects[0], &["2: column `day`", "ISO 8601"]);
    assert_has(&rejects[1], &["3: column `at`", "ISO 8601"]);
}

async fn a_large_float_of_32_bits_is_the_integer_that_it_stores(database: &TestDatabase) {
    let script = r#"write("a", {"n": pa.array([123456792.0], pa.float32())})"#;
    let site = Site::new(database, script).await;
    let schema = Schema::new([Column::new("n", Integer)]);
    let rows = site.read(site.open::<Row>("a").schema(schema)).await;
    assert_eq!(shown(&rows[0]), ["Integer 123456792"]);
}

async fn only_a_guessed_column_takes_values_of_other_types(database: &TestDatabase) {
    let script = r#"write("a", {"any": pa.array([0, 0], pa.timestamp("us", "UTC")),
      "fixed": pa.array([1000, 1], pa.timestamp("us"))})"#;
    let site = Site::new(database, script).await;
    let schema = Schema::new([
        Column::new("any", DateTime).guessed(),
        Column::new("fixed", DateTime).with_decimals(3),
    ]);
    let source = site.open::<Row>("a").schema(schema);
    let (rows, rejects) = site.try_read(source).await.unwrap();
    let expected = [
        "Timestamp 1970-01-01T00:00:00Z",
        "DateTime 1970-01-01T00:00:00.001",
    ];
    assert_eq!(Vec::from_iter(rows.iter().map(shown)), [expected]);
    assert_has(&rejects[0], &["2: column `fixed`"]);
}

async fn a_table_gets_each_value_exact(database: &TestDatabase) {
    let script = r#"duck("a", """SELECT 12345678901234567890.123456789::DECIMAL(38,9) a, 0.1::FLOAT b,
        TIMESTAMPTZ '2024-03-21 10:30:00.000001+01' c, TIMESTAMP '0001-01-01 01:02:03' d,
        'f47ac10b-58cc-4372-a567-0e02b2c3d479'::UUID e, {'n': 18446744073709551615::UBIGINT} f, '\\x00a'::BLOB g""")"#;
    let site = Site::new(database, script).await;
    database.sql("CREATE TABLE wide (a numeric, b float8, c timestamptz, d timestamp, e uuid, f jsonb, g bytea)").await;
    let types: [ColumnType; 7] = [BigDecimal, Float, Timestamp, DateTime, Uuid, Json, Bytes];
    let schema = Schema::new(('a'..).zip(types).map(|(name, it)| Column::new(name, it)));
    let pipeline = Pipeline::read("wide", site.open::<Row>("a").schema(schema)).durable("edge");
    pipeline
        .write("store", Table::named("wide"))
        .run(&site.engine)
        .await
        .unwrap();
    let stored = database
        .sql("SELECT a, b, c AT TIME ZONE 'UTC', d, e, f, g FROM wide")
        .await;
    let expected = "12345678901234567890.123456789|0.1|2024-03-21 09:30:00.000001|0001-01-01 01:02:03|\
                    f47ac10b-58cc-4372-a567-0e02b2c3d479|{\"n\": 18446744073709551615}|\\x0061";
    assert_eq!(stored, [expected]);
}
