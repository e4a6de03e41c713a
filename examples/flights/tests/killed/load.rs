//! The example that loads flights.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use braidway_testbed::{TestDatabase, on_both_databases};
use futures_util::future::join_all;
use rustix::process::{Pid, Signal, kill_process};

use crate::process::{
    Example, JANUARY, SHARED_DATA, columns, note_on, passes, printed, progress, unzipped,
};

const FLIGHTS: Example = Example(env!("CARGO_BIN_EXE_flights"));
const JANUARY_ACCOUNT: &str = "27004 read = 26398 written + 606 rejected";
const TOTALS: &str = "SELECT * FROM carrier_totals ORDER BY carrier";

/// Records read plus items written, which every commit adds to.
const STEPS: &str = "SELECT read + written FROM braidway_run";

on_both_databases!(
    january_survives_twenty_kills,
    three_processes_share_the_reading_of_one_file,
    ctrl_c_stops_cleanly
);

/// Checks the table against the totals, and that nothing is left over.
async fn assert_consistent(database: &TestDatabase, rejected: u64) {
    let from_rows = "SELECT carrier, count(*), sum(arr_delay), sum(distance) FROM flights
                     GROUP BY carrier ORDER BY carrier";
    assert_eq!(database.sql(from_rows).await, database.sql(TOTALS).await);
    let rest = "SELECT count(*), count(DISTINCT line), (SELECT count(*) FROM braidway_chunk) FROM braidway_reject";
    assert_eq!(
        database.sql(rest).await,
        [format!("{rejected}|{rejected}|0")]
    );
}

/// Loads `file` while killing the process, and calls `check` with the output of each load that
/// ends. It starts over until twenty kills have hit an unfinished load, however fast the machine.
async fn load_with_kills(database: &TestDatabase, file: &Path, check: impl AsyncFn(String)) {
    let mut random = fastrand::Rng::with_seed(2013);
    let mut kills = 0;
    loop {
        let mut child = FLIGHTS.start(database, file);
        // Some kills come during start-up, the others just after a commit or between two.
        let waits = kills % 4 != 0 && random.u8(..4) > 0;
        if kills < 20
            && (!waits
                || passes(database, &mut child, STEPS, progress(database, STEPS).await).await)
        {
            tokio::time::sleep(Duration::from_millis(random.u64(..60))).await;
            child.start_kill().unwrap();
        }
        let output = child.wait_with_output().await.unwrap();
        if output.status.code().is_none() {
            let state = database
                .try_sql("SELECT state FROM braidway_run")
                .await
                .unwrap_or_default();
            kills += u32::from(state != ["finished"]);
            continue;
        }
        check(printed(output)).await;
        if kills == 20 {
            return;
        }
        database
            .sql(
                "DELETE FROM braidway_chunk; DELETE FROM braidway_reject; DELETE FROM braidway_run;
                      DROP TABLE flights; DROP TABLE carrier_totals",
            )
            .await;
    }
}

async fn assert_january(database: &TestDatabase, output: &str) {
    assert_eq!(output.lines().last(), Some(JANUARY_ACCOUNT));
    assert_eq!(
        database
            .sql("SELECT count(*), sum(arr_delay) FROM flights")
            .await,
        ["26398|161819"]
    );
    assert_consistent(database, 606).await;
}

async fn january_survives_twenty_kills(database: &TestDatabase) {
    load_with_kills(database, JANUARY.as_ref(), async |output| {
        assert_january(database, &output).await
    })
    .await;
}

async fn the_whole_year_survives_twenty_kills(database: &TestDatabase) {
    let data = Path::new(SHARED_DATA);
    let totals = std::fs::read_to_string(data.join("carrier_totals.csv")).unwrap();
    let totals: Vec<_> = totals
        .lines()
        .skip(1)
        .map(|line| line.replace(',', "|"))
        .collect();
    let check = async |output: String| {
        assert_eq!(
            output.lines().last(),
            Some("336776 read = 327346 written + 9430 rejected")
        );
        assert_eq!(database.sql(TOTALS).await, totals);
        assert_consistent(database, 9430).await;
    };
    load_with_kills(database, &data.join("flights.csv.gz"), check).await;
}

#[test]
#[ignore = "needs the full flights file; run scripts/test"]
fn shared_data_on_sqlite() {
    braidway_testbed::run(async {
        the_whole_year_survives_twenty_kills(&TestDatabase::sqlite().await).await
    });
}

#[test]
#[ignore = "needs the full flights file and PostgreSQL; run scripts/test"]
fn shared_data_on_postgres() {
    braidway_testbed::run(async {
        the_whole_year_survives_twenty_kills(&TestDatabase::postgres().await).await
    });
}

/// Writes a plain file with January's rows, this many times over. Each is about 2.4 MB.
fn januaries(database: &TestDatabase, times: usize) -> PathBuf {
    let january = unzipped(JANUARY.as_ref());
    let (header, rows) = january.split_once('\n').unwrap();
    let file = database.folder().join("long.csv");
    std::fs::write(&file, format!("{header}\n{}", rows.repeat(times))).unwrap();
    file
}

