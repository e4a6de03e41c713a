//! The statements on `braidway_process`. A process lives while it holds its file lock: a heartbeat
//! would queue behind the one writer.

use std::time::Duration;

use super::Link;
use super::jobs::{COLUMNS, OWNER, decode, statement};
use crate::queue::to_json;
use crate::{Death, JobRow, Process};

impl Link<'_> {
    pub(crate) async fn register(&mut self, process: &Process, _: Duration) -> sqlx::Result<bool> {
        let sql = "INSERT INTO braidway_process (engine_id, token) VALUES ($1, $2)
                   ON CONFLICT (engine_id) DO UPDATE SET token = token WHERE token = excluded.token";
        let query = sqlx::query(sql)
            .bind(&process.engine_id)
            .bind(process.token);
        Ok(query.execute(&mut *self.handle).await?.rows_affected() == 1)
    }

    pub(crate) async fn processes(&mut self) -> sqlx::Result<Vec<(String, i64, bool)>> {
        let sql = "SELECT engine_id, token, false FROM braidway_process";
        sqlx::query_as(sql).fetch_all(&mut *self.handle).await
    }

    /// The transaction's write lock already keeps everyone else out.
    pub(crate) async fn seize(&mut self, _: &Process, death: Death) -> sqlx::Result<bool> {
        Ok(death == Death::Certain)
    }

    pub(crate) async fn owned(
        &mut self,
        process: &Process,
        except: &[i64],
        limit: i64,
    ) -> sqlx::Result<Vec<JobRow>> {
        statement(format!(
            "SELECT {COLUMNS} FROM river_job
             WHERE state = 'running' AND {OWNER} = $1
               AND id NOT IN (SELECT value FROM json_each($3))
               AND EXISTS (SELECT 1 FROM braidway_process WHERE engine_id = $1 AND token = $2)
             LIMIT $4"
        ))
        .bind(&process.engine_id)
        .bind(process.token)
        .bind(to_json(&except))
        .bind(limit)
        .try_map(decode)
        .fetch_all(&mut *self.handle)
        .await
    }

    pub(crate) async fn owns_jobs(&mut self, process: &Process) -> sqlx::Result<bool> {
        let query = statement(format!(
            "SELECT 1 FROM river_job WHERE state = 'running' AND {OWNER} = $1 LIMIT 1"
        ));
        let query = query.bind(&process.engine_id);
        Ok(query.fetch_optional(&mut *self.handle).await?.is_some())
    }

    pub(crate) async fn forget(&mut self, process: &Process) -> sqlx::Result<bool> {
        let query = statement(format!(
            "DELETE FROM braidway_process
             WHERE engine_id = $1 AND token = $2
               AND NOT EXISTS (SELECT 1 FROM river_job WHERE state = 'running' AND {OWNER} = $1)"
        ));
        let query = query.bind(&process.engine_id).bind(process.token);
        Ok(query.execute(&mut *self.handle).await?.rows_affected() == 1)
    }
}
