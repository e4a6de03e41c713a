//! Starting an example, and watching what it does.

use std::path::Path;
use std::process::{Output, Stdio};
use std::time::Duration;

use braidway_testbed::TestDatabase;
use tokio::process::{Child, Command};

pub(crate) const JANUARY: &str =
    concat!(env!("CARGO_MANIFEST_DIR"), "/data/flights-2013-01.csv.gz");
pub(crate) const SHARED_DATA: &str =
    concat!(env!("CARGO_MANIFEST_DIR"), "/../../../shared/data/flights");

/// The path of a program.
pub(crate) struct Example(pub(crate) &'static str);

impl Example {
    pub(crate) fn command(&self, folder: &Path) -> Command {
        let mut command = Command::new(self.0);
        command
            .current_dir(folder)
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .kill_on_drop(true);
        command
    }

    pub(crate) fn start(&self, database: &TestDatabase, file: &Path) -> Child {
        let mut command = self.command(database.folder());
        command
            .arg(file)
            .args(["--database-url", database.url()])
            .spawn()
            .unwrap()
    }
}

pub(crate) fn printed(output: Output) -> String {
    assert!(
        output.status.success() && output.stderr.is_empty(),
        "{output:?}"
    );
    String::from_utf8(output.stdout).unwrap()
}

pub(crate) fn unzipped(file: &Path) -> String {
    let gzip = flate2::read::GzDecoder::new(std::fs::File::open(file).unwrap());
    std::io::read_to_string(gzip).unwrap()
}

/// The cells of these columns in each row of CSV text that has no quotes.
pub(crate) fn columns<'a, const N: usize>(
    text: &'a str,
    names: [&str; N],
) -> impl Iterator<Item = [&'a str; N]> + use<'a, N> {
    let mut rows = text.lines().map(|line| Vec::from_iter(line.split(',')));
    let header = rows.next().unwrap();
    let places = names.map(|name| header.iter().position(|column| *column == name).unwrap());
    rows.map(move |row| places.map(|place| row[place]))
}

/// The number that a query gives; 0 before there is a run.
pub(crate) async fn progress(database: &TestDatabase, query: &str) -> u64 {
    let rows = database.try_sql(query).await;
    rows.unwrap_or_default()
        .first()
        .map_or(0, |number| number.parse().unwrap())
}

/// Waits until a query gives more than `goal`. Returns `false` if the child exits first.
pub(crate) async fn passes(
    database: &TestDatabase,
    child: &mut Child,
    query: &str,
    goal: u64,
) -> bool {
    let mut pause = Duration::from_millis(2);
    while progress(database, query).await <= goal {
        if child.try_wait().unwrap().is_some() {
            return false;
        }
        // Each look opens a connection, which over a long wait would take the child's processor.
        tokio::time::sleep(pause).await;
        pause = (pause + pause / 8).min(Duration::from_millis(40));
    }
    true
}

/// Makes the engine's tables and `table`, and has the database run the statement `note` on an `event`.
pub(crate) async fn note_on(database: &TestDatabase, table: &str, event: &str, note: &str) {
    let engine = braidway::Engine::open(database.url()).await.unwrap();
    engine.close().await;
    let trigger = match database.is_postgres() {
        true => format!(
            "CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN {note}; RETURN NULL; END $$;
             CREATE TRIGGER note {event} EXECUTE FUNCTION note()"
        ),
        false => format!("CREATE TRIGGER note {event} BEGIN {note}; END"),
    };
    let statements = format!("CREATE TABLE {table}; {trigger}");
    database.sql(&statements).await;
}
