//! Replacing a table with rows that differ in their fields, or in another schema.

use braidway::Table;
use braidway::pipeline::Status;
use braidway_testbed::{TestDatabase, on_both_databases};
use serde::Serialize;

use super::{Item, Shop, items};

on_both_databases!(
    a_field_that_only_some_rows_have_takes_its_default_in_the_others,
    a_field_that_every_row_skips_loses_its_old_value,
    a_number_must_be_given_by_all_rows_or_none,
    related_tables_are_replaced_in_any_schema,
);

#[derive(Serialize)]
struct Sparse {
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    name: Option<String>,
}

/// It leaves out the id 0, and an empty name.
fn sparse(item: &Item) -> [Sparse; 1] {
    let (id, name) = (Some(item.id).filter(|&id| id != 0), item.name.clone());
    [Sparse { id, name }]
}

async fn a_field_that_only_some_rows_have_takes_its_default_in_the_others(database: &TestDatabase) {
    let tables = "CREATE TABLE items (id bigint PRIMARY KEY, name text NOT NULL DEFAULT 'none');
                  CREATE TABLE sales (item bigint REFERENCES items);
                  INSERT INTO items VALUES (1, 'old'); INSERT INTO sales VALUES (1)";
    let shop = Shop::new(database, tables).await;

    // The run stages rows without a name before it has seen one.
    let run = || {
        let table = items().rows(sparse).upsert(["id"]).replace();
        shop.read()
            .chunk_size(1)
            .write("store", table)
            .run(&shop.engine)
    };
    let filler = String::from_iter((10..150).map(|id| format!("{id}, ")));
    shop.export(&format!("1, {filler} 2,b 3, 2,"));
    assert_eq!(
        run().crash_after_commit(1).await.unwrap().status,
        Status::Stopped
    );
    run().await.unwrap();

    assert!(shop.items().await.starts_with("1,none 2,b 3,none 10,none"));
}

async fn a_field_that_every_row_skips_loses_its_old_value(database: &TestDatabase) {
    for (name, expected) in [
        ("DEFAULT 'none'", "1,none 2,none"),
        ("GENERATED ALWAYS AS ('made') STORED", "1,made 2,made"),
    ] {
        let old = if name.starts_with("DEFAULT") {
            "VALUES (1, 'old')"
        } else {
            "(id) VALUES (1)"
        };
        let tables = format!(
            "CREATE TABLE items (id bigint PRIMARY KEY, name text {name});
             CREATE TABLE sales (item bigint REFERENCES items);
             INSERT INTO items {old}; INSERT INTO sales VALUES (1)"
        );
        let shop = Shop::new(database, &tables).await;
        shop.export("1, 2,");

        let pipeline = shop.read().write("store", items().rows(sparse).replace());
        let report = pipeline.run(&shop.engine).await.unwrap();

        assert_eq!(shop.items().await, expected);
        shop.engine.delete_run(report.run.unwrap()).await.unwrap();
        database.sql("DROP TABLE sales; DROP TABLE items").await;
    }
}

async fn a_number_must_be_given_by_all_rows_or_none(database: &TestDatabase) {
    let number = if database.is_postgres() {
        "serial"
    } else {
        "integer"
    };
    let table = format!("CREATE TABLE items (id {number} PRIMARY KEY, name text)");
    let shop = Shop::new(database, &table).await;
    let replace = async |records| {
        shop.export(records);
        let pipeline = shop.read().write("store", items().rows(sparse).replace());
        pipeline.run(&shop.engine).await
    };

    replace("0,a 0, 0,c").await.unwrap();
    let error = replace("0,a 7,b").await.unwrap_err().to_string();

    assert!(
        error.contains("only some rows have the field `id`"),
        "{error}"
    );
    assert_eq!(shop.items().await, "1,a 2,NULL 3,c");
}

async fn related_tables_are_replaced_in_any_schema(database: &TestDatabase) {
    let (shop, mut schemas) = (
        Shop::new(database, "SELECT 1").await,
        vec!["main".to_owned()],
    );
    if database.is_postgres() {
        schemas = database
            .sql("SELECT current_schema; SELECT current_schema || '_b'")
            .await;
        database.sql(&format!("CREATE SCHEMA {}", schemas[1])).await;
    }
    shop.export("1,a 2,b");
    for schema in schemas {
        let parent = if database.is_postgres() {
            format!("{schema}.p")
        } else {
            "p".to_owned()
        };
        let tables = format!(
            "CREATE TABLE {schema}.p (id bigint PRIMARY KEY, name text);
             CREATE TABLE {schema}.c (id bigint REFERENCES {parent}, name text);
             INSERT INTO {schema}.p VALUES (0, 'old'); INSERT INTO {schema}.c VALUES (0, 'old')"
        );
        database.sql(&tables).await;
        let table = |name| Table::named(format!("{schema}.{name}")).replace();

        let pipeline = shop
            .read()
            .write("parent", table("p"))
            .write("child", table("c"));
        let report = pipeline.run(&shop.engine).await.unwrap();

        let stored =
            format!("SELECT * FROM {schema}.p UNION ALL SELECT * FROM {schema}.c ORDER BY id");
        assert_eq!(database.sql(&stored).await, ["1|a", "1|a", "2|b", "2|b"]);
        shop.engine.delete_run(report.run.unwrap()).await.unwrap();
    }
}
