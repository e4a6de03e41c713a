//! The ledger: the splits of all the runs of a pipeline.

use sqlx::{ColumnIndex, Decode, FromRow, Type};

use super::Splits;
use crate::dialect::Dialect;
use crate::json::to_json;
use crate::{Error, RunId};

pub(super) const SPLIT_COLUMNS: &str = "id, run_id, name, part_of, file, location, fingerprint, position, \
    version, remaining, ended, rank, read, unproven, all_rejected, deaths, source, in_sequence, endless";

/// A split as it is stored.
#[derive(Clone, Debug)]
#[non_exhaustive]
#[expect(missing_docs, reason = "the columns are described in their migration")]
pub struct SplitRow {
    pub id: i64,
    pub run: RunId,
    pub name: String,
    pub part_of: Option<String>,
    pub file: Option<String>,
    pub location: Option<String>,
    pub fingerprint: Option<String>,
    pub position: Option<String>,
    pub version: i64,
    pub remaining: Option<u64>,
    pub ended: bool,
    pub rank: i64,
    pub read: u64,
    pub unproven: bool,
    pub all_rejected: bool,
    pub deaths: u64,
    pub source: u32,
    pub in_sequence: bool,
    pub endless: bool,
    /// Whether its run is cancelled.
    pub cancelled: bool,
}

/// Which splits to look among, and by what.
#[derive(Clone, Copy, Debug)]
pub enum Lookup<'a> {
    /// Those of a run, by name.
    Name(RunId),
    /// Those of a pipeline, by location.
    Location(&'a str),
    /// Those of a pipeline, by fingerprint.
    Fingerprint(&'a str),
}

/// The table `split`, with whether its run is cancelled.
fn select_splits(dialect: &Dialect) -> String {
    let schema = &dialect.schema;
    format!(
        "SELECT {SPLIT_COLUMNS}, (SELECT state = 'cancelled' FROM {schema}.braidway_run
                                  WHERE id = split.run_id) AS cancelled
         FROM {schema}.braidway_split AS split"
    )
}

impl Splits<'_, '_> {
    /// The splits of one source that have one of `keys`, in any run or `only` in one.
    pub async fn find_splits(
        mut self,
        by: Lookup<'_>,
        (source, only): (u32, Option<RunId>),
        keys: &[String],
    ) -> Result<Vec<SplitRow>, Error> {
        let dialect = self.dialect();
        let schema = &dialect.schema;
        let of_pipeline =
            format!("(SELECT pipeline FROM {schema}.braidway_run WHERE id = split.run_id)");
        let (column, scope) = match by {
            Lookup::Name(_) => ("name", "run_id"),
            Lookup::Location(_) => ("location", &*of_pipeline),
            Lookup::Fingerprint(_) => ("fingerprint", &*of_pipeline),
        };
        let among = dialect.is_among_texts(column, "$1");
        let sql = format!(
            "{} WHERE {among} AND {scope} = $2 AND source = {source}
               AND run_id + 0 = coalesce($3, run_id)",
            select_splits(&dialect)
        );
        let query = self.query(&sql).bind(to_json(&keys));
        let query = match by {
            Lookup::Name(run) => query.bind(run.0),
            Lookup::Location(pipeline) | Lookup::Fingerprint(pipeline) => query.bind(pipeline),
        };
        query.bind(only.map(|run| run.0)).fetch().await
    }

    /// Whether a source has any split in a run, ended or not.
    pub async fn has_listed(mut self, run: RunId, source: u32) -> Result<bool, Error> {
        let schema = self.dialect().schema;
        let sql = format!(
            "SELECT id FROM {schema}.braidway_split WHERE run_id = $1 AND source = {source} LIMIT 1"
        );
        let rows: Vec<(i64,)> = self.query(&sql).bind(run.0).fetch().await?;
        Ok(!rows.is_empty())
    }

    /// A source's splits in a run of which every record was rejected.
    pub async fn all_rejected_splits(
        mut self,
        run: RunId,
        source: u32,
    ) -> Result<Vec<SplitRow>, Error> {
        let splits = select_splits(&self.dialect());
        let sql = format!(
            "{splits} WHERE run_id = $1 AND source = {source} AND all_rejected ORDER BY id"
        );
        self.query(&sql).bind(run.0).fetch().await
    }

    /// The first `limit` of a source's splits in a run that have not ended, after the row `after`.
    pub async fn open_splits(
        mut self,
        run: RunId,
        source: u32,
        after: i64,
        limit: usize,
    ) -> Result<Vec<SplitRow>, Error> {
        let dialect = self.dialect();
        let sql = format!(
            "{} WHERE run_id = $1 AND NOT ended AND source = {source} AND id > $2
             ORDER BY id LIMIT $3",
            select_splits(&dialect)
        );
        let query = self.query(&sql).bind(run.0).bind(after);
        query.bind(limit as i64).fetch().await
    }
}

impl<'r, R: sqlx::Row> FromRow<'r, R> for SplitRow
where
    &'static str: ColumnIndex<R>,
    i64: Decode<'r, R::Database> + Type<R::Database>,
    i32: Decode<'r, R::Database> + Type<R::Database>,
    bool: Decode<'r, R::Database> + Type<R::Database>,
    String: Decode<'r, R::Database> + Type<R::Database>,
{
    fn from_row(row: &'r R) -> sqlx::Result<Self> {
        let count = |column: &'static str| row.try_get::<i64, _>(column).map(|count| count as u64);
        let remaining: Option<i64> = row.try_get("remaining")?;
        Ok(Self {
            id: row.try_get("id")?,
            run: RunId(row.try_get("run_id")?),
            name: row.try_get("name")?,
            part_of: row.try_get("part_of")?,
            file: row.try_get("file")?,
            location: row.try_get("location")?,
            fingerprint: row.try_get("fingerprint")?,
            position: row.try_get("position")?,
            version: row.try_get("version")?,
            remaining: remaining.map(|size| size as u64),
            ended: row.try_get("ended")?,
            rank: row.try_get("rank")?,
            read: count("read")?,
            unproven: row.try_get("unproven")?,
            all_rejected: row.try_get("all_rejected")?,
            deaths: count("deaths")?,
            source: row.try_get::<i32, _>("source")? as u32,
            in_sequence: row.try_get("in_sequence")?,
            endless: row.try_get("endless")?,
            cancelled: row.try_get("cancelled")?,
        })
    }
}
