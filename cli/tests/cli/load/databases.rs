//! Another database as the input.

use braidway_testbed::{TestDatabase, on_both_databases, on_postgres};

use super::{define, rows};
use crate::harness::{Outcome, assert_has, braidway, run};

on_both_databases!(
    a_table_is_copied_and_kept_up_to_date,
    a_copied_table_is_not_added_again
);
on_postgres!(a_reader_copies_between_the_two_databases);

async fn copy(into: &TestDatabase, url: &str, flags: &[&str]) -> Outcome {
    let arguments = ["load", url, "--from", "orders", "--into", "t", "--create"];
    braidway(into, &[&arguments, flags].concat()).await
}

async fn a_table_is_copied_and_kept_up_to_date(database: &TestDatabase) {
    let shop = TestDatabase::sqlite().await;
    define(
        &shop,
        "CREATE TABLE orders (id integer PRIMARY KEY, zip text, secret text);
              INSERT INTO orders VALUES (1, '00123', 'x'), (2, NULL, 'y')",
    )
    .await;
    let flags = ["--ignore", "secret", "--map", "id=order_id"];
    let copy = async |more: &[&str]| copy(database, shop.url(), &[&flags, more].concat()).await;

    copy(&[]).await.success();
    assert_eq!(rows(database, "*").await, ["1|00123", "2|NULL"]);
    assert_eq!(shop.sql("SELECT name FROM sqlite_master").await, ["orders"]);
    assert_has(
        copy(&[]).await.success(),
        &["--upsert, --replace or --watch"],
    );

    for zip in ["1", "2"] {
        shop.sql(&format!("UPDATE orders SET zip = '{zip}'")).await;
        copy(&["--upsert", "order_id"]).await.success();
        assert_eq!(rows(database, "zip").await, [zip, zip]);
    }
    // The same database at another address is read again too.
    shop.sql("UPDATE orders SET zip = '3'").await;
    let link = shop.folder().join("link.db");
    std::os::unix::fs::symlink(shop.folder().join("test.db"), &link).unwrap();
    let upsert = [&flags[..], &["--upsert", "order_id"]].concat();
    let path = ["load", link.to_str().unwrap(), "--into", "t"];
    assert_has(braidway(database, &path).await.failure(), &["--from"]);
    self::copy(database, link.to_str().unwrap(), &upsert)
        .await
        .success();
    assert_eq!(rows(database, "zip").await, ["3", "3"]);

    shop.sql("DELETE FROM orders WHERE id = 1").await;
    copy(&["--replace"]).await.success();
    assert_eq!(rows(database, "*").await, ["2|3"]);
}

async fn a_copied_table_is_not_added_again(database: &TestDatabase) {
    let shop = TestDatabase::sqlite().await;
    define(
        &shop,
        "CREATE TABLE o (id integer PRIMARY KEY); INSERT INTO o VALUES (1)",
    )
    .await;
    define(database, "CREATE TABLE t (id bigint)").await;
    let load = async |flags: &str| {
        run(
            database,
            &format!("load {} --into t --from {flags}", shop.url()),
        )
        .await
    };
    load("o").await.success();
    for spelling in ["O", "main.o"] {
        assert_has(load(spelling).await.failure(), &["would repeat them"]);
    }
    load("main.o --replace").await.success();
    assert_has(load("main.o").await.failure(), &["with --replace"]);
    assert_eq!(rows(database, "id").await, ["1"]);
}

async fn a_reader_copies_between_the_two_databases(shop: &TestDatabase) {
    let reader = shop.role("").await;
    let schema = &shop.sql("SELECT current_schema()::text").await[0];
    shop.sql(&format!(
        r#"CREATE TABLE orders (id uuid PRIMARY KEY, total numeric(20, 2), day date, tags text[], more jsonb, raw bytea);
           INSERT INTO orders VALUES ('a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11', 12345678901234567.80,
                                      '2024-03-21', '{{a,"b c"}}', '{{"n": 1.50}}', 'hi');
           GRANT USAGE ON SCHEMA {schema} TO {0}; GRANT SELECT ON orders TO {0}"#,
        reader.name
    ))
    .await;
    let original = shop.sql("SELECT * FROM orders").await;

    let (postgres, sqlite) = (TestDatabase::postgres().await, TestDatabase::sqlite().await);
    for into in [&postgres, &sqlite] {
        copy(into, &reader.url, &[]).await.success();
        let stored = into.sql("SELECT * FROM braidway_run").await.concat()
            + &into.sql("SELECT * FROM braidway_split").await.concat();
        assert!(!stored.contains(&reader.password), "{stored}");
    }
    assert_eq!(rows(&postgres, "*").await, original);
    assert_eq!(
        rows(&postgres, "tags[2], total + 1").await,
        ["b c|12345678901234568.80"]
    );
    let expected = "12345678901234567.80|2024-03-21|6869";
    assert_eq!(rows(&sqlite, "total, day, hex(raw)").await, [expected]);

    let wrong = reader.url.replace(&reader.name, "nobody");
    let outcome = copy(&TestDatabase::sqlite().await, &wrong, &[]).await;
    assert!(
        !outcome.failure().contains(&reader.password),
        "{outcome:#?}"
    );
}
