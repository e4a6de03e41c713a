//! The flights that left New York City in 2013: the file, its rows, and what they must add up to.

use std::fs::File;
use std::io::{Write, read_to_string};
use std::path::{Path, PathBuf};
use std::str::FromStr;

use anyhow::{Context, Result, ensure};
use braidway::{Csv, Engine, Pipeline, Table};
use braidway_benches::{folder, root};
use flate2::read::MultiGzDecoder;
use jiff::Timestamp;
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize};
use sqlx::{AssertSqlSafe, PgConnection, Row, SqliteConnection};

const SOURCE: &str = "../shared/data/flights/flights.csv.gz";

/// How the file marks a missing value.
pub(crate) const MISSING: &str = "NA";

pub(crate) const TABLE: &str = "CREATE TABLE flights (
    year int, month int, day int, dep_time int, sched_dep_time int, dep_delay int, arr_time int,
    sched_arr_time int, arr_delay int, carrier text, flight int, tailnum text, origin text,
    dest text, air_time int, distance int, hour int, minute int, time_hour timestamptz)";

/// One line of the file. The defaults are what a pipeline carries.
#[derive(Deserialize, Serialize)]
pub(crate) struct Flight<Text = String, MaybeText = Option<String>, MaybeInt = Option<i32>> {
    pub(crate) year: i32,
    pub(crate) month: i32,
    pub(crate) day: i32,
    pub(crate) dep_time: MaybeInt,
    pub(crate) sched_dep_time: i32,
    pub(crate) dep_delay: MaybeInt,
    pub(crate) arr_time: MaybeInt,
    pub(crate) sched_arr_time: i32,
    pub(crate) arr_delay: MaybeInt,
    pub(crate) carrier: Text,
    pub(crate) flight: i32,
    pub(crate) tailnum: MaybeText,
    pub(crate) origin: Text,
    pub(crate) dest: Text,
    pub(crate) air_time: MaybeInt,
    pub(crate) distance: i32,
    pub(crate) hour: i32,
    pub(crate) minute: i32,
    pub(crate) time_hour: Timestamp,
}

/// The same for a loader on one thread, which need not copy any text.
pub(crate) type BorrowedFlight<'a> = Flight<&'a str, Maybe<&'a str>, Maybe<i32>>;

/// `None` for [`MISSING`], which the `csv` crate has no setting for.
pub(crate) struct Maybe<T>(pub(crate) Option<T>);

impl<'de> Deserialize<'de> for Maybe<&'de str> {
    fn deserialize<D: Deserializer<'de>>(field: D) -> Result<Self, D::Error> {
        let text = <&str>::deserialize(field)?;
        Ok(Self((text != MISSING).then_some(text)))
    }
}

impl<'de> Deserialize<'de> for Maybe<i32> {
    fn deserialize<D: Deserializer<'de>>(field: D) -> Result<Self, D::Error> {
        let Maybe(text) = Maybe::<&str>::deserialize(field)?;
        let number = text.map(i32::from_str).transpose();
        number.map(Self).map_err(D::Error::custom)
    }
}

/// Our way of loading the file into [`TABLE`].
pub(crate) async fn load(file: &Path, engine: &Engine) -> Result<()> {
    Pipeline::read("flights", Csv::<Flight>::open(file).null(MISSING))
        .write("store", Table::named("flights"))
        .run(engine)
        .await?;
    Ok(())
}

/// A plain file that holds the flights several times over.
pub(crate) struct Input {
    pub(crate) path: PathBuf,
    pub(crate) rows: usize,
    totals: Vec<Total>,
}

/// What one column must come to.
struct Total {
    column: String,
    kind: Kind,
    count: i64,
    sum: i64,
}

enum Kind {
    Number,
    Text,
    Time,
}

impl Kind {
    /// What a value adds to its column's sum.
    fn term(&self, text: &str) -> Option<i64> {
        match self {
            Self::Number => text.parse().ok(),
            Self::Text => Some(i64::from(text.bytes().next()?) * text.len() as i64),
            Self::Time => Some(Timestamp::from_str(text).ok()?.as_second()),
        }
    }
}

