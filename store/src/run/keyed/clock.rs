//! How far in event time each split has come at a stage, and which splits have more to give.

use super::Stages;
use crate::json::to_json;
use crate::run::worker::living;
use crate::{Error, RunId};

/// The time of the items that one split has given to one input of a stage.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[expect(missing_docs, reason = "the columns are described in their migration")]
pub struct ClockRow {
    pub input: u8,
    pub split: i64,
    pub newest: Option<i64>,
    pub latest: Option<i64>,
    pub runner_up: Option<i64>,
    pub suspects: u32,
    pub suspects_from: i64,
    pub suspects_to: i64,
    pub moved_at: i64,
}

/// A split that has not ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[expect(missing_docs, reason = "the columns are described in their migration")]
pub struct OpenSplit {
    pub id: i64,
    pub source: u32,
    pub in_sequence: bool,
    pub endless: bool,
    pub is_idle: bool,
    pub caught_up_at: Option<i64>,
}

const COLUMNS: &str =
    "input, split, newest, latest, runner_up, suspects, suspects_from, suspects_to, moved_at";

type Columns = (
    i32,
    i64,
    Option<i64>,
    Option<i64>,
    Option<i64>,
    i32,
    i64,
    i64,
    i64,
);

impl Stages<'_, '_> {
    /// The clocks of these splits at a run's stage and, for each input, those that have come furthest.
    pub async fn clocks(
        mut self,
        run: RunId,
        stage: &str,
        splits: &[i64],
        with_furthest: bool,
    ) -> Result<Vec<ClockRow>, Error> {
        let dialect = self.dialect();
        let schema = &dialect.schema;
        let clocks = format!(
            "SELECT {COLUMNS} FROM {schema}.braidway_clock
             WHERE stage = (SELECT id FROM {schema}.braidway_stage WHERE run_id = $1 AND name = $2)"
        );
        let among = dialect.is_among_numbers("split", "$3");
        let mut sql = format!("{clocks} AND input IN (0, 1) AND {among}");
        if with_furthest {
            sql += &format!(
                " UNION SELECT {COLUMNS} FROM (
                     SELECT *,
                         row_number() OVER (PARTITION BY input ORDER BY newest DESC NULLS LAST) AS by_newest,
                         row_number() OVER (PARTITION BY input ORDER BY latest DESC NULLS LAST) AS by_latest
                     FROM ({clocks}) AS clocks) AS ranked
                 WHERE by_newest = 1 OR by_latest <= 2"
            );
        }
        let query = self.query(&sql).bind(run.0).bind(stage);
        let rows: Vec<Columns> = query.bind(to_json(&splits)).fetch().await?;
        let clock =
            |(input, split, newest, latest, runner_up, suspects, from, to, moved_at)| ClockRow {
                input: input as u8,
                runner_up,
                split,
                newest,
                latest,
                suspects: suspects as u32,
                suspects_from: from,
                suspects_to: to,
                moved_at,
            };
        Ok(rows.into_iter().map(clock).collect())
    }

    /// Stores clocks of a run's stage. Call it under the run's lock.
    pub async fn save_clocks(
        mut self,
        run: RunId,
        stage: &str,
        clocks: &[ClockRow],
    ) -> Result<(), Error> {
        let dialect = self.dialect();
        let schema = &dialect.schema;
        let values = (0..9).map(|index| format!("CAST(given.value ->> {index} AS bigint)"));
        let changed = COLUMNS.split(", ").skip(2);
        let changed = changed.map(|column| format!("{column} = excluded.{column}"));
        let sql = format!(
            "INSERT INTO {schema}.braidway_clock (stage, {COLUMNS})
             SELECT stage.id, {} FROM {schema}.braidway_stage AS stage, {} AS given
             WHERE stage.run_id = $1 AND stage.name = $2
             ON CONFLICT (stage, input, split) DO UPDATE SET {}",
            Vec::from_iter(values).join(", "),
            dialect.json_rows("$3"),
            Vec::from_iter(changed).join(", "),
        );
        let values = |it: &ClockRow| {
            (
                it.input,
                it.split,
                it.newest,
                it.latest,
                it.runner_up,
                it.suspects,
                it.suspects_from,
                it.suspects_to,
                it.moved_at,
            )
        };
        let rows = to_json(&Vec::from_iter(clocks.iter().map(values)));
        let query = self.query(&sql).bind(run.0).bind(stage);
        query.bind(rows).execute().await.map(drop)
    }

    /// The first split in sequence of each of a run's `sources`, and its other splits that have not ended.
    /// Of those that have an end, one of each source stands for all.
    pub async fn splits_to_come(
        mut self,
        run: RunId,
        sources: u32,
    ) -> Result<Vec<OpenSplit>, Error> {
        let dialect = self.dialect();
        let schema = &dialect.schema;
        let open = format!(
            "SELECT id, source, in_sequence, endless,
                 CASE WHEN worker IN (SELECT w.id FROM {0}) THEN caught_up_at END AS caught_up_at,
                 coalesce(idle_for IN (SELECT w.id FROM {0}), false) AS is_idle
             FROM {schema}.braidway_split WHERE run_id = $1 AND NOT ended",
            living(&dialect)
        );
        let mut sql = format!("{open} AND in_sequence = false AND endless");
        for source in 0..sources {
            for kind in ["in_sequence = true", "in_sequence = false AND NOT endless"] {
                sql += &format!(
                    " UNION ALL SELECT * FROM (
                         {open} AND {kind} AND source = {source} ORDER BY rank LIMIT 1) AS head"
                );
            }
        }
        let rows = self.query(&sql).bind(run.0).fetch().await?;
        let split =
            |(id, source, in_sequence, endless, caught_up_at, is_idle): (_, i32, _, _, _, _)| {
                OpenSplit {
                    id,
                    source: source as u32,
                    in_sequence,
                    endless,
                    is_idle,
                    caught_up_at,
                }
            };
        Ok(rows.into_iter().map(split).collect())
    }
}
