//! The example that computes hourly delays, against a plain SQL query over the same file.

use std::path::Path;

use braidway_testbed::TestDatabase;
use futures_util::future::join_all;

use crate::process::{
    Example, JANUARY, SHARED_DATA, columns, note_on, passes, printed, progress, unzipped,
};

const DELAYS: Example = Example(env!("CARGO_BIN_EXE_delays"));

const READ: &str = "SELECT read FROM braidway_run";
const ABSORBED: &str = "SELECT absorbed FROM braidway_run";
const CLOSING: &str = "SELECT count(closing) FROM braidway_stage";
const CLOSED: &str = "SELECT added FROM braidway_run";
const OPEN: &str = "SELECT count(*) FROM braidway_state";

/// What the example must come to.
struct Expected {
    hours: Vec<String>,
    alerts: Vec<String>,
    departures: usize,
    account: String,
}

impl Expected {
    /// Asks the database, and uses nothing of the engine.
    async fn of(database: &TestDatabase, file: &Path) -> Self {
        let text = unzipped(file);
        let row = |[origin, hour, delay]: [&str; 3]| match delay {
            "NA" => format!("('{origin}', '{hour}', NULL)"),
            _ => format!("('{origin}', '{hour}', {delay})"),
        };
        let rows = Vec::from_iter(columns(&text, ["origin", "time_hour", "dep_delay"]).map(row));

        let table =
            "CREATE TABLE plain (origin text, time_hour timestamptz, dep_delay double precision)";
        if let Some(file) = database.url().strip_prefix("sqlite://") {
            std::fs::File::create(file).unwrap();
        }
        database.sql(table).await;
        for rows in rows.chunks(10_000) {
            let insert = format!("INSERT INTO plain VALUES {}", rows.join(","));
            database.try_sql(&insert).await.unwrap();
        }

        let query = async |having| {
            let query = format!(
                "SELECT origin, time_hour, count(*), avg(dep_delay) FROM plain
                 WHERE dep_delay IS NOT NULL GROUP BY 1, 2 {having} ORDER BY 1, 2"
            );
            database.sql(&query).await
        };
        let hours = query("").await;
        let alerts = query("HAVING count(*) >= 5 AND avg(dep_delay) > 60").await;
        let departures = progress(database, "SELECT count(dep_delay) FROM plain").await as usize;

        // Each window is added once as it closes, and once more for the branch.
        let (read, added) = (rows.len(), 2 * hours.len());
        let written = hours.len() + alerts.len();
        let filtered = (read - departures) + (hours.len() - alerts.len());
        let account = format!(
            "{read} read + {added} added = {written} written + 0 rejected + {filtered} filtered + \
             {departures} absorbed"
        );
        Self {
            hours,
            alerts,
            departures,
            account,
        }
    }

    async fn assert_met(&self, database: &TestDatabase) {
        for (table, expected) in [("hourly_delays", &self.hours), ("alerts", &self.alerts)] {
            let query = format!("SELECT * FROM {table} ORDER BY 1, 2");
            let rows = database.sql(&query).await;
            let difference = rows.iter().zip(expected).find(|(a, b)| a != b);
            assert_eq!((rows.len(), difference), (expected.len(), None), "{table}");
        }
        let left = format!("SELECT ({OPEN}), count(*) FROM braidway_shuffle");
        assert_eq!(database.sql(&left).await, ["0|0"]);
    }
}

/// Has the database note in `takers` which process takes the items of each key group.
async fn note_takers(database: &TestDatabase) {
    let note = "INSERT INTO takers SELECT process, old.taken + old.items
                FROM braidway_key_group JOIN braidway_worker ON id = worker
                WHERE stage = old.stage AND number = old.key_group";
    let event = "AFTER DELETE ON braidway_shuffle FOR EACH ROW";
    note_on(
        database,
        "takers (process bigint, items bigint)",
        event,
        note,
    )
    .await;
}

/// Runs that many processes over the year. At each of some points, one is killed and replaced. Returns
/// whether kills came both while it read and while its windows closed, which takes only a moment.
async fn compute_with_kills(
    database: &TestDatabase,
    file: &Path,
    processes: usize,
    expected: &Expected,
) -> bool {
    note_takers(database).await;
    let mut children = Vec::from_iter((0..processes).map(|_| DELAYS.start(database, file)));
    if processes > 1 {
        // Before any has been replaced, so these work side by side.
        let takers = "SELECT count(DISTINCT process) FROM takers";
        if !passes(database, &mut children[0], takers, 1).await {
            let output = children.remove(0).wait_with_output().await;
            panic!("one process had all the key groups: {output:?}");
        }
    }

    let (mut while_reading, mut while_closing) = (0, 0);
    let points = [
        (READ, 60_000),
        (ABSORBED, 120_000),
        (READ, 250_000),
        (CLOSING, 0),
        (CLOSED, 0),
    ];
    for (turn, (query, goal)) in points.into_iter().enumerate() {
        let child = &mut children[turn % processes];
        if !passes(database, child, query, goal).await {
            break;
        }
        child.kill().await.unwrap();
        let is_closing = progress(database, CLOSING).await > 0;
        while_closing += u32::from(is_closing && progress(database, OPEN).await > 0);
        while_reading += u32::from(progress(database, READ).await < 336_776);
        *child = DELAYS.start(database, file);
    }

    for output in join_all(children.into_iter().map(|child| child.wait_with_output())).await {
        let output = printed(output.unwrap());
        assert_eq!(output.lines().last(), Some(&*expected.account));
    }
    expected.assert_met(database).await;
    let taken = progress(database, "SELECT sum(items) FROM takers").await;
    assert_eq!(taken as usize, expected.departures);
    while_reading > 0 && while_closing > 0
}

async fn the_year_equals_a_query_through_kills(new: impl AsyncFn() -> TestDatabase) {
    let file = Path::new(SHARED_DATA).join("flights.csv.gz");
    let expected = Expected::of(&new().await, &file).await;
    assert!(!expected.alerts.is_empty());
    for processes in [1, 3] {
        let mut misses = 0;
        while !compute_with_kills(&new().await, &file, processes, &expected).await {
            misses += 1;
            assert!(
                misses < 3,
                "the kills keep missing the reading or the closing"
            );
        }
    }
}

#[test]
#[ignore = "needs the full flights file; run scripts/test"]
fn shared_data_equals_a_query_through_kills_on_sqlite() {
    braidway_testbed::run(the_year_equals_a_query_through_kills(TestDatabase::sqlite));
}

#[test]
#[ignore = "needs the full flights file and PostgreSQL; run scripts/test"]
fn shared_data_equals_a_query_through_kills_on_postgres() {
    braidway_testbed::run(the_year_equals_a_query_through_kills(
        TestDatabase::postgres,
    ));
}

#[tokio::test]
async fn without_arguments_it_computes_january_once() {
    let database = TestDatabase::sqlite().await;
    let expected = Expected::of(&database, JANUARY.as_ref()).await;

    let first = printed(DELAYS.command(database.folder()).output().await.unwrap());
    let second = printed(DELAYS.command(database.folder()).output().await.unwrap());

    let alerts = first.lines().filter_map(|line| {
        let count = line.split_whitespace().nth(1)?;
        count.parse::<usize>().ok()
    });
    assert_eq!(alerts.sum::<usize>(), expected.alerts.len(), "{first}");
    assert_eq!(first.lines().last(), Some(&*expected.account));
    assert_eq!(second, first);
    assert!(database.folder().join("delays.db").exists());
}
