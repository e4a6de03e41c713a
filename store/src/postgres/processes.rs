//! The statements on `braidway_process`. A process lives while it renews its lease.

use std::time::Duration;

use super::Link;
use super::jobs::{COLUMNS, OWNER, decode};
use crate::{Death, JobRow, Process};

impl Link<'_> {
    pub(crate) async fn register(
        &mut self,
        process: &Process,
        lease: Duration,
    ) -> sqlx::Result<bool> {
        let sql = self.sql(
            "INSERT INTO {schema}.braidway_process AS process (engine_id, token, expires_at)
             VALUES ($1, $2, now() + $3 * interval '1 millisecond')
             ON CONFLICT (engine_id) DO UPDATE SET expires_at = excluded.expires_at
             WHERE process.token = excluded.token",
        );
        let query = sqlx::query(sql)
            .bind(&process.engine_id)
            .bind(process.token);
        let query = query.bind(lease.as_millis() as i64);
        Ok(query.execute(&mut *self.handle).await?.rows_affected() == 1)
    }

    pub(crate) async fn processes(&mut self) -> sqlx::Result<Vec<(String, i64, bool)>> {
        let sql = "SELECT engine_id, token, expires_at < now() FROM {schema}.braidway_process";
        sqlx::query_as(self.sql(sql))
            .fetch_all(&mut *self.handle)
            .await
    }

    /// Locks the row of a dead process, unless a claim or another recovery has it.
    pub(crate) async fn seize(&mut self, process: &Process, death: Death) -> sqlx::Result<bool> {
        let sql = self.sql(
            "SELECT FROM {schema}.braidway_process
             WHERE engine_id = $1 AND token = $2 AND ($3 OR expires_at < now())
             FOR UPDATE SKIP LOCKED",
        );
        let query = sqlx::query(sql)
            .bind(&process.engine_id)
            .bind(process.token);
        let query = query.bind(death == Death::Certain);
        Ok(query.fetch_optional(&mut *self.handle).await?.is_some())
    }

    pub(crate) async fn owned(
        &mut self,
        process: &Process,
        except: &[i64],
        limit: i64,
    ) -> sqlx::Result<Vec<JobRow>> {
        let sql = self.sql(&format!(
            "SELECT {COLUMNS} FROM {{schema}}.river_job AS job
             WHERE state = 'running' AND {OWNER} = $1
               AND id NOT IN (SELECT unnest($3::int8[]))
               AND EXISTS (
                   SELECT FROM {{schema}}.braidway_process WHERE engine_id = $1 AND token = $2)
             LIMIT $4
             FOR UPDATE SKIP LOCKED"
        ));
        let query = sqlx::query(sql)
            .bind(&process.engine_id)
            .bind(process.token);
        let query = query.bind(except).bind(limit).try_map(decode);
        query.fetch_all(&mut *self.handle).await
    }

    pub(crate) async fn owns_jobs(&mut self, process: &Process) -> sqlx::Result<bool> {
        let sql = self.sql(&format!(
            "SELECT FROM {{schema}}.river_job AS job WHERE state = 'running' AND {OWNER} = $1 LIMIT 1"
        ));
        let query = sqlx::query(sql).bind(&process.engine_id);
        Ok(query.fetch_optional(&mut *self.handle).await?.is_some())
    }

    pub(crate) async fn forget(&mut self, process: &Process) -> sqlx::Result<bool> {
        let sql = self.sql(&format!(
            "DELETE FROM {{schema}}.braidway_process
             WHERE engine_id = $1 AND token = $2 AND NOT EXISTS (
                 SELECT FROM {{schema}}.river_job AS job WHERE state = 'running' AND {OWNER} = $1)"
        ));
        let query = sqlx::query(sql)
            .bind(&process.engine_id)
            .bind(process.token);
        Ok(query.execute(&mut *self.handle).await?.rows_affected() == 1)
    }
}
