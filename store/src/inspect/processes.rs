//! Who works on the database, and who leads.

use std::collections::HashMap;

use jiff::Timestamp;

use super::{Inspection, instant};
use crate::dialect::Dialect;
use crate::json::from_stored_json;
use crate::{Error, LockState, Locks, Process};

/// The most running jobs that are shared out among the processes.
const RUNNING: i64 = 100_000;

/// An engine, for as long as it works jobs or pipelines.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ProcessInfo {
    /// The id that its attempts record.
    pub engine_id: String,
    /// When it started.
    pub started_at: Timestamp,
    /// The queues that it serves.
    pub queues: Vec<String>,
    /// The kinds that it serves in each of them.
    pub kinds: Vec<String>,
    /// The jobs that it has claimed, among the first 100,000 that are running.
    pub running: u64,
    /// Whether it is the leader.
    pub leads: bool,
    /// Whether it lives.
    pub liveness: Liveness,
}

/// Whether a registered process lives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Liveness {
    /// It holds its lock file, or its lease is current.
    Alive,
    /// It has not renewed its lease on PostgreSQL: it is frozen, cut off or gone.
    LeaseExpired,
    /// Its lock file shows that it is gone, and no other process has recovered its jobs yet.
    Dead,
}

/// The client that does the database's upkeep. It may be one of River's.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Leader {
    /// Its engine id, or River's client id.
    pub id: String,
    /// When its term began.
    pub elected_at: Timestamp,
    /// When its term ends, unless it is prolonged.
    pub expires_at: Timestamp,
}

type Stored = (String, i64, i64, bool, String, String);

impl Inspection<'_, '_> {
    /// Reads the leader, if a term is current.
    pub async fn leader(mut self) -> Result<Option<Leader>, Error> {
        let dialect = self.dialect();
        let Dialect { schema, now, .. } = &dialect;
        let sql = format!(
            "SELECT leader_id, {}, {} FROM {schema}.river_leader WHERE expires_at >= {now}",
            dialect.millis("elected_at"),
            dialect.millis("expires_at"),
        );
        let row: Option<(_, Option<_>, Option<_>)> = self.query(&sql).fetch().await?.pop();
        Ok(row.map(|(id, elected_at, expires_at)| Leader {
            id,
            elected_at: elected_at.map(instant).unwrap_or_default(),
            expires_at: expires_at.map(instant).unwrap_or_default(),
        }))
    }

    /// Describes the registered processes, oldest first.
    pub async fn process_infos(mut self, locks: &Locks) -> Result<Vec<ProcessInfo>, Error> {
        let leader = self
            .session
            .inspection()
            .leader()
            .await?
            .map(|leader| leader.id);
        let running = self.running_by_owner().await?;
        let dialect = self.dialect();
        let schema = &dialect.schema;
        let is_expired = dialect.lease_expired();
        let served = dialect.served();
        let sql = format!(
            "SELECT engine_id, token, {}, {is_expired}, {served}
             FROM {schema}.braidway_process ORDER BY started_at, engine_id",
            dialect.millis("started_at")
        );
        let rows = self.query(&sql).fetch().await?;
        let describe = |(engine_id, token, started_at, expired, queues, kinds): Stored| {
            let process = Process { engine_id, token };
            ProcessInfo {
                liveness: match locks.lock_state(&process) {
                    LockState::Released => Liveness::Dead,
                    _ if expired => Liveness::LeaseExpired,
                    _ => Liveness::Alive,
                },
                started_at: instant(started_at),
                queues: from_stored_json(Some(&queues)),
                kinds: from_stored_json(Some(&kinds)),
                running: running.get(&process.engine_id).copied().unwrap_or(0),
                leads: leader.as_ref() == Some(&process.engine_id),
                engine_id: process.engine_id,
            }
        };
        Ok(rows.into_iter().map(describe).collect())
    }

    async fn running_by_owner(&mut self) -> Result<HashMap<String, u64>, Error> {
        let dialect = self.dialect();
        let schema = &dialect.schema;
        let job_owner = dialect.owner();
        let sql = format!(
            "SELECT coalesce(CAST(owner AS text), ''), count(*) FROM (
                 SELECT {job_owner} AS owner FROM {schema}.river_job WHERE state = 'running'
                 ORDER BY queue, priority LIMIT $1) AS running
             GROUP BY 1"
        );
        let mut session = self.session.on_indexes().await?;
        let rows = session.query(&sql).bind(RUNNING).fetch().await?;
        let unsigned = |(owner, jobs): (_, i64)| (owner, jobs.unsigned_abs());
        Ok(rows.into_iter().map(unsigned).collect())
    }
}
