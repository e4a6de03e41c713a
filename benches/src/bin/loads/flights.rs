//! The flights that left New York City in 2013: the file, its rows, and what they must add up to.

use std::fs::File;
use std::io::{Write, read_to_string};
use std::path::PathBuf;
use std::str::FromStr;

use anyhow::{Context, Result, ensure};
use braidway_benches::{folder, root};
use flate2::read::MultiGzDecoder;
use jiff::Timestamp;
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize};
use sqlx::{AssertSqlSafe, PgConnection};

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

/// A plain file that holds the flights several times over.
pub(crate) struct Input {
    pub(crate) path: PathBuf,
    pub(crate) rows: usize,
    totals: Vec<Total>,
}

/// What one column must come to.
struct Total {
    /// Turns a value of the column into a number, in SQL.
    term: String,
    count: i64,
    sum: i64,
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
        let aggregate = |Total { term, .. }: &Total| format!("count({term}), sum({term})::bigint");
        let aggregates = Vec::from_iter(self.totals.iter().map(aggregate)).join(", ");
        let query = AssertSqlSafe(format!("SELECT ARRAY[{aggregates}] FROM flights"));
        let stored: Vec<i64> = sqlx::query_scalar(query).fetch_one(connection).await?;
        for (Total { term, count, sum }, stored) in self.totals.iter().zip(stored.chunks(2)) {
            ensure!(
                stored == [*count, *sum],
                "the count and sum of {term} are {stored:?}, and the file's [{count}, {sum}]"
            );
        }
        Ok(())
    }
}

/// Adds up the text itself, which has no quotes, so as to rely on no contender's parser.
fn totals(header: &str, body: &str, copies: i64) -> Result<Vec<Total>> {
    type Term = fn(&str) -> Option<i64>;
    let column = |name: &str| {
        let (term, of): (String, Term) = match name {
            "carrier" | "tailnum" | "origin" | "dest" => {
                let of = |text: &str| Some(i64::from(text.bytes().next()?) * text.len() as i64);
                (format!("ascii({name}) * length({name})"), of)
            }
            "time_hour" => {
                let of = |text: &str| Some(Timestamp::from_str(text).ok()?.as_second());
                (format!("date_part('epoch', {name})::bigint"), of)
            }
            _ => (name.to_owned(), |text| text.parse().ok()),
        };
        let (count, sum) = (0, 0);
        (Total { term, count, sum }, of)
    };
    let mut columns = Vec::from_iter(header.split(',').map(column));
    for line in body.lines() {
        let fields = columns.iter_mut().zip(line.split(','));
        for ((total, of), text) in fields.filter(|(_, text)| *text != MISSING) {
            total.count += copies;
            total.sum += copies * of(text).with_context(|| format!("`{text}` in `{line}`"))?;
        }
    }
    Ok(columns.into_iter().map(|(total, _)| total).collect())
}
