//! Works out each airport's delays hour by hour, and raises an alert for a bad hour.
//!
//! The open windows are in the database. So kill it at any moment and run it again, or run several
//! copies at once: the tables come out the same.

use std::io::{Write, stdout};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use braidway::graph::window::{Window, Windows};
use braidway::jiff::Timestamp;
use braidway::{BoxError, Csv, Engine, Pipeline, Table};
use clap::Parser;
use serde::{Deserialize, Serialize};

/// Works out each airport's delays hour by hour, and raises an alert for a bad hour.
#[derive(Parser)]
struct Args {
    /// A CSV file of flights, plain or gzipped
    #[arg(default_value = concat!(env!("CARGO_MANIFEST_DIR"), "/data/flights-2013-01.csv.gz"))]
    file: PathBuf,
    /// sqlite://FILE or postgres://…
    #[arg(long, value_name = "URL", default_value = "sqlite://delays.db")]
    database_url: String,
}

#[derive(Deserialize)]
struct Flight {
    origin: String,
    /// The hour in which it was due to leave.
    time_hour: Timestamp,
    /// In minutes. A cancelled flight has none.
    dep_delay: Option<i32>,
}

/// What the windows need of a flight. It waits in the database for the process that has its airport.
#[derive(Serialize, Deserialize)]
struct Departure {
    airport: String,
    due: Duration,
    delay: i32,
}

/// The state of an open window.
#[derive(Default, Serialize, Deserialize)]
struct Delays {
    flights: u32,
    minutes: i64,
}

#[derive(Clone, Serialize)]
struct Hour {
    airport: String,
    hour: Timestamp,
    flights: u32,
    mean_delay: f64,
}

const TABLES: &str = "
    CREATE TABLE IF NOT EXISTS hourly_delays (airport text, hour timestamptz, flights int,
        mean_delay double precision);
    CREATE TABLE IF NOT EXISTS alerts (airport text, hour timestamptz, flights int,
        mean_delay double precision)";

async fn compute(args: Args) -> Result<(), BoxError> {
    let flights = Csv::<Flight>::open(&args.file).null("NA");
    flights.check()?; // The wrong file should not leave a database behind.
    let engine = Engine::open(args.database_url).await?;
    engine.define(TABLES).await?;

    // The file is not in the order of time, and need not be: its windows close when it ends.
    let hours = Windows::tumbling(Duration::from_hours(1)).event_time(|it: &Departure| it.due);
    let report = Pipeline::read("delays", flights)
        .filter("departed", |flight| flight.dep_delay.is_some())
        .try_map("to departure", departure)
        .window("hourly", hours, |it| it.airport.clone(), add)
        .map("to row", hour)
        .branch("bad hours", |hours| {
            hours
                .filter("bad", |hour| hour.flights >= 5 && hour.mean_delay > 60.0)
                .write("alert", Table::named("alerts"))
        })
        .write("store", Table::named("hourly_delays"))
        .run(&engine)
        .await?;

    print_alerts(&engine).await?;
    writeln!(stdout(), "{}", report.account)?;
    engine.close().await;
    Ok(())
}

fn departure(flight: Flight) -> Result<Departure, &'static str> {
    let due = flight.time_hour.as_duration().try_into();
    Ok(Departure {
        airport: flight.origin,
        due: due.map_err(|_| "time_hour is before 1970")?,
        delay: flight.dep_delay.unwrap_or(0),
    })
}

fn add(delays: &mut Delays, departure: &Departure) {
    delays.flights += 1;
    delays.minutes += i64::from(departure.delay);
}

fn hour(window: Window<String, Delays>) -> Hour {
    let Delays { flights, minutes } = window.value;
    Hour {
        airport: window.key,
        hour: Timestamp::UNIX_EPOCH + window.start,
        flights,
        mean_delay: minutes as f64 / f64::from(flights),
    }
}

async fn print_alerts(engine: &Engine) -> Result<(), BoxError> {
    let mut tx = engine.snapshot().await?;
    let alerts = tx.query(
        "SELECT airport, count(*), max(mean_delay) FROM alerts GROUP BY airport ORDER BY airport",
    );
    writeln!(stdout(), "airport  alerts  worst_mean_delay")?;
    for (airport, count, worst) in alerts.fetch::<(String, i64, f64)>().await? {
        let airport = airport.escape_debug().to_string();
        writeln!(stdout(), "{airport:<7}  {count:>6}  {worst:>16.1}")?;
    }
    Ok(())
}

#[tokio::main]
async fn main() -> ExitCode {
    match compute(Args::parse()).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}