impl Input {
    /// Writes the file, unless it is there already.
    pub(crate) fn new(copies: usize) -> Result<Self> {
        let source = File::open(root().join(SOURCE)).with_context(|| {
            format!("this row needs the `flights` table of nycflights13 as {SOURCE}")
        })?;
        let text = read_to_string(MultiGzDecoder::new(source))?;
        let (header, body) = text
            .split_once('\n')
            .context("the flights have no header")?;

        let path = folder()?.join(format!("flights-{copies}.csv"));
        let size = (header.len() + 1 + body.len() * copies) as u64;
        if !path.metadata().is_ok_and(|file| file.len() == size) {
            let mut file = File::create(&path)?;
            writeln!(file, "{header}")?;
            (0..copies).try_for_each(|_| file.write_all(body.as_bytes()))?;
            // Or it would be written out during somebody's run.
            file.sync_all()?;
        }
        Ok(Self {
            path,
            rows: body.lines().count() * copies,
            totals: totals(header, body, copies as i64)?,
        })
    }

    /// Compares the count and the sum of every column with the file's.
    pub(crate) async fn check(&self, connection: &mut PgConnection) -> Result<()> {
        let query = self.aggregates("ascii(#)", "date_part('epoch', #)::bigint");
        let row = sqlx::query(query).fetch_one(connection).await?;
        self.compare(|index| row.try_get(index))
    }

    /// The same for SQLite.
    pub(crate) async fn check_sqlite(&self, connection: &mut SqliteConnection) -> Result<()> {
        let query = self.aggregates("unicode(#)", "unixepoch(#)");
        let row = sqlx::query(query).fetch_one(connection).await?;
        self.compare(|index| row.try_get(index))
    }

    /// The arguments give a text's first character and a time's seconds, with `#` for the column.
    fn aggregates(&self, initial: &str, seconds: &str) -> AssertSqlSafe<String> {
        let aggregate = |total: &Total| {
            let term = match total.kind {
                Kind::Number => "#".to_owned(),
                Kind::Text => format!("{initial} * length(#)"),
                Kind::Time => seconds.to_owned(),
            };
            format!("count({term}), CAST(sum({term}) AS bigint)").replace('#', &total.column)
        };
        let aggregates = Vec::from_iter(self.totals.iter().map(aggregate)).join(", ");
        AssertSqlSafe(format!("SELECT {aggregates} FROM flights"))
    }

    fn compare(&self, stored: impl Fn(usize) -> sqlx::Result<i64>) -> Result<()> {
        for (index, total) in self.totals.iter().enumerate() {
            let stored = [stored(2 * index)?, stored(2 * index + 1)?];
            let (column, expected) = (&total.column, [total.count, total.sum]);
            ensure!(
                stored == expected,
                "the count and sum of {column} are {stored:?}, and the file's {expected:?}"
            );
        }
        Ok(())
    }
}

/// Adds up the text itself, which has no quotes, so as to rely on no contender's parser.
fn totals(header: &str, body: &str, copies: i64) -> Result<Vec<Total>> {
    let total = |column: &str| Total {
        column: column.to_owned(),
        kind: match column {
            "carrier" | "tailnum" | "origin" | "dest" => Kind::Text,
            "time_hour" => Kind::Time,
            _ => Kind::Number,
        },
        count: 0,
        sum: 0,
    };
    let mut totals = Vec::from_iter(header.split(',').map(total));
    for line in body.lines() {
        let fields = totals.iter_mut().zip(line.split(','));
        for (total, text) in fields.filter(|(_, text)| *text != MISSING) {
            let term = total.kind.term(text);
            total.count += copies;
            total.sum += copies * term.with_context(|| format!("`{text}` in `{line}`"))?;
        }
    }
    Ok(totals)
}
