//! Databases that release 300f470 left at work migrate, and finish exactly.
//!
//! `fixtures/format-1/README.md` says what they hold. What is expected comes from the input files.

mod finished;
mod unfinished;

use std::fs;
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use braidway::{Csv, Engine, Job, JobArgs, JobError, Pipeline};
use braidway_testbed::TestDatabase;
use flate2::read::GzDecoder;
use serde::{Deserialize, Serialize};

const CHUNK: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Sale {
    id: i64,
    shop: i64,
    cents: i64,
}

impl Sale {
    fn parse(line: &str) -> Option<Self> {
        let mut cells = line.split([',', '|']).map(|cell| cell.parse().ok());
        let (id, shop, cents) = (cells.next()??, cells.next()??, cells.next()??);
        Some(Self { id, shop, cents })
    }
}

/// The fixture, in a test's own database and folder.
struct Upgraded<'a> {
    database: &'a TestDatabase,
    folder: PathBuf,
    engine: Engine,
}

fn copy(from: &Path, to: &Path) {
    fs::create_dir(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        let (from, to) = (entry.path(), to.join(entry.file_name()));
        if from.is_dir() {
            copy(&from, &to);
        } else {
            fs::write(to, fs::read(from).unwrap()).unwrap();
        }
    }
}

impl<'a> Upgraded<'a> {
    async fn restore(database: &'a TestDatabase) -> Self {
        let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/format-1");
        let folder = database.folder().canonicalize().unwrap().join("files");
        copy(&fixture.join("files"), &folder);
        let dump = match database.url().strip_prefix("sqlite://") {
            Some(file) => fs::write(file, "").map(|()| "sqlite.sql").unwrap(),
            None => "postgres.sql",
        };
        let dump = fs::read_to_string(fixture.join(dump)).unwrap();
        let dump = dump.replace("{folder}", folder.to_str().unwrap());
        if let Err(error) = database.try_sql(&dump).await {
            panic!("the dump does not load: {error}");
        }
        // On PostgreSQL, the killed process's lock file is not here, so its jobs wait out a lease.
        let builder = Engine::builder().lease(Duration::from_secs(3));
        let engine = builder.worker(fulfil).open(database.url());
        Self {
            database,
            folder,
            engine: engine.await.unwrap(),
        }
    }

    /// The records of these files that are sales, in order.
    fn sales_in(&self, files: &[&str]) -> Vec<Sale> {
        let mut text = String::new();
        for name in files {
            let mut file = fs::File::open(self.folder.join(name)).unwrap();
            match name.ends_with(".gz") {
                true => GzDecoder::new(file).read_to_string(&mut text).unwrap(),
                false => file.read_to_string(&mut text).unwrap(),
            };
        }
        text.lines().filter_map(Sale::parse).collect()
    }

    fn append(&self, name: &str, text: &str) {
        let path = self.folder.join(name);
        let file = fs::File::options().create(true).append(true).open(path);
        file.unwrap().write_all(text.as_bytes()).unwrap();
    }

    /// The pipeline `name` over a file or, if `input` has a `*`, a glob.
    fn read(&self, name: &str, input: &str) -> Pipeline<Sale> {
        let path = self.folder.join(input);
        let source = match input.contains('*') {
            true => Csv::<Sale>::glob(path.to_str().unwrap()),
            false => Csv::<Sale>::open(path),
        };
        Pipeline::read(name, source).chunk_size(CHUNK)
    }

    async fn assert_rows(&self, table: &str, expected: &[Sale]) {
        let sql = format!("SELECT id, shop, cents FROM {table} ORDER BY id");
        let rows = self.database.sql(&sql).await;
        let rows = Vec::from_iter(rows.iter().map(|row| Sale::parse(row).unwrap()));
        let mut expected = expected.to_vec();
        expected.sort();
        assert_eq!(rows, expected, "in table `{table}`");
    }
}

#[derive(Serialize, Deserialize)]
struct Order {
    id: i64,
}

impl JobArgs for Order {
    const KIND: &'static str = "order";
}

async fn fulfil(job: Job<Order>) -> Result<(), JobError> {
    let reserve = job.transactional_step("reserve", async |mut tx| {
        let reserve = tx.query("INSERT INTO effects VALUES ('reserved')");
        reserve.execute().await?;
        Ok("another shelf".to_owned())
    });
    let shelf: String = reserve.await?;
    let year = Duration::from_secs(365 * 24 * 60 * 60);
    let approver = job.wait_for_signal::<String>("approval", year).await?;
    let shipped = format!("shipped from {shelf} for {}", approver.unwrap_or_default());
    job.transactional_step("ship", async |mut tx| {
        let ship = tx.query("INSERT INTO effects VALUES ($1)");
        ship.bind(shipped).execute().await?;
        Ok(())
    })
    .await
}
