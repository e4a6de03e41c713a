//! Replacing tables that have foreign keys, or that others have foreign keys to.

use braidway::Table;
use braidway_testbed::{TestDatabase, on_both_databases};
use serde::Serialize;

use super::{ITEMS, Item, Shop, items};

on_both_databases!(
    a_row_that_refers_to_nothing_is_refused_alone,
    rows_that_refer_to_the_table_are_never_lost,
    a_key_keeps_the_numbers_by_which_rows_are_referred_to,
    a_parent_and_its_child_are_replaced_together,
    a_table_may_refer_to_itself_in_any_order,
    a_run_cannot_finish_without_a_related_table_that_it_has_staged,
);

async fn a_row_that_refers_to_nothing_is_refused_alone(database: &TestDatabase) {
    let tables = "CREATE TABLE names (name text PRIMARY KEY); INSERT INTO names VALUES ('a');
                  CREATE TABLE items (id bigint, name text REFERENCES Names ON DELETE CASCADE)";
    let shop = Shop::new(database, tables).await;

    let report = shop.replace(items(), "1,a 2,b 3,").await.unwrap();

    assert_eq!(shop.items().await, "1,a 3,NULL");
    let rejects = shop.rejects(&report).await;
    assert!(
        rejects[0].line == 3 && rejects[0].reason.contains("foreign key"),
        "{rejects:?}"
    );
}

async fn rows_that_refer_to_the_table_are_never_lost(database: &TestDatabase) {
    let shop = Shop::new(database, ITEMS).await;

    for action in ["CASCADE", "SET NULL", "RESTRICT", "NO ACTION"] {
        shop.replace(items(), "1,a 2,a 3,a").await.unwrap();
        let sales = format!(
            "CREATE TABLE sales (item bigint REFERENCES items ON DELETE {action});
             INSERT INTO sales VALUES (1), (2)"
        );
        database.sql(&sales).await;

        shop.replace(items(), "4,b 2,b 1,b").await.unwrap();
        assert_eq!(shop.items().await, "1,b 2,b 4,b");

        let error = shop.replace(items(), "1,c").await.unwrap_err().to_string();
        assert!(
            error.contains(r#"table "sales" refers to 1 of its rows"#),
            "{error}"
        );
        assert_eq!(shop.items().await, "1,b 2,b 4,b");
        assert_eq!(
            database.sql("SELECT item FROM sales ORDER BY 1").await,
            ["1", "2"]
        );

        database.sql("DELETE FROM sales WHERE item = 2").await;
        let resumed = shop
            .read()
            .write("store", items().replace())
            .run(&shop.engine);
        resumed.await.unwrap();
        assert_eq!(shop.items().await, "1,c");
        database.sql("DROP TABLE sales").await;
    }
}

async fn a_key_keeps_the_numbers_by_which_rows_are_referred_to(database: &TestDatabase) {
    let number = match database.is_postgres() {
        true => "bigint GENERATED ALWAYS AS IDENTITY",
        false => "integer",
    };
    let tables = format!(
        "CREATE TABLE items (n {number} PRIMARY KEY, id bigint, name text UNIQUE);
         CREATE TABLE sales (item bigint REFERENCES items ON DELETE CASCADE)"
    );
    let shop = Shop::new(database, &tables).await;
    shop.replace(items(), "1,a 2,b 3,").await.unwrap();
    database
        .sql("INSERT INTO sales SELECT n FROM items WHERE name = 'b'")
        .await;

    let error = shop.replace(items(), "5,b").await.unwrap_err().to_string();
    assert!(error.contains("say with `upsert` which columns"), "{error}");
    shop.replace(items().upsert(["name"]), "4,c 5,b 6, 7,")
        .await
        .unwrap();

    assert_eq!(shop.items().await, "4,c 5,b 6,NULL 7,NULL");
    let sold = database
        .sql("SELECT id FROM sales JOIN items ON n = item")
        .await;
    assert_eq!(sold, ["5"]);
}

#[derive(Serialize)]
struct Part {
    item: i64,
    letter: char,
}

const PARTS: &str = "CREATE TABLE parts (item bigint REFERENCES items, letter text);
                     INSERT INTO parts VALUES (0, 'o')";

/// A part for each letter of an item's name. An `x` belongs to the item 0.
fn parts(item: &Item) -> Vec<Part> {
    let part = |letter| Part {
        item: if letter == 'x' { 0 } else { item.id },
        letter,
    };
    item.name
        .iter()
        .flat_map(|name| name.chars())
        .map(part)
        .collect()
}

async fn a_parent_and_its_child_are_replaced_together(database: &TestDatabase) {
    let shop = Shop::new(database, &format!("{ITEMS}; {PARTS}")).await;

    for (records, stored_items, stored_parts) in [
        ("1,ab 2,c 3,dx", "1,ab 2,c", "1|a 1|b 2|c"),
        ("2,e 4,f", "2,e 4,f", "2|e 4|f"),
        ("5,", "5,NULL", ""),
        ("1,a", "1,a", "1|a"),
        ("", "", ""),
    ] {
        shop.export(records);
        let pipeline = shop.read().write("store", items().replace());
        let pipeline = pipeline.write("parts", Table::named("parts").rows(parts).replace());
        pipeline.run(&shop.engine).await.unwrap();

        assert_eq!(shop.items().await, stored_items);
        let stored = database.sql("SELECT * FROM parts ORDER BY letter").await;
        assert_eq!(stored.join(" "), stored_parts);
    }
}

async fn a_table_may_refer_to_itself_in_any_order(database: &TestDatabase) {
    let table = "CREATE TABLE items (id bigint PRIMARY KEY, name bigint REFERENCES items ON DELETE CASCADE)";
    let shop = Shop::new(database, table).await;
    shop.replace(items(), "1,2 2,3 3,3").await.unwrap();
    shop.replace(items(), "1,3 2,3 3,3").await.unwrap();
    let sales = "CREATE TABLE sales (item bigint REFERENCES items); INSERT INTO sales VALUES (1)";
    database.sql(sales).await;

    shop.replace(items(), "1,4 4,4").await.unwrap();
    assert_eq!(shop.items().await, "1,4 4,4");

    let error = shop.replace(items(), "1,4").await.unwrap_err().to_string();
    assert!(
        error.contains(r#"table "items" refers to 1 of its rows"#),
        "{error}"
    );
    assert_eq!(shop.items().await, "1,4 4,4");
}

async fn a_run_cannot_finish_without_a_related_table_that_it_has_staged(database: &TestDatabase) {
    let shop = Shop::new(database, &format!("{ITEMS}; {PARTS}")).await;
    shop.export("1,a");
    let parent = || shop.read().write("store", items().replace());
    let both = || parent().write("parts", Table::named("parts").rows(parts).replace());
    both()
        .run(&shop.engine)
        .crash_after_commit(1)
        .await
        .unwrap();

    parent().run(&shop.engine).await.unwrap_err();

    assert_eq!(shop.items().await, "0,old");
    both().run(&shop.engine).await.unwrap();
    assert_eq!(shop.items().await, "1,a");
}
