//! A replaced table holds its old rows or exactly the input's, and never anything else.

mod fields;
mod references;

use std::collections::BTreeSet;
use std::fmt::Write;
use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use braidway::pipeline::{Complete, Reject, Report, Status};
use braidway::{Csv, Engine, Error, Pipeline, Table};
use braidway_testbed::{TestDatabase, on_both_databases};
use futures_util::TryStreamExt;
use serde::{Deserialize, Serialize};

use crate::files::rows::write_old;

on_both_databases!(
    each_input_takes_the_place_of_the_last,
    rows_are_refused_as_the_table_would_refuse_them,
    the_table_keeps_its_indexes_views_triggers_and_defaults,
    the_last_row_of_a_key_wins,
    two_sinks_fill_one_table_together,
    the_old_rows_stay_through_crashes_until_the_run_finishes,
    a_reader_never_sees_half_while_two_engines_replace,
    a_run_that_fails_or_is_given_up_leaves_the_old_rows,
    a_run_that_began_by_inserting_cannot_end_by_replacing,
    retried_rejects_join_the_table_until_it_is_replaced_again,
);

#[derive(Clone, Serialize, Deserialize)]
struct Item {
    id: i64,
    name: Option<String>,
}

const ITEMS: &str = "CREATE TABLE items (id bigint PRIMARY KEY, name text);
                     INSERT INTO items VALUES (0, 'old')";

struct Shop<'a> {
    database: &'a TestDatabase,
    engine: Engine,
    file: PathBuf,
}

impl<'a> Shop<'a> {
    async fn new(database: &'a TestDatabase, tables: &str) -> Self {
        let engine = Engine::open(database.url()).await.unwrap();
        database.sql(tables).await;
        let file = database.folder().join("items.csv");
        Self {
            database,
            engine,
            file,
        }
    }

    /// Exports these records, which are separated by spaces.
    fn export(&self, records: &str) {
        let lines = records
            .split_whitespace()
            .map(|record| format!("{record}\n"));
        write_old(&self.file, format!("id,name\n{}", String::from_iter(lines)));
    }

    fn read(&self) -> Pipeline<Item> {
        Pipeline::read("items", Csv::open(&self.file))
    }

    async fn replace(&self, table: Table, records: &str) -> Result<Report, Error> {
        self.export(records);
        self.read()
            .write("store", table.replace())
            .run(&self.engine)
            .await
    }

    async fn items(&self) -> String {
        let rows = self
            .database
            .sql("SELECT id, name FROM items ORDER BY id, name");
        rows.await.join(" ").replace('|', ",")
    }

    async fn rejects(&self, report: &Report) -> Vec<Reject> {
        let rejects = self.engine.rejects(report.run.unwrap());
        rejects.try_collect().await.unwrap()
    }

    async fn staging_tables(&self) -> usize {
        let tables = self.database.sql(match self.database.is_postgres() {
            true => "SELECT tablename FROM pg_tables WHERE schemaname = current_schema()",
            false => "SELECT name FROM sqlite_schema WHERE type = 'table'",
        });
        let tables = tables.await.into_iter();
        tables
            .filter(|name| name.starts_with("braidway_staging"))
            .count()
    }
}

fn items() -> Table {
    Table::named("items")
}

fn many(count: i64, name: &str) -> String {
    let mut records = String::new();
    (1..=count).for_each(|id| write!(records, " {id},{name}").unwrap());
    records.split_off(1)
}

async fn each_input_takes_the_place_of_the_last(database: &TestDatabase) {
    let shop = Shop::new(database, ITEMS).await;

    for records in [
        "1,a 2,a",
        "2,b 3,b",
        "1,a 2,a",
        "1,a 2,a 4,a",
        "",
        "1,a 2,a",
    ] {
        let report = shop.replace(items(), records).await.unwrap();
        assert_eq!(
            (report.status, &*shop.items().await),
            (Status::Finished, records)
        );
    }

    let again = shop
        .read()
        .write("store", items().replace())
        .run(&shop.engine);
    assert_eq!(again.await.unwrap().status, Status::AlreadyFinished);
    assert_eq!(
        (&*shop.items().await, shop.staging_tables().await),
        ("1,a 2,a", 0)
    );
}

