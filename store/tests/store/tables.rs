use braidway_testbed::on_both_databases;
use serde::Serialize;

use crate::*;

on_both_databases!(
    values_arrive_as_they_were,
    any_number_of_rows_arrives,
    a_row_that_cannot_be_stored_leaves_no_trace,
);

async fn load<T: Serialize>(store: &Store, table: &str, items: &[T]) -> Vec<String> {
    let mut rows = store.rows();
    let refusals = items
        .iter()
        .filter_map(|item| rows.push(item).err().map(|why| why.to_string()));
    let refusals = refusals.collect();
    crate::loading::write(store, table, &[], &[&rows])
        .await
        .unwrap();
    refusals
}

async fn values_arrive_as_they_were(database: &TestDatabase) {
    #[derive(Serialize)]
    enum Colour {
        Red,
    }
    struct Blob;
    impl Serialize for Blob {
        fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
            serializer.serialize_bytes(b"\0\xff\\")
        }
    }
    #[derive(Serialize)]
    struct Item {
        #[serde(rename = "a \"text\"")]
        text: &'static str,
        flag: bool,
        ratio: f32,
        #[serde(skip_serializing_if = "Option::is_none")]
        maybe: Option<i64>,
        colour: Colour,
        list: [u8; 2],
        blob: Blob,
    }
    let store = open(database).await;
    database
        .sql(
            r#"CREATE TABLE "odd; name" ("a ""text""" text, flag boolean, ratio float8,
                       maybe bigint, colour text, list text, blob bytea)"#,
        )
        .await;
    let texts = [
        "",
        "\\N",
        "\\.",
        "a\tb\r\nc\\",
        "'); DROP TABLE x; --",
        "é😀",
    ];
    let item = |(n, text): (usize, &&'static str)| Item {
        text,
        flag: n == 0,
        ratio: 0.1,
        maybe: (n > 0).then_some(i64::MIN + n as i64),
        colour: Colour::Red,
        list: [1, 2],
        blob: Blob,
    };
    let items: Vec<_> = texts.iter().enumerate().map(item).collect();

    assert_eq!(load(&store, "odd; name", &items).await, [""; 0]);

    let mut tx = store.begin(Access::Write).await.unwrap();
    let rows = tx.query(r#"SELECT * FROM "odd; name" ORDER BY maybe NULLS FIRST"#);
    type Stored = (String, bool, f64, Option<i64>, String, String, Vec<u8>);
    let rows: Vec<Stored> = rows.fetch().await.unwrap();
    let expected = |item: &Item| {
        (
            item.text.into(),
            item.flag,
            0.1,
            item.maybe,
            "Red".into(),
            "[1,2]".into(),
            b"\0\xff\\".into(),
        )
    };
    assert_eq!(rows, Vec::from_iter(items.iter().map(expected)));
}

async fn any_number_of_rows_arrives(database: &TestDatabase) {
    #[derive(Serialize)]
    struct Item {
        count: u64,
        n: u64,
    }
    let store = open(database).await;
    database
        .sql("CREATE TABLE items (count bigint, n bigint)")
        .await;
    for count in [0, 1, 511, 512, 1539] {
        load(
            &store,
            "items",
            &Vec::from_iter((0..count).map(|n| Item { count, n })),
        )
        .await;
    }
    let sums = database
        .sql("SELECT count(*), sum(n) FROM items GROUP BY count ORDER BY count")
        .await;
    assert_eq!(sums, ["1|0", "511|130305", "512|130816", "1539|1183491"]);
}

async fn a_row_that_cannot_be_stored_leaves_no_trace(database: &TestDatabase) {
    #[derive(Serialize)]
    struct Item(Fields);
    #[derive(Serialize)]
    struct Fields {
        n: i32,
        text: &'static str,
        ratio: f64,
    }
    let store = open(database).await;
    database
        .sql("CREATE TABLE items (n int, text text, ratio float8)")
        .await;
    let fit = |n| {
        Item(Fields {
            n,
            text: "",
            ratio: 1.0,
        })
    };
    let unfit = || {
        Item(Fields {
            n: 0,
            text: "\0",
            ratio: f64::NAN,
        })
    };

    let refusals = load(&store, "items", &[unfit(), fit(1), unfit(), fit(2)]).await;

    let field = if database.is_postgres() {
        "field `text`"
    } else {
        "field `ratio`"
    };
    assert!(
        refusals.len() == 2 && refusals[0].starts_with(field),
        "{refusals:?}"
    );
    assert_eq!(
        database.sql("SELECT n FROM items ORDER BY n").await,
        ["1", "2"]
    );
    assert!(load(&store, "items", &[7]).await[0].contains("must be a struct"));
}
