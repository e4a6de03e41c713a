//! Which table and which file a keyset reads, and what serde gets of it.

use braidway::serde_json::{self, json};

use super::*;

on_sqlite!(
    another_file_at_the_same_path_is_noticed,
    a_copy_with_other_keys_is_noticed
);
on_both_databases!(
    a_table_with_a_dot_in_its_name_comes_first,
    a_watch_counts_the_rows_that_earlier_ranges_gained,
);
on_postgres!(a_flattened_map_keeps_json_and_nan);

async fn another_file_at_the_same_path_is_noticed(database: &TestDatabase) {
    let table = "CREATE TABLE t (id INTEGER PRIMARY KEY, a, b)";
    let with = async |rows| file_with(&format!("{table}; INSERT INTO t VALUES {rows}")).await;
    let (engine, source) = (open(database).await, with("(1, 'a', 1), (2, 'b', 2)").await);
    database
        .sql(&format!("{table}; CREATE TABLE added (id, a, b)"))
        .await;
    let path = |database: &TestDatabase| database.folder().join("test.db");
    let copy = async |name, rows, table| {
        Pipeline::read(name, rows)
            .write("store", table)
            .run(&engine)
            .await
    };
    let add = async |rows| copy("add", rows, Table::named("added")).await;
    let upsert = async || {
        copy(
            "upsert",
            untyped(&source, "t"),
            Table::named("t").upsert(["id"]),
        )
        .await
        .unwrap()
        .status
    };
    add(untyped(&source, "t")).await.unwrap();
    upsert().await;

    source.sql("UPDATE t SET b = 9; DELETE FROM t WHERE id = 1; ALTER TABLE t ADD c; VACUUM; ALTER TABLE t DROP c").await;
    assert_eq!(
        add(untyped(&source, "t")).await.unwrap().status,
        Status::AlreadyFinished
    );

    let (copied, moved) = (
        with("(1, 'x', 7), (2, 'y', 8)").await,
        with("(3, 'z', 9)").await,
    );
    std::fs::copy(path(&copied), path(&source)).unwrap();
    for is_moved in [false, true] {
        if is_moved {
            std::fs::rename(path(&moved), path(&source)).unwrap();
        }
        let error = add(untyped(&source, "t")).await.unwrap_err().to_string();
        assert!(error.contains("another file has taken its path"), "{error}");
        assert_eq!(
            [upsert().await, upsert().await],
            [Status::Finished, Status::AlreadyFinished]
        );
    }
    assert_eq!(
        database.sql("SELECT a FROM t ORDER BY id").await,
        ["x", "y", "z"]
    );
    let id = path(&source).canonicalize().unwrap().display().to_string();
    let same = add(untyped(&source, "t").database_id(id)).await;
    assert_eq!(same.unwrap().status, Status::AlreadyFinished);
}

async fn a_table_with_a_dot_in_its_name_comes_first(database: &TestDatabase) {
    let engine = open(database).await;
    let schema = match database.is_postgres() {
        true => database.sql("SELECT current_schema()").await.remove(0),
        false => "main".to_owned(),
    };
    let name = format!("{schema}.t");
    for (table, column) in [("t", "parted"), (&*name, "whole")] {
        let create = format!(
            r#"CREATE TABLE "{table}" ({column} int PRIMARY KEY); INSERT INTO "{table}" VALUES (1)"#
        );
        database.sql(&create).await;
        let rows = read(&engine, untyped(database, &name)).await;
        assert_eq!(rows, [Row::from_iter([(column, Value::Integer(1))])]);
    }
}

async fn a_watch_counts_the_rows_that_earlier_ranges_gained(database: &TestDatabase) {
    let key = match database.is_postgres() {
        true => "bigserial PRIMARY KEY",
        false => "INTEGER PRIMARY KEY AUTOINCREMENT",
    };
    let create = format!(
        "CREATE TABLE t (id {key}); INSERT INTO t VALUES (1), (2), (3), (5), (6), (7), (8)"
    );
    let (engine, out) = (open(database).await, Collector::new());
    database.sql(&create).await;
    let rows = || untyped(database, "t").split_rows(2).page_rows(1);
    let copy = |rows| Pipeline::read("copy", rows).write("out", out.clone());
    // The ranges are cut, and the first page fails. Then a late row commits into the second range.
    let failing = copy(rows().schema(Schema::new([]))).run(&engine);
    failing.await.unwrap_err();
    database.sql("INSERT INTO t VALUES (4)").await;
    assert_eq!(copy(rows()).run(&engine).await.unwrap().account.written, 8);

    copy(rows().watch())
        .run(&engine)
        .until_idle()
        .await
        .unwrap();
    database.sql("INSERT INTO t VALUES (0)").await;
    let error = copy(rows().watch())
        .run(&engine)
        .until_idle()
        .await
        .unwrap_err();
    assert!(
        error
            .to_string()
            .contains("9 rows up to the key 8, where 8 were read"),
        "{error}"
    );
}

async fn a_flattened_map_keeps_json_and_nan(database: &TestDatabase) {
    #[derive(Clone, serde::Deserialize)]
    struct Outer<T> {
        #[serde(flatten)]
        rest: T,
    }

    #[derive(Clone, serde::Deserialize)]
    struct Typed {
        document: String,
        odd: f64,
    }

    async fn first<T: serde::de::DeserializeOwned + Clone + Send + Sync + 'static>(
        engine: &Engine,
    ) -> T {
        let sql = r#"SELECT 1 AS id, '{"a": [1]}'::jsonb AS document, 'NaN'::float8 AS odd"#;
        let (rows, out) = (
            Keyset::<Outer<T>>::new(engine, "rows", sql, "id"),
            Collector::new(),
        );
        let copy = Pipeline::read(&format!("copy {}", fastrand::u64(..)), rows.serde());
        copy.write("out", out.clone()).run(engine).await.unwrap();
        out.items().remove(0).rest
    }

    let engine = open(database).await;
    let map: serde_json::Map<_, _> = first(&engine).await;
    assert_eq!(
        json!(map),
        json!({"id": 1, "document": {"a": [1]}, "odd": "NaN"})
    );
    let typed: Typed = first(&engine).await;
    assert!(typed.odd.is_nan() && typed.document == r#"{"a": [1]}"#);
}

async fn a_copy_with_other_keys_is_noticed(database: &TestDatabase) {
    let with = async |rows| {
        file_with(&format!(
            "CREATE TABLE t (id INTEGER PRIMARY KEY); INSERT INTO t VALUES {rows}"
        ))
        .await
    };
    let (engine, source) = (
        open(database).await,
        with("(1), (2), (3), (4), (5), (6)").await,
    );
    database.sql("CREATE TABLE t (id)").await;
    let add = || Pipeline::read("add", untyped(&source, "t")).write("store", Table::named("t"));
    add().run(&engine).await.unwrap();
    source.sql("DELETE FROM t WHERE id < 6").await;
    assert_eq!(
        add().run(&engine).await.unwrap().status,
        Status::AlreadyFinished
    );

    let path = |database: &TestDatabase| database.folder().join("test.db");
    std::fs::copy(path(&with("(7), (8)").await), path(&source)).unwrap();
    let error = add().run(&engine).await.unwrap_err().to_string();
    assert!(error.contains("another file has taken its path"), "{error}");
}