async fn rows_are_refused_as_the_table_would_refuse_them(database: &TestDatabase) {
    let strict = if database.is_postgres() { "" } else { "STRICT" };
    let define = |table| {
        format!(
            "CREATE TABLE {table} (id integer PRIMARY KEY CONSTRAINT lucky CHECK ({table}.id <> 13),
                                   name integer NOT NULL) {strict};
             CREATE UNIQUE INDEX {table}_name_idx ON {table} (name) WHERE id > 4;"
        )
    };
    let shop = Shop::new(database, &(define("items") + &define("plain"))).await;
    database
        .sql("INSERT INTO items VALUES (1, 9), (9, 5)")
        .await;
    let records = "1,1 2, 1,3 13,4 3,x 4,5 5,5 6,5 7,7 8,8 9,9 10,10";

    let replaced = shop.replace(items(), records).await.unwrap();

    assert_eq!(shop.items().await, "1,1 4,5 5,5 7,7 8,8 9,9 10,10");
    let plain = Pipeline::<Item>::read("plain", Csv::open(&shop.file));
    let plain = plain
        .write("store", Table::named("plain"))
        .run(&shop.engine);
    let expected = shop.rejects(&plain.await.unwrap()).await;
    let expected = expected
        .iter()
        .map(|it| (it.line, it.reason.replace("plain", "items")));
    let found = shop
        .rejects(&replaced)
        .await
        .into_iter()
        .map(|it| (it.line, it.reason));
    assert_eq!(Vec::from_iter(found), Vec::from_iter(expected));
    assert_eq!(replaced.account.rejected, 5);
}

async fn the_table_keeps_its_indexes_views_triggers_and_defaults(database: &TestDatabase) {
    let (serial, trigger) = match database.is_postgres() {
        true => (
            "serial PRIMARY KEY",
            "CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql
             AS 'BEGIN INSERT INTO log VALUES (new.id); RETURN new; END';
             CREATE TRIGGER note AFTER INSERT ON items FOR EACH ROW EXECUTE FUNCTION note();
             GRANT SELECT ON items TO PUBLIC",
        ),
        false => (
            "integer PRIMARY KEY AUTOINCREMENT",
            "CREATE TRIGGER note AFTER INSERT ON items BEGIN INSERT INTO log VALUES (new.id); END",
        ),
    };
    let tables = format!(
        "CREATE TABLE items (n {serial}, id bigint, name text, kind text NOT NULL DEFAULT 'tool',
                             twice bigint GENERATED ALWAYS AS (2 * id) STORED, UNIQUE (id, name));
         CREATE INDEX by_name ON items (name);
         CREATE VIEW listing AS SELECT n, id, kind, twice FROM items;
         CREATE TABLE log (id bigint); {trigger}"
    );
    let shop = Shop::new(database, &tables).await;

    shop.replace(items(), "9,a 8,a").await.unwrap();
    shop.replace(items(), "7,a 5,a 6,a").await.unwrap();

    let listing = database.sql("SELECT * FROM listing ORDER BY n").await;
    assert_eq!(listing, ["3|7|tool|14", "4|5|tool|10", "5|6|tool|12"]);
    let log = database.sql("SELECT id FROM log ORDER BY id").await;
    assert_eq!(log, ["5", "6", "7", "8", "9"]);
    database.sql("DROP INDEX by_name").await;
    if database.is_postgres() {
        let granted = "SELECT has_table_privilege('public', 'items', 'SELECT')";
        assert_eq!(database.sql(granted).await, ["t"]);
    }
}

async fn the_last_row_of_a_key_wins(database: &TestDatabase) {
    let shop = Shop::new(database, ITEMS).await;
    let records = "1,b 2,a 1,c 1,a";

    let report = shop.replace(items().upsert(["id"]), records).await.unwrap();

    assert_eq!(
        (report.account.written, &*shop.items().await),
        (4, "1,a 2,a")
    );
    let newest = items().upsert(["id"]).if_newer("name");
    shop.replace(newest, "3,b 3,c 3,a").await.unwrap();
    assert_eq!(shop.items().await, "3,c");
}

async fn two_sinks_fill_one_table_together(database: &TestDatabase) {
    let shop = Shop::new(database, ITEMS).await;
    shop.export("1,a 2,b");
    let copies = |item: &Item| {
        [10, 20].map(|more| Item {
            id: item.id + more,
            ..item.clone()
        })
    };

    let pipeline = shop.read().write("store", items().replace());
    let pipeline = pipeline.write("copies", items().rows(copies).replace());
    pipeline.run(&shop.engine).await.unwrap();

    assert_eq!(shop.items().await, "1,a 2,b 11,a 12,b 21,a 22,b");
}

fn in_steps(shop: &Shop<'_>) -> Pipeline<Item, Complete> {
    let chunks = shop.read().chunk_size(50).durable("edge");
    chunks.write("store", items().replace())
}

async fn the_old_rows_stay_through_crashes_until_the_run_finishes(database: &TestDatabase) {
    let (shop, records) = (Shop::new(database, ITEMS).await, many(400, "new"));
    shop.export(&records);

    let mut crashes_with_rows_staged = 0;
    loop {
        let run = in_steps(&shop).run(&shop.engine).crash_after_commit(1);
        if run.await.unwrap().status != Status::Stopped {
            break;
        }
        assert_eq!(shop.items().await, "0,old");
        crashes_with_rows_staged += shop.staging_tables().await;
    }

    assert!(crashes_with_rows_staged > 1, "{crashes_with_rows_staged}");
    assert!(shop.items().await == records);
    assert_eq!(shop.staging_tables().await, 0);
}

