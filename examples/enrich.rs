//! Loads a file of customers: validates each, looks up its city through a rate-limited HTTP
//! service, and sets the bad rows aside.
//!
//! It makes its own file, database and service. With a PostgreSQL URL in place of the database's
//! path, every process that ran `load` over the same file would share the lookups.

#[path = "enrich/service.rs"]
mod service;

use std::fmt::Write;
use std::path::Path;
use std::time::Duration;

use braidway::pipeline::{Calls, Report, Status};
use braidway::{BoxError, Csv, Engine, Pipeline, Table};
use futures_util::TryStreamExt;
use serde::{Deserialize, Serialize};

use self::service::Cities;

#[derive(Clone, Serialize, Deserialize)]
struct Customer {
    id: i64,
    email: String,
    postcode: u32,
}

#[derive(Serialize)]
struct Located {
    id: i64,
    email: String,
    city: String,
}

async fn load(file: &Path, cities: Cities, engine: &Engine) -> Result<Report, braidway::Error> {
    let calls = Calls::new(16)
        .rate_limit(25, Duration::from_millis(100))
        .timeout(Duration::from_secs(10))
        .retries(5);
    Pipeline::read("customers", Csv::<Customer>::open(file))
        .try_map("validate", |customer| match customer.email.contains('@') {
            true => Ok(customer),
            false => Err("the email address has no @"),
        })
        .durable("valid")
        .try_map_async("look up", calls, move |customer| {
            look_up(cities.clone(), customer)
        })
        .try_map("locate", |found| found.ok_or("no such postcode"))
        .write("store", Table::named("customers"))
        .run(engine)
        .await
}

/// An outage is waited out, and any other error is retried. An unknown postcode is an answer.
async fn look_up(cities: Cities, customer: Customer) -> Result<Option<Located>, BoxError> {
    let city = cities.get(customer.postcode).await?;
    let Customer { id, email, .. } = customer;
    Ok(city.map(|city| Located { id, email, city }))
}

/// 500 customers, three of them bad.
fn customers() -> Result<String, BoxError> {
    let mut text = "id,email,postcode\n".to_owned();
    for id in 1..=500 {
        match id {
            100 => writeln!(text, "{id},c{id}@example.com,soon")?,
            200 => writeln!(text, "{id},c{id}.example.com,1000")?,
            300 => writeln!(text, "{id},c{id}@example.com,9999")?,
            _ => writeln!(text, "{id},c{id}@example.com,{}", 1000 + id % 2 * 1000)?,
        }
    }
    Ok(text)
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let folder = tempfile::tempdir()?;
    let file = folder.path().join("customers.csv");
    std::fs::write(&file, customers()?)?;
    let cities = Cities::start().await?;
    let engine = Engine::open(&*folder.path().join("shop.db")).await?;
    let table = "CREATE TABLE customers (id bigint PRIMARY KEY, email text, city text)";
    engine.define(table).await?;

    let report = load(&file, cities.clone(), &engine).await?;

    println!("{}", report.account);
    let run = report.run.ok_or("the run did not start")?;
    let rejects: Vec<_> = engine.rejects(run).try_collect().await?;
    for reject in &rejects {
        println!("line {}, {}: {}", reject.line, reject.stage, reject.reason);
    }
    let places = Vec::from_iter(rejects.iter().map(|reject| (reject.line, &*reject.stage)));
    assert_eq!(
        places,
        [(101, "customers"), (201, "validate"), (301, "locate")]
    );

    let again = load(&file, cities, &engine).await?;
    assert_eq!(again.status, Status::AlreadyFinished);
    let mut snapshot = engine.snapshot().await?;
    let counts = snapshot.query("SELECT city, count(*) FROM customers GROUP BY city ORDER BY city");
    let expected = [("Antwerp".to_owned(), 250), ("Brussels".to_owned(), 247)];
    assert_eq!(counts.fetch::<(String, i64)>().await?, expected);
    Ok(())
}

#[test]
fn each_good_customer_is_stored_once_with_a_city() {
    main().unwrap();
}