/// The totals that a plain file must come to, reckoned without the engine.
fn totals_of(file: &Path) -> Vec<String> {
    let text = std::fs::read_to_string(file).unwrap();
    let rows = columns(&text, ["carrier", "arr_delay", "distance"]);
    let mut totals = BTreeMap::<&str, [i64; 3]>::new();
    for [carrier, delay, distance] in rows.filter(|row| row[1] != "NA") {
        let total = totals.entry(carrier).or_default();
        total[0] += 1;
        total[1] += delay.parse::<i64>().unwrap();
        total[2] += distance.parse::<i64>().unwrap();
    }
    let line = |(carrier, [count, delay, distance]): (_, [i64; 3])| {
        format!("{carrier}|{count}|{delay}|{distance}")
    };
    totals.into_iter().map(line).collect()
}

/// Has the database note in `readers` which process commits the records of each range.
async fn note_readers(database: &TestDatabase) {
    let note = "INSERT INTO readers SELECT process, new.read - old.read FROM braidway_worker
                WHERE id = old.worker";
    let event = "AFTER UPDATE ON braidway_split FOR EACH ROW WHEN (new.read > old.read)";
    note_on(
        database,
        "readers (process bigint, records bigint)",
        event,
        note,
    )
    .await;
}

async fn three_processes_share_the_reading_of_one_file(database: &TestDatabase) {
    // Six ranges. A process claims no more than it can read ahead, which is about two.
    let file = januaries(database, 10);
    note_readers(database).await;

    let children = [(); 3].map(|()| FLIGHTS.start(database, &file).wait_with_output());

    for output in join_all(children).await {
        assert_eq!(
            printed(output.unwrap()).lines().last(),
            Some("270040 read = 263980 written + 6060 rejected")
        );
    }
    assert_eq!(database.sql(TOTALS).await, totals_of(&file));
    assert_consistent(database, 6060).await;
    let shares = "SELECT sum(records) FROM readers GROUP BY process";
    let shares = database.sql(shares).await;
    let read: u64 = shares.iter().map(|it| it.parse::<u64>().unwrap()).sum();
    assert_eq!(read, 270_040);
    assert!(shares.len() > 1, "one process read it all: {shares:?}");
}

async fn ctrl_c_stops_cleanly(database: &TestDatabase) {
    // With 40 Januaries, the load is far from done at its first commit.
    let file = januaries(database, 40);

    let mut read = 0;
    for _ in 0..2 {
        let before = progress(database, STEPS).await;
        let mut child = FLIGHTS.start(database, &file);
        assert!(passes(database, &mut child, STEPS, before).await);
        kill_process(
            Pid::from_raw(child.id().unwrap() as i32).unwrap(),
            Signal::INT,
        )
        .unwrap();

        let output = printed(child.wait_with_output().await.unwrap());

        assert!(
            output.starts_with("Stopped. Run it again to resume."),
            "{output}"
        );
        let left = "SELECT (SELECT count(*) FROM braidway_process), count(*) FROM braidway_worker";
        assert_eq!(database.sql(left).await, ["0|0"]);
        let now: u64 = output
            .lines()
            .last()
            .unwrap()
            .split(' ')
            .next()
            .unwrap()
            .parse()
            .unwrap();
        assert!(now >= read && now > 0);
        read = now;
    }
}

#[tokio::test]
async fn without_arguments_it_loads_january_into_a_file_named_after_it() {
    let folder = tempfile::tempdir().unwrap();

    let first = printed(FLIGHTS.command(folder.path()).output().await.unwrap());
    let second = printed(FLIGHTS.command(folder.path()).output().await.unwrap());

    assert!(
        first.starts_with("carrier") && first.ends_with(&format!("{JANUARY_ACCOUNT}\n")),
        "{first}"
    );
    assert_eq!(second, format!("{JANUARY} is already loaded.\n{first}"));
    let files = std::fs::read_dir(&folder)
        .unwrap()
        .map(|file| file.unwrap().file_name());
    assert_eq!(Vec::from_iter(files), ["flights-2013-01.db"]);
}

#[tokio::test]
async fn a_mistake_gives_one_line_and_a_failing_exit() {
    let folder = tempfile::tempdir().unwrap();
    let header = "year,month,day,carrier,flight,origin,dest,distance";
    std::fs::write(
        folder.path().join("short.csv"),
        format!("{header}\n2013,1,1,UA,1,EWR,IAH,1400\n"),
    )
    .unwrap();
    let closed_port = std::net::TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap();
    let unreachable = format!("postgres://me@{closed_port}/app");

    for (arguments, cause) in [
        (&["nowhere.csv"][..], "nowhere.csv: there is no such file"),
        (&["short.csv"], "`arr_delay`"),
        (&["--database-url", &unreachable], "refused"),
        (
            &["--database-url", "sqlite://no/such/folder.db"],
            "no/such/folder.db",
        ),
    ] {
        let output = FLIGHTS
            .command(folder.path())
            .args(arguments)
            .output()
            .await
            .unwrap();
        let error = String::from_utf8(output.stderr).unwrap();
        assert_eq!(
            (output.status.code(), error.lines().count()),
            (Some(1), 1),
            "{error}"
        );
        assert!(error.contains(cause), "{error}");
    }
    assert_eq!(std::fs::read_dir(&folder).unwrap().count(), 1);
}