async fn a_reader_never_sees_half_while_two_engines_replace(database: &TestDatabase) {
    let shop = Shop::new(database, ITEMS).await;
    let (other, done) = (
        Engine::open(database.url()).await.unwrap(),
        AtomicBool::new(false),
    );
    let summary = "SELECT count(*), min(name), max(name) FROM items";
    let replace = async {
        for (count, name) in [(6000, "a"), (4000, "b"), (6000, "a")] {
            shop.export(&many(count, name));
            let run = |engine| in_steps(&shop).run(engine).into_future();
            tokio::try_join!(run(&shop.engine), run(&other)).unwrap();
            assert_eq!(
                database.sql(summary).await,
                [format!("{count}|{name}|{name}")]
            );
        }
        done.store(true, SeqCst);
    };
    let read = async {
        let mut seen = BTreeSet::new();
        while !done.load(SeqCst) {
            seen.extend(database.sql(summary).await);
        }
        seen
    };

    let ((), seen) = tokio::join!(replace, read);

    let whole = BTreeSet::from(["1|old|old", "6000|a|a", "4000|b|b"].map(String::from));
    assert!(seen.len() > 1 && seen.is_subset(&whole), "{seen:?}");
}

async fn a_run_that_fails_or_is_given_up_leaves_the_old_rows(database: &TestDatabase) {
    let shop = Shop::new(database, ITEMS).await;
    let fail = async |name| {
        shop.export(&many(2000, name));
        let pipeline = in_steps(&shop).write_with("fail", async |_, items| match items[0].id {
            ..1900 => Ok(()),
            _ => Err("enough".into()),
        });
        pipeline.run(&shop.engine).await.unwrap_err();
        assert_eq!(
            (&*shop.items().await, shop.staging_tables().await),
            ("0,old", 1)
        );
        let run = database.sql("SELECT max(id) FROM braidway_run").await;
        braidway::pipeline::RunId(run[0].parse().unwrap())
    };

    shop.engine.cancel_run(fail("a").await).await.unwrap();
    assert_eq!(shop.staging_tables().await, 0);
    shop.engine.delete_run(fail("b").await).await.unwrap();
    assert_eq!(
        (&*shop.items().await, shop.staging_tables().await),
        ("0,old", 0)
    );

    // Nothing that a failed run has staged gets into the table with a later input.
    fail("c").await;
    shop.export("1,d");
    in_steps(&shop).run(&shop.engine).await.unwrap();
    assert_eq!(
        (&*shop.items().await, shop.staging_tables().await),
        ("1,d", 0)
    );
}

async fn a_run_that_began_by_inserting_cannot_end_by_replacing(database: &TestDatabase) {
    let (shop, records) = (Shop::new(database, ITEMS).await, many(1000, "new"));
    shop.export(&records);
    let run = |table: Table| {
        shop.read()
            .chunk_size(50)
            .write("store", table)
            .run(&shop.engine)
    };
    let begun = run(items()).crash_after_commit(1).await.unwrap();
    let inserted = shop.items().await;

    let error = run(items().replace()).await.unwrap_err().to_string();

    assert!(error.contains("delete that run"), "{error}");
    assert!(shop.items().await == inserted);
    shop.engine.delete_run(begun.run.unwrap()).await.unwrap();
    run(items().replace()).await.unwrap();
    assert!(shop.items().await == records);
}

async fn retried_rejects_join_the_table_until_it_is_replaced_again(database: &TestDatabase) {
    let shop = Shop::new(database, ITEMS).await;
    shop.export("1,a 2,a 3,a 4,a 5,a");
    let load = async |most: i64| {
        let check = move |item: Item| {
            if item.id <= most {
                Ok(item)
            } else {
                Err("high")
            }
        };
        let checked = shop.read().try_map("check", check);
        checked
            .write("store", items().replace())
            .run(&shop.engine)
            .await
            .unwrap()
    };
    let run = load(3).await.run.unwrap();

    shop.engine.retry_rejects(run).await.unwrap();
    assert_eq!(load(4).await.account.rejected, 1);
    assert_eq!(shop.items().await, "1,a 2,a 3,a 4,a");

    let file = database.folder().join("other.csv");
    std::fs::write(&file, "id,name\n9,b\n").unwrap();
    let later = Pipeline::<Item>::read("other", Csv::open(file));
    let later = later.write("store", items().replace()).run(&shop.engine);
    shop.engine
        .delete_run(later.await.unwrap().run.unwrap())
        .await
        .unwrap();
    shop.engine.retry_rejects(run).await.unwrap();
    let rejects = shop.rejects(&load(5).await).await;

    assert_eq!(shop.items().await, "9,b");
    assert!(
        rejects[0].reason.contains("a later run has replaced"),
        "{rejects:?}"
    );
}
