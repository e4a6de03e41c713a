//! Loads a file of flights into a database, exactly once.
//!
//! Stop it or kill it at any moment, and run it again: it goes on where it left off.

use std::collections::BTreeMap;
use std::io::{Write, stdout};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use braidway::pipeline::Status;
use braidway::{BoxError, Csv, Engine, Pipeline, Table, Transaction};
use clap::Parser;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde::{Deserialize, Serialize};

/// Loads a file of flights into a database, exactly once.
#[derive(Parser)]
struct Args {
    /// A CSV file of flights, plain or gzipped
    #[arg(default_value = concat!(env!("CARGO_MANIFEST_DIR"), "/data/flights-2013-01.csv.gz"))]
    file: PathBuf,
    /// sqlite://FILE or postgres://… [default: an SQLite file named after the input]
    #[arg(long, value_name = "URL")]
    database_url: Option<String>,
    /// Chunks to take off the durable edge at once [default: the library's]
    #[arg(long, value_name = "N")]
    workers: Option<usize>,
}

#[derive(Serialize, Deserialize)]
struct Flight {
    year: i32,
    month: i32,
    day: i32,
    carrier: String,
    flight: i32,
    origin: String,
    dest: String,
    distance: i32,
    arr_delay: Option<i32>,
}

const TABLES: &str = "
    CREATE TABLE IF NOT EXISTS flights (year int, month int, day int, carrier text,
        flight int, origin text, dest text, distance int, arr_delay int);
    CREATE TABLE IF NOT EXISTS carrier_totals (carrier text PRIMARY KEY,
        flights bigint, total_delay bigint, total_distance bigint)";

async fn load(args: Args) -> Result<(), BoxError> {
    let flights = Csv::<Flight>::open(&args.file).null("NA");
    flights.check()?; // The wrong file should not leave a database behind.
    let engine = match args.database_url {
        Some(url) => Engine::open(url).await?,
        None => Engine::open(&*database_named_after(&args.file)).await?,
    };
    engine.define(TABLES).await?;

    let style = ProgressStyle::with_template("{wide_bar} {percent:>3}%")?;
    let bar = ProgressBar::new(1000)
        .with_style(style)
        .with_finish(ProgressFinish::AndClear);
    let mut run = Pipeline::read("flights", flights)
        .try_map("validate", validate)
        .durable("arrived")
        .write("store", Table::named("flights"))
        .write_with("totals", add_to_totals)
        .run(&engine)
        .on_progress(move |now| bar.set_position((now.fraction.unwrap_or(0.0) * 1000.0) as u64))
        .stop_on(tokio::signal::ctrl_c());
    if let Some(workers) = args.workers {
        run = run.workers(workers);
    }
    let report = run.await?;

    match report.status {
        Status::Stopped => writeln!(stdout(), "Stopped. Run it again to resume.")?,
        Status::AlreadyFinished => {
            writeln!(stdout(), "{} is already loaded.", args.file.display())?
        }
        Status::Cancelled => writeln!(stdout(), "This load has been cancelled.")?,
        Status::Finished => {}
    }
    print_totals(&engine).await?;
    writeln!(stdout(), "{}", report.account)?;
    engine.close().await;
    Ok(())
}

fn validate(flight: Flight) -> Result<Flight, &'static str> {
    match flight.arr_delay {
        Some(_) => Ok(flight),
        None => Err("no arr_delay: cancelled or diverted"),
    }
}

/// Runs in the transaction that stores these flights, so each is counted once.
async fn add_to_totals(tx: &mut Transaction, flights: &[Flight]) -> Result<(), BoxError> {
    let mut totals = BTreeMap::<&str, (i64, i64, i64)>::new();
    for flight in flights {
        let (count, delay, distance) = totals.entry(&flight.carrier).or_default();
        *count += 1;
        *delay += i64::from(flight.arr_delay.unwrap_or(0));
        *distance += i64::from(flight.distance);
    }
    for (carrier, (count, delay, distance)) in totals {
        let add = tx.query(
            "INSERT INTO carrier_totals AS t VALUES ($1, $2, $3, $4) ON CONFLICT (carrier) DO UPDATE
             SET flights = t.flights + $2, total_delay = t.total_delay + $3,
                 total_distance = t.total_distance + $4",
        );
        add.bind(carrier)
            .bind(count)
            .bind(delay)
            .bind(distance)
            .execute()
            .await?;
    }
    Ok(())
}

async fn print_totals(engine: &Engine) -> Result<(), BoxError> {
    let mut tx = engine.snapshot().await?;
    let totals = tx.query("SELECT * FROM carrier_totals ORDER BY carrier");
    writeln!(stdout(), "carrier  flights  total_delay  total_distance")?;
    for (carrier, count, delay, distance) in totals.fetch::<(String, i64, i64, i64)>().await? {
        let carrier = carrier.escape_debug().to_string();
        writeln!(
            stdout(),
            "{carrier:<7}  {count:>7}  {delay:>11}  {distance:>14}"
        )?;
    }
    Ok(())
}

/// `data/trips.csv.gz` gives `trips.db`, in the current folder.
fn database_named_after(file: &Path) -> PathBuf {
    let name = file.file_name().unwrap_or_default().to_string_lossy();
    format!(
        "{}.db",
        name.trim_end_matches(".gz").trim_end_matches(".csv")
    )
    .into()
}

#[tokio::main]
async fn main() -> ExitCode {
    match load(Args::parse()).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}
