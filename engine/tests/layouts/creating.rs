//! Making a table from columns.

use futures_util::future::join_all;

use super::*;

on_both_databases!(
    every_value_comes_back_from_the_table_that_was_made_for_it,
    decimals_sort_as_numbers_and_a_null_key_is_rejected,
    names_stay_text_or_are_refused,
    checking_a_new_table_makes_nothing,
    the_last_day_of_9999_is_an_instant,
    processes_make_one_table_whose_mark_goes_with_it,
);

on_postgres!(a_type_from_another_database_is_never_code);

async fn a_type_from_another_database_is_never_code(database: &TestDatabase) {
    use braidway_store::{DataType, Store, TableColumn};

    database.sql("CREATE DOMAIN own AS int").await;
    let declared = [
        "int, extra int",
        "int) --",
        "int PRIMARY KEY",
        "own",
        "missing",
        "numeric(5,2)[]",
    ];
    let columns = declared.map(|declared| TableColumn {
        name: declared.to_owned(),
        data_type: DataType::Text,
        is_open: false,
        is_required: false,
        decimals: None,
        declared: Some(declared.to_owned()),
    });
    let store = Store::open(database.url()).await.unwrap();
    store.create_table("t", &columns, &[]).await.unwrap();
    let types = "SELECT format_type(atttypid, atttypmod) FROM pg_attribute
                 WHERE attrelid = 't'::regclass AND attnum > 0 ORDER BY attnum";
    assert_eq!(
        database.sql(types).await,
        ["text", "text", "text", "text", "text", "numeric[]"]
    );
}

async fn every_value_comes_back_from_the_table_that_was_made_for_it(database: &TestDatabase) {
    let (engine, table) = (open(database).await, Table::named("t").upsert(["k"]));
    table.create(&engine, &sample_columns()).await.unwrap();
    let info = describe(database, "t").await;
    assert_eq!(types(&info.columns), types(&sample_columns()));
    assert!(info.is_guessed && !info.columns.iter().any(Column::is_guessed) && info.key == ["k"]);

    write(&engine, Table::named("t"), sample_rows(0)).await;
    write(&engine, table, sample_rows(5)).await;
    let expected = [sample_rows(0), sample_rows(5)].concat();
    assert_eq!(read(&engine, untyped(database, "t")).await, expected);
    assert_eq!(
        types(&untyped(database, "t").infer().await.unwrap()),
        types(&info.columns)
    );
}

async fn decimals_sort_as_numbers_and_a_null_key_is_rejected(database: &TestDatabase) {
    let (engine, table) = (open(database).await, Table::named("t").upsert(["k"]));
    let columns = [Column::new("k", Integer), Column::new("v", Decimal)];
    table.create(&engine, &columns).await.unwrap();
    let values = [
        (Some(1), "10.5"),
        (Some(2), "9.25"),
        (Some(3), "1.2345678901234568e18"),
        (None, "1"),
    ];
    let rows = values.map(|(key, text)| {
        Row::from_iter([
            ("k", key.map_or(Value::Null, Value::Integer)),
            ("v", Value::Decimal(text.into())),
        ])
    });
    let report = loading(rows.into())
        .write("store", table)
        .run(&engine)
        .await
        .unwrap();
    assert_eq!(report.account.rejected, 1);
    let sorted = database.sql("SELECT v FROM t WHERE v > 2 ORDER BY v").await;
    assert_eq!(sorted, ["9.25", "10.5", "1234567890123456800"]);
}

