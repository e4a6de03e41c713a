//! What a run's keyed stages have for one worker to do.

use std::collections::BTreeMap;

use super::Stages;
use crate::run::worker::unclaimed;
use crate::{Backlog, Error, RunId, WorkerId};

/// A keyed stage. All but the backlogs was read after those.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct StageStatus {
    /// Its row.
    pub id: i64,
    /// The time up to which its timers fire, once it has one.
    pub watermark: Option<i64>,
    /// While its input has ended and all its timers fire, the time of its latest event.
    pub closing: Option<i64>,
    /// Whether it has taken items since it last closed.
    pub is_open: bool,
    /// By number.
    pub groups: Vec<GroupStatus>,
}

/// A key group.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct GroupStatus {
    /// Whether this worker could claim it, or has.
    pub is_available: bool,
    /// What waits for it.
    pub backlog: Backlog,
    /// The id of the first row of that.
    pub first: i64,
    /// The id of the last.
    pub last: i64,
}

impl StageStatus {
    /// What waits for all its groups.
    pub fn backlog(&self) -> Backlog {
        let mut all = Backlog::default();
        for GroupStatus { backlog, .. } in &self.groups {
            all.chunks += backlog.chunks;
            all.items += backlog.items;
            all.bytes += backlog.bytes;
        }
        all
    }
}

impl Stages<'_, '_> {
    /// The status of each of a run's stages that keep state, by name.
    pub async fn stage_statuses(
        mut self,
        run: RunId,
        worker: Option<WorkerId>,
    ) -> Result<BTreeMap<String, StageStatus>, Error> {
        let dialect = self.dialect();
        let schema = &dialect.schema;
        let sql = format!(
            "SELECT stage, key_group, count(*), CAST(sum(items) AS bigint), sum(length(payload)),
                 min(id), max(id)
             FROM {schema}.braidway_shuffle
             WHERE stage IN (SELECT id FROM {schema}.braidway_stage WHERE run_id = $1)
             GROUP BY stage, key_group"
        );
        let rows: Vec<(i64, i32, i64, i64, i64, i64, i64)> =
            self.query(&sql).bind(run.0).fetch().await?;
        let mut waiting = BTreeMap::new();
        for (stage, number, chunks, items, bytes, first, last) in rows {
            let [chunks, items, bytes] = [chunks, items, bytes].map(|count| count as u64);
            let group = GroupStatus {
                is_available: false,
                backlog: Backlog {
                    chunks,
                    items,
                    bytes,
                },
                first,
                last,
            };
            waiting.insert((stage, number), group);
        }

        let sql = format!(
            "SELECT name, stage.id, watermark, closing, is_open, number, {} OR worker = $2
             FROM {schema}.braidway_stage AS stage
             JOIN {schema}.braidway_key_group AS owner ON owner.stage = stage.id
             WHERE stage.run_id = $1 ORDER BY number",
            unclaimed(&dialect)
        );
        let query = self.query(&sql).bind(run.0);
        let rows = query.bind(worker.map_or(0, |worker| worker.0)).fetch();
        let mut stages = BTreeMap::new();
        for (name, id, watermark, closing, is_open, number, is_available) in rows.await? {
            let stage = stages.entry(name).or_insert(StageStatus {
                id,
                watermark,
                closing,
                is_open,
                groups: Vec::new(),
            });
            stage.groups.push(GroupStatus {
                is_available,
                ..waiting.remove(&(id, number)).unwrap_or_default()
            });
        }
        Ok(stages)
    }
}
