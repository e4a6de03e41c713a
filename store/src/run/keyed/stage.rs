//! Making and removing the rows of stages, as a run's shape changes, and moving their time.

use super::{KEY_GROUPS, Stages};
use crate::json::to_json;
use crate::{Error, Part, PartKind, RunId};

/// A stored stage that a shape lacks, or has with another signature.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Misfit {
    /// Its row.
    pub id: i64,
    /// Its name.
    pub name: String,
    /// What it was.
    pub signature: String,
    /// Whether it has no state, no watermark and no items that wait.
    pub is_empty: bool,
}

impl Misfit {
    /// Whether either shape has its name. Format 1 left the state of a renamed aggregation behind, and that
    /// stands in no deploy's way.
    pub fn is_in(&self, old: &[Part], new: &[Part]) -> bool {
        old.iter().chain(new).any(|part| part.name == self.name)
    }
}

impl Stages<'_, '_> {
    /// The stored stages of a run that do not fit `shape`.
    pub async fn misfits(mut self, run: RunId, shape: &[Part]) -> Result<Vec<Misfit>, Error> {
        let schema = self.dialect().schema;
        let lacks = |table, order| {
            format!(
                "(SELECT key_group FROM {schema}.braidway_{table} WHERE stage = owner.id
                  ORDER BY key_group, {order} LIMIT 1) IS NULL"
            )
        };
        let sql = format!(
            "SELECT id, name, signature, watermark IS NULL AND {} AND {} FROM {schema}.braidway_stage AS owner
             WHERE run_id = $1 ORDER BY id",
            lacks("state", "cell"),
            lacks("shuffle", "id"),
        );
        let rows = self.query(&sql).bind(run.0).fetch().await?;
        let stage = |(id, name, signature, is_empty)| Misfit {
            id,
            name,
            signature,
            is_empty,
        };
        let fits = |stage: &Misfit, part: &Part| {
            part.name == stage.name && part.state.as_ref() == Some(&stage.signature)
        };
        let stages = rows.into_iter().map(stage);
        Ok(stages
            .filter(|stage| !shape.iter().any(|part| fits(stage, part)))
            .collect())
    }

    /// The other runs of a run's pipeline that are not cancelled, and join `input` with other sources than
    /// it does, or with none.
    pub async fn other_joins(mut self, run: RunId, input: &str) -> Result<Vec<RunId>, Error> {
        let schema = self.dialect().schema;
        let sql = format!(
            "SELECT other.id FROM {schema}.braidway_run AS own JOIN {schema}.braidway_run AS other
                 ON other.pipeline = own.pipeline AND other.input_name <> own.input_name
             WHERE own.id = $1 AND other.state <> 'cancelled'
               AND substr(other.input_name || ' and ', 1, length($2)) = $2
             ORDER BY other.id DESC"
        );
        let query = self.query(&sql).bind(run.0).bind(format!("{input} and "));
        let runs = query.fetch().await?.into_iter();
        Ok(runs.map(|(id,)| RunId(id)).collect())
    }

    /// Gives a run the stages of `shape` that it lacks. Call it under the run's lock.
    pub(in crate::run) async fn add_stages(
        mut self,
        run: RunId,
        shape: &[Part],
    ) -> Result<(), Error> {
        let dialect = self.dialect();
        let schema = &dialect.schema;
        for part in shape {
            let Some(signature) = &part.state else {
                continue;
            };
            let sql = format!(
                "INSERT INTO {schema}.braidway_stage (run_id, name, signature) VALUES ($1, $2, $3)
                 ON CONFLICT DO NOTHING RETURNING id"
            );
            let query = self.query(&sql).bind(run.0).bind(&*part.name);
            let Some((id,)) = query.bind(&**signature).fetch::<(i64,)>().await?.pop() else {
                continue;
            };
            // A sink's items are not shuffled.
            let groups = match part.kind {
                PartKind::Keyed => KEY_GROUPS,
                _ => 1,
            };
            let sql = format!(
                "INSERT INTO {schema}.braidway_key_group (stage, number)
                 SELECT $1, CAST(value AS integer) FROM {}",
                dialect.texts("$2")
            );
            let numbers = to_json(&Vec::from_iter(0..groups));
            self.query(&sql).bind(id).bind(numbers).execute().await?;
        }
        Ok(())
    }

    /// Removes a stage, with all that is stored for it. Call it under the run's lock.
    pub(in crate::run) async fn remove_stage(mut self, stage: i64) -> Result<(), Error> {
        let schema = self.dialect().schema;
        // An application's own SQLite pool may have foreign keys switched off.
        for table in ["state", "shuffle", "clock", "key_group"] {
            let sql = format!("DELETE FROM {schema}.braidway_{table} WHERE stage = $1");
            self.query(&sql).bind(stage).execute().await?;
        }
        let sql = format!("DELETE FROM {schema}.braidway_stage WHERE id = $1");
        self.query(&sql).bind(stage).execute().await.map(drop)
    }

    /// Raises a stage's watermark and, with the time of its `latest` event, has it begin to close. Call
    /// it under the run's lock.
    pub async fn raise_watermark(
        mut self,
        stage: i64,
        watermark: i64,
        latest: Option<i64>,
    ) -> Result<(), Error> {
        let schema = self.dialect().schema;
        let sql = format!(
            "UPDATE {schema}.braidway_stage SET closing = coalesce(closing, $3),
                 watermark = CASE WHEN watermark > $2 THEN watermark ELSE $2 END
             WHERE id = $1"
        );
        let query = self.query(&sql).bind(stage).bind(watermark);
        query.bind(latest).execute().await.map(drop)
    }

    /// Ends a stage's closing. Call it under the run's lock, once the stage has no timers.
    pub async fn close_stage(mut self, stage: i64) -> Result<(), Error> {
        let schema = self.dialect().schema;
        let sql = format!(
            "UPDATE {schema}.braidway_stage SET closing = NULL, is_open = false
             WHERE id = $1 AND closing IS NOT NULL"
        );
        self.query(&sql).bind(stage).execute().await.map(drop)
    }
}
