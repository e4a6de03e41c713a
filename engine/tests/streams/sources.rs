//! Runs that have several sources.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use braidway::pipeline::{Complete, Join, Status, Within};
use braidway::source::{Csv, Source};
use braidway::testing::{self, Collector};
use braidway::{Engine, Inbox, Keyset, Pipeline, Table};
use braidway_testbed::{TestDatabase, on_both_databases};
use serde::{Deserialize, Serialize};

on_both_databases!(
    each_night_finds_its_customers,
    a_file_is_joined_with_itself,
    a_change_in_any_source_replaces_the_table,
    an_endless_source_is_joined_with_a_bounded_one,
    a_joined_source_that_cannot_be_read_fails_an_endless_call,
    a_watched_folder_is_joined_with_a_file,
    two_engines_share_a_joined_run,
    rejects_of_either_source_are_retried_and_mended,
    no_source_goes_on_from_a_position_in_another_input,
    a_joined_inbox_is_read_by_one_run,
);

#[derive(Clone, Serialize, Deserialize)]
struct Order {
    number: u64,
    customer: u64,
}

#[derive(Clone, Serialize, Deserialize)]
struct Customer {
    id: u64,
    name: String,
}

#[derive(Serialize)]
struct Named {
    number: u64,
    name: String,
}

/// An order's number is also its time.
fn join(orders: Pipeline<Order>, customers: Pipeline<Customer>) -> Pipeline<Named> {
    let join = Join::on(|it: &Order| it.customer, |it: &Customer| it.id)
        .event_time(|it| Duration::from_secs(it.number), |_| Duration::ZERO);
    let pairs = orders.latest_join("named", customers, join);
    pairs.map("row", |(order, customer)| Named {
        number: order.number,
        name: customer.map_or("nobody".to_owned(), |it| it.name),
    })
}

fn named(
    orders: impl Source<Item = Order>,
    customers: impl Source<Item = Customer>,
) -> Pipeline<Named, Complete> {
    let rows = join(
        Pipeline::read("orders", orders),
        Pipeline::read("customers", customers),
    );
    rows.write("store", Table::named("named"))
}

async fn open(database: &TestDatabase) -> Engine {
    let engine = Engine::open(database.url()).await.unwrap();
    database
        .sql("CREATE TABLE named (number bigint, name text)")
        .await;
    engine
}

async fn names(database: &TestDatabase) -> String {
    database
        .sql("SELECT name FROM named ORDER BY number")
        .await
        .join(" ")
}

/// Puts a file in its place all at once.
fn file(database: &TestDatabase, name: &str, text: &str) -> PathBuf {
    let (draft, path) = (
        database.folder().join("draft"),
        database.folder().join(name),
    );
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    std::fs::write(&draft, text).unwrap();
    std::fs::rename(draft, &path).unwrap();
    path
}

fn orders(database: &TestDatabase, name: &str, rows: &str) -> Csv<Order> {
    Csv::open(file(database, name, &format!("number,customer\n{rows}")))
}

fn customers(database: &TestDatabase, name: &str, rows: &str) -> Csv<Customer> {
    Csv::open(file(database, name, &format!("id,name\n{rows}")))
}

fn customer(name: &str) -> Customer {
    Customer {
        id: 1,
        name: name.to_owned(),
    }
}

async fn each_night_finds_its_customers(database: &TestDatabase) {
    let engine = open(database).await;
    let night = async |name, rows, known| {
        let pipeline = named(
            orders(database, name, rows),
            customers(database, "customers.csv", known),
        );
        let report = pipeline.run(&engine).await.unwrap();
        (report.status, report.run.unwrap(), report.account.read)
    };
    let (known, corrected) = ("1,Ann\n2,Bob\n", "1,Anne\n2,Bob\n");
    let (_, run, _) = night("orders.csv", "1,1\n2,2\n3,9\n", known).await;
    assert_eq!(names(database).await, "Ann Bob nobody");
    let again = night("orders.csv", "1,1\n2,2\n3,9\n", known).await;
    assert_eq!(again, (Status::AlreadyFinished, run, 5));

    // Other orders at the same path, and then with corrected customers too.
    assert_eq!(
        night("orders.csv", "4,2\n", known).await,
        (Status::Finished, run, 6)
    );
    assert_eq!(
        night("orders.csv", "5,1\n", corrected).await,
        (Status::Finished, run, 9)
    );
    assert_eq!(
        night("moved.csv", "5,1\n", corrected).await,
        (Status::AlreadyFinished, run, 9)
    );

    let (_, next, read) = night("orders-2.csv", "6,2\n7,1\n", corrected).await;
    assert_eq!((next == run, read), (false, 4));
    assert_eq!(names(database).await, "Ann Bob nobody Bob Anne Bob Anne");
}