async fn names_stay_text_or_are_refused(database: &TestDatabase) {
    let engine = open(database).await;
    let names = [
        "a\" int); DROP TABLE river_job; --",
        "it's $1 ?",
        "select",
        "é */ \\",
        "rowid",
    ];
    let table = Table::named("x\"; --'").upsert([names[0]]);
    table
        .create(&engine, &names.map(|it| Column::new(it, Decimal)))
        .await
        .unwrap();
    let row = |value: Value| Row::from_iter(names.map(|it| (it, value.clone())));
    write(
        &engine,
        table.clone(),
        vec![row(Value::Decimal("1.5".into()))],
    )
    .await;
    let texts = names.map(|it| Column::new(it, Text));
    table.widen(&engine, &texts[1..]).await.unwrap();
    let mut widened = row(Value::Text("1.5".into()));
    *widened.get_mut(names[0]).unwrap() = Value::Decimal("1.5".into());
    assert_eq!(
        read(&engine, untyped(database, "x\"; --'")).await,
        [widened]
    );

    let many = Vec::from_iter((0..2001).map(|n| format!("c{n}")));
    let long = "é".repeat(32);
    let mut cases = vec![
        (vec!["k", ""], "is empty"),
        (vec!["k", "k"], "have one name"),
        (vec!["other"], "the key's column \"k\""),
        (vec![], "no columns"),
        (many.iter().map(String::as_str).collect(), "2001 columns"),
    ];
    cases.extend(match database.is_postgres() {
        true => vec![
            (vec!["k", &*long], "63 bytes"),
            (vec!["k", "xmin"], "PostgreSQL's own"),
        ],
        false => vec![(vec!["k", "K"], "have one name")],
    });
    for (names, cause) in cases {
        let columns = Vec::from_iter(names.into_iter().map(|it| Column::new(it, Text)));
        let made = Table::named("t")
            .upsert(["k"])
            .create(&engine, &columns)
            .await;
        let error = made.unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
        let table = Table::named("t").upsert(["k"]);
        let checked = table.check_new(database.url(), &columns).await;
        assert_eq!(checked.unwrap_err().to_string(), error);
    }
}

async fn processes_make_one_table_whose_mark_goes_with_it(database: &TestDatabase) {
    let engines = [
        open(database).await,
        open(database).await,
        open(database).await,
    ];
    let (table, columns) = (Table::named("t"), [Column::new("a", Integer)]);
    let made = join_all(engines.iter().map(|engine| table.create(engine, &columns)));
    made.await.into_iter().for_each(Result::unwrap);
    assert!(describe(database, "t").await.is_guessed);

    database.sql("DROP TABLE t; CREATE TABLE t (a text)").await;
    let [engine, ..] = engines;
    let again = tokio::spawn(async move { table.create(&engine, &columns).await });
    again.await.unwrap().unwrap();
    let info = describe(database, "t").await;
    assert_eq!((info.is_guessed, types(&info.columns)), (false, vec![Text]));
}

async fn checking_a_new_table_makes_nothing(database: &TestDatabase) {
    let check = async |names: [&str; 2]| {
        let columns = names.map(|it| Column::new(it, Text));
        Table::named("t").check_new(database.url(), &columns).await
    };
    check(["a", "b"]).await.unwrap();
    assert_eq!(check(["a", "A"]).await.is_ok(), database.is_postgres());
    assert_eq!(check(["a", "xmin"]).await.is_err(), database.is_postgres());
    assert_eq!(database.folder().read_dir().unwrap().count(), 0);
    assert_eq!(
        Table::named("t").describe(database.url()).await.unwrap(),
        None
    );
}

async fn the_last_day_of_9999_is_an_instant(database: &TestDatabase) {
    let (engine, table) = (open(database).await, Table::named("t"));
    table
        .create(&engine, &[Column::new("until", Timestamp)])
        .await
        .unwrap();
    let info = describe(database, "t").await;
    let needs = |text: &str| info.needs(&info.columns[0], &Value::Text(text.into()));
    for text in [
        "9999-12-32T00:00:00Z",
        "9999-99-99",
        "12345-abc",
        "Vancouver BC",
    ] {
        assert_eq!(needs(text), Some(Text), "{text}");
    }
    let last = "9999-12-31T23:59:59Z";
    assert_eq!(needs(last), None);

    let rows = vec![Row::from_iter([("until", Value::Text(last.into()))])];
    write(&engine, table, rows.clone()).await;
    let stored = || untyped(database, "t").then_by("until");
    assert_eq!(types(&stored().infer().await.unwrap()), [Timestamp]);
    assert_eq!(read(&engine, stored()).await, rows);
}
