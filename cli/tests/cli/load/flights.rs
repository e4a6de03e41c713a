//! Real data, through kills.

use std::io::Read;
use std::path::Path;
use std::time::Duration;

use braidway_testbed::{TestBucket, TestDatabase, on_both_databases, python};
use flate2::read::GzDecoder;

use super::rows;
use crate::harness::{Outcome, command};

const JANUARY: &str = concat!(
    env!("CARGO_MANIFEST_DIR"),
    "/../examples/flights/data/flights-2013-01.csv.gz"
);
const YEAR: &str = concat!(
    env!("CARGO_MANIFEST_DIR"),
    "/../../shared/data/flights/flights.csv.gz"
);

const KILLS: usize = 6;

on_both_databases!(january_survives_kills);

/// Each of these needs DuckDB, MinIO or the shared data, even on SQLite.
macro_rules! with_the_year {
    ($($name:ident),+) => {$(
        mod $name {
            use braidway_testbed::{TestDatabase, run};

            #[test]
            #[ignore = "needs DuckDB and MinIO; run scripts/test"]
            fn sqlite() {
                run(async { super::$name(&TestDatabase::sqlite().await).await });
            }

            #[test]
            #[ignore = "needs PostgreSQL, DuckDB and MinIO; run scripts/test"]
            fn postgres() {
                run(async { super::$name(&TestDatabase::postgres().await).await });
            }
        }
    )+};
}
with_the_year!(
    shared_data_from_csv,
    shared_data_from_parquet,
    shared_data_from_a_bucket
);

fn text(gzipped: &str) -> String {
    let mut text = String::new();
    GzDecoder::new(std::fs::File::open(gzipped).unwrap())
        .read_to_string(&mut text)
        .unwrap();
    text
}

async fn written(database: &TestDatabase) -> u64 {
    let rows = database.try_sql("SELECT written FROM braidway_run").await;
    rows.unwrap_or_default()
        .first()
        .map_or(0, |it| it.parse().unwrap())
}

/// Loads `input` while killing the command, and checks every cell against the text of the CSV file.
async fn load_with_kills(
    database: &TestDatabase,
    input: &[&str],
    settings: &[(&str, &str)],
    csv: &str,
) {
    let (header, body) = csv.split_once('\n').unwrap();
    let mut expected = Vec::from_iter(body.lines().map(|line| {
        Vec::from_iter(
            line.split(',')
                .map(|cell| if cell == "NA" { "NULL" } else { cell }),
        )
        .join("|")
    }));
    let arguments = [&["load", "--into", "t", "--create"], input].concat();
    let (mut random, mut kills) = (fastrand::Rng::with_seed(2013), 0);
    loop {
        let before = written(database).await;
        let mut child = command(database, &arguments)
            .envs(settings.iter().copied())
            .spawn()
            .unwrap();
        // One kill comes during the start, and the others just after a commit or between two.
        while (1..KILLS).contains(&kills)
            && written(database).await == before
            && child.try_wait().unwrap().is_none()
        {
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
        if kills < KILLS {
            tokio::time::sleep(Duration::from_millis(random.u64(..40))).await;
            drop(child.start_kill());
        }
        let outcome = Outcome::from(child.wait_with_output().await.unwrap());
        if outcome.code.is_some() {
            outcome.success();
        }
        let is_whole = written(database).await == expected.len() as u64;
        match (kills < KILLS, is_whole) {
            (true, false) => kills += 1,
            // It was too quick for that many kills.
            (true, true) => drop(database.sql("DROP TABLE t; DELETE FROM braidway_run").await),
            (false, _) => break,
        }
    }
    let columns = match database.is_postgres() {
        true => header.replace(
            "time_hour",
            r#"to_char(time_hour AT TIME ZONE 'UTC', 'YYYY-MM-DD"T"HH24:MI:SS"Z"')"#,
        ),
        false => header.to_owned(),
    };
    let mut found = rows(database, &columns).await;
    found.sort_unstable();
    expected.sort_unstable();
    assert_eq!(found.len(), expected.len());
    assert_eq!(
        found
            .iter()
            .zip(&expected)
            .find(|(found, expected)| found != expected),
        None
    );
}

async fn january_survives_kills(database: &TestDatabase) {
    load_with_kills(database, &[JANUARY, "--null", "NA"], &[], &text(JANUARY)).await;
}

async fn shared_data_from_csv(database: &TestDatabase) {
    let csv = text(YEAR);
    super::write(database, "flights.csv", &csv);
    load_with_kills(database, &["flights.csv", "--null", "NA"], &[], &csv).await;
}

/// Has DuckDB write the year's flights.
fn write_parquet(path: &Path) {
    let script = r#"
import sys, duckdb
db = duckdb.connect(config={"autoinstall_known_extensions": False, "autoload_known_extensions": False})
db.read_csv(sys.argv[1], na_values="NA").write_parquet(sys.argv[2], row_group_size=50_000)
"#;
    python(script, &[YEAR, path.to_str().unwrap()]);
}

async fn shared_data_from_parquet(database: &TestDatabase) {
    write_parquet(&database.folder().join("flights"));
    load_with_kills(database, &["flights"], &[], &text(YEAR)).await;
}

async fn shared_data_from_a_bucket(database: &TestDatabase) {
    let (bucket, csv) = (TestBucket::create(), text(YEAR));
    let (header, body) = csv.split_once('\n').unwrap();
    for (index, lines) in Vec::from_iter(body.lines()).chunks(120_000).enumerate() {
        bucket.put(
            &format!("in/{index}.csv"),
            format!("{header}\n{}\n", lines.join("\n")),
        );
    }
    let input = [&*bucket.address("in/*.csv"), "--null", "NA"];
    load_with_kills(database, &input, &bucket.settings(), &csv).await;
}