async fn a_file_is_joined_with_itself(database: &TestDatabase) {
    let (engine, out) = (open(database).await, Collector::new());
    let path = file(database, "orders.csv", "number,customer\n1,1\n2,1\n");
    let side = |name| Pipeline::read(name, Csv::<Order>::open(&path));
    let join = Join::on(|it: &Order| it.customer, |it: &Order| it.number)
        .event_time(|_| Duration::ZERO, |_| Duration::ZERO);
    let within = Within {
        before: Duration::ZERO,
        after: Duration::ZERO,
    };
    let pairs = side("left").interval_join("pairs", side("right"), join, within);
    let numbers = pairs.map("numbers", |(left, right)| (left.number, right.number));
    let report = numbers
        .write("out", out.clone())
        .run(&engine)
        .await
        .unwrap();

    let mut pairs = out.items();
    pairs.sort_unstable();
    assert_eq!((report.account.read, pairs), (4, vec![(1, 1), (2, 1)]));
}

async fn a_change_in_any_source_replaces_the_table(database: &TestDatabase) {
    let engine = open(database).await;
    for (rows, known, status, expected) in [
        ("1,1\n2,1\n", "1,Ann\n", Status::Finished, "Ann Ann"),
        ("1,1\n2,1\n", "1,Ann\n", Status::AlreadyFinished, "Ann Ann"),
        ("1,1\n2,1\n", "1,Anne\n", Status::Finished, "Anne Anne"),
        ("1,1\n", "1,Anne\n", Status::Finished, "Anne"),
    ] {
        let rows = join(
            Pipeline::read("orders", orders(database, "orders.csv", rows)),
            Pipeline::read("customers", customers(database, "customers.csv", known)),
        );
        let report = rows
            .write("store", Table::named("named").replace())
            .run(&engine)
            .await;
        assert_eq!(
            (report.unwrap().status, &*names(database).await),
            (status, expected)
        );
    }
}

async fn an_endless_source_is_joined_with_a_bounded_one(database: &TestDatabase) {
    let engine = open(database).await;
    let order = |number| Order {
        number,
        customer: 1,
    };
    let feed = testing::source(vec![order(1), order(2)]).endless();
    let stop = async {
        database
            .until("SELECT name FROM named WHERE number = 1", &["Ann"])
            .await;
        feed.push(order(3));
        feed.push(order(4));
        database
            .until("SELECT name FROM named WHERE number = 3", &["Ann"])
            .await;
    };
    let pipeline = named(
        feed.clone(),
        customers(database, "customers.csv", "1,Ann\n"),
    );
    let report = pipeline.run(&engine).stop_on(stop).await.unwrap();
    assert_eq!((report.account.read, report.account.rejected), (5, 0));
}

async fn a_joined_source_that_cannot_be_read_fails_an_endless_call(database: &TestDatabase) {
    let engine = open(database).await;
    file(database, "customers/a.csv", "id,name\n1,Ann\n");
    file(database, "customers/b.csv", "other,columns\n2,Bob\n");
    let folder = Csv::glob(format!("{}/customers/*.csv", database.folder().display()));
    let pipeline = named(testing::source(Vec::new()).endless(), folder);
    let error = pipeline.run(&engine).await.unwrap_err().to_string();
    assert!(error.contains("b.csv"), "{error}");
}

async fn a_watched_folder_is_joined_with_a_file(database: &TestDatabase) {
    let engine = open(database).await;
    orders(database, "orders/a.csv", "1,1\n2,1\n");
    let folder = Csv::glob(format!("{}/orders/*.csv", database.folder().display()));
    let stop = async {
        database
            .until("SELECT name FROM named WHERE number = 1", &["Ann"])
            .await;
        orders(database, "orders/b.csv", "3,2\n4,2\n");
        database
            .until("SELECT name FROM named WHERE number = 3", &["Bob"])
            .await;
    };
    let pipeline = named(
        folder.watch(),
        customers(database, "customers.csv", "1,Ann\n2,Bob\n"),
    );
    let report = pipeline.run(&engine).stop_on(stop).await.unwrap();
    assert_eq!((report.account.read, report.account.rejected), (6, 0));
}

