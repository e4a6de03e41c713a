//! Claiming key groups, moving them on and giving them back.

use super::Stages;
use crate::json::to_json;
use crate::run::worker::{unclaimed, undismissed};
use crate::{Error, Move, RunId, WorkerId};

/// A key group that a worker has claimed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ClaimedGroup {
    /// Its number.
    pub number: u8,
    /// What its next commit must find.
    pub version: i64,
    /// The workers that have died while it had items.
    pub deaths: u64,
}

impl Stages<'_, '_> {
    /// Claims those of these groups that are free, or the worker's already. Whatever was begun on them
    /// before can no longer commit.
    pub async fn claim_groups(
        self,
        (run, worker): (RunId, WorkerId),
        stage: i64,
        numbers: &[u8],
    ) -> Result<Vec<ClaimedGroup>, Error> {
        let dialect = self.dialect();
        let schema = &dialect.schema;
        let mut tx = self.session.begin().await?;
        tx.runs().lock_run(run).await?;
        let sql = format!(
            "UPDATE {schema}.braidway_key_group AS owner SET worker = $2, version = $5,
                 deaths = deaths + CASE WHEN worker <> $2 AND EXISTS (
                     SELECT 1 FROM {schema}.braidway_shuffle
                     WHERE stage = $3 AND key_group = owner.number) THEN 1 ELSE 0 END
             WHERE stage = $3 AND {} AND (worker = $2 OR {})
             RETURNING number, deaths",
            dialect.is_among_numbers("number", "$4"),
            unclaimed(&dialect)
        );
        let version = Move::new_version();
        let query = tx.query(&sql).bind(run.0).bind(worker.0).bind(stage);
        let rows = query.bind(to_json(&numbers)).bind(version).fetch().await?;
        tx.commit().await?;
        let group = |(number, deaths): (i32, i64)| ClaimedGroup {
            number: number as u8,
            version,
            deaths: deaths as u64,
        };
        Ok(rows.into_iter().map(group).collect())
    }

    /// Gives back those of these groups that the worker has, and forgets their deaths.
    pub async fn release_groups(
        self,
        (run, worker): (RunId, WorkerId),
        stage: i64,
        numbers: &[u8],
    ) -> Result<(), Error> {
        let dialect = self.dialect();
        let schema = &dialect.schema;
        let mut tx = self.session.begin().await?;
        tx.runs().lock_run(run).await?;
        let sql = format!(
            "UPDATE {schema}.braidway_key_group SET worker = NULL, deaths = 0
             WHERE stage = $1 AND worker = $2 AND {}",
            dialect.is_among_numbers("number", "$3"),
        );
        let query = tx.query(&sql).bind(stage).bind(worker.0);
        query.bind(to_json(&numbers)).execute().await?;
        tx.commit().await
    }

    /// Gives groups the version `to`. Returns `false` unless the worker has them all, each at the version
    /// beside its number.
    pub async fn move_groups(
        mut self,
        worker: WorkerId,
        stage: i64,
        groups: &[(u8, i64)],
        to: i64,
    ) -> Result<bool, Error> {
        let dialect = self.dialect();
        let schema = &dialect.schema;
        let sql = format!(
            "UPDATE {schema}.braidway_key_group AS owner SET version = $3, deaths = 0
             FROM {} AS given
             WHERE stage = $1 AND worker = $2 AND number = CAST(given.value ->> 0 AS integer)
               AND version = CAST(given.value ->> 1 AS bigint) AND {}",
            dialect.json_rows("$4"),
            undismissed(&dialect)
        );
        let query = self.query(&sql).bind(stage).bind(worker.0).bind(to);
        Ok(query.bind(to_json(&groups)).execute().await? == groups.len() as u64)
    }

    /// Whether any group of a stage has this version.
    pub async fn has_version(mut self, stage: i64, version: i64) -> Result<bool, Error> {
        let schema = self.dialect().schema;
        let sql = format!(
            "SELECT number FROM {schema}.braidway_key_group WHERE stage = $1 AND version = $2"
        );
        let query = self.query(&sql).bind(stage).bind(version);
        Ok(!query.fetch::<(i32,)>().await?.is_empty())
    }
}