async fn two_engines_share_a_joined_run(database: &TestDatabase) {
    let engines = [
        open(database).await,
        Engine::open(database.url()).await.unwrap(),
    ];
    // Each file of customers renames them all, so their order decides.
    for part in 0..8 {
        let rows = String::from_iter((0..50).map(|n| format!("{},{n}\n", 50 * part + n)));
        orders(database, &format!("orders/{part}.csv"), &rows);
        let rows = String::from_iter((0..50).map(|n| format!("{n},{n} in {part}\n")));
        customers(database, &format!("customers/{part}.csv"), &rows);
    }
    let glob = |name| format!("{}/{name}/*.csv", database.folder().display());
    let [first, second] = engines.each_ref().map(|engine| {
        let pipeline = named(Csv::glob(glob("orders")), Csv::glob(glob("customers")));
        pipeline.run(engine).into_future()
    });
    let (first, second) = tokio::try_join!(first, second).unwrap();

    assert_eq!((first.run, first.account.read), (second.run, 800));
    let expected = Vec::from_iter((0..400).map(|number| format!("{} in 7", number % 50)));
    assert_eq!(names(database).await, expected.join(" "));
}

async fn rejects_of_either_source_are_retried_and_mended(database: &TestDatabase) {
    let (engine, is_fixed) = (open(database).await, Arc::new(AtomicBool::new(false)));
    let run = async |rows| {
        let is_fixed = is_fixed.clone();
        let known = customers(database, "customers/day.csv", "1,Ann\n2,Bob\nthree,Cy\n");
        let known = Pipeline::read("customers", known).try_map("check", move |it: Customer| {
            (it.id != 2 || is_fixed.load(SeqCst))
                .then_some(it)
                .ok_or("not yet")
        });
        let orders = Pipeline::read("orders", orders(database, "orders/day.csv", rows));
        let pipeline = join(orders, known).write("store", Table::named("named"));
        pipeline.run(&engine).await.unwrap()
    };
    let first = "1,1\nfour,3\n";
    let report = run(first).await;
    let id = report.run.unwrap();
    assert_eq!(report.account.rejected, 3);

    is_fixed.store(true, SeqCst);
    engine.retry_rejects(id).await.unwrap();
    assert_eq!(run(first).await.account.rejected, 2);

    let error = engine
        .export_records(id, None, Vec::new())
        .await
        .unwrap_err()
        .to_string();
    assert!(error.contains("`SOURCE:FILE`"), "{error}");
    for (file, exported, mended) in [
        (
            "customers:day.csv",
            "id,name\nthree,Cy\n",
            "id,name\n3,Cy\n",
        ),
        (
            "day.csv",
            "number,customer\nfour,3\n",
            "number,customer\n4,3\n",
        ),
    ] {
        let mut text = Vec::new();
        engine
            .export_records(id, Some(file), &mut text)
            .await
            .unwrap();
        assert_eq!(str::from_utf8(&text).unwrap(), exported);
        engine
            .mend_rejects(id, Some(file), mended.as_bytes())
            .await
            .unwrap();
        run(first).await;
    }
    assert_eq!(run("5,2\n").await.account.rejected, 0);
    assert_eq!(names(database).await, "Ann Cy Bob");
}

async fn no_source_goes_on_from_a_position_in_another_input(database: &TestDatabase) {
    let engine = open(database).await;
    database
        .sql("CREATE TABLE orders (number bigint PRIMARY KEY, customer bigint)")
        .await;
    database.sql("INSERT INTO orders VALUES (1, 1)").await;
    let run = async |name| {
        let table = Keyset::<Order>::table(database.url(), "orders").serde();
        named(table, testing::source(vec![customer(name)]))
            .run(&engine)
            .await
    };
    run("Ann").await.unwrap();
    let error = run("Anne").await.unwrap_err().to_string();
    assert!(error.contains("would load them twice"), "{error}");
    assert_eq!(run("Ann").await.unwrap().status, Status::AlreadyFinished);
    assert_eq!(names(database).await, "Ann");
}

async fn a_joined_inbox_is_read_by_one_run(database: &TestDatabase) {
    let engine = open(database).await;
    let inbox = Inbox::new(&engine, "customers");
    inbox.send(&customer("Ann")).await.unwrap();
    let run = async |name, rows| {
        let orders = Pipeline::read("orders", orders(database, name, rows));
        let rows = join(orders, Pipeline::receive(&inbox));
        rows.write("store", Table::named("named"))
            .run(&engine)
            .until_idle()
            .await
    };
    run("first.csv", "1,1\n").await.unwrap();
    let error = run("second.csv", "2,1\n").await.unwrap_err().to_string();
    assert!(
        error.contains("a second run would take the same items"),
        "{error}"
    );
}
