//! Attempts that have been claimed, and are waiting for their worker to begin.
//!
//! The mark is the time of the claim, so one that is left behind says nothing of a later attempt.

use std::collections::BTreeMap;

use serde_json::json;

use super::Attempts;
use crate::id::id_list;
use crate::{Error, Fence, JobId};

/// The key of a job's metadata that holds its `attempted_at`, for as long as that attempt has not
/// begun.
pub const UNBEGUN: &str = "braidway:unbegun";

impl Attempts<'_, '_> {
    /// Sets or clears [`UNBEGUN`], with one statement for each claim. Returns the jobs whose attempts
    /// have not been superseded.
    pub async fn mark_unbegun(
        mut self,
        attempts: &[Fence],
        unbegun: bool,
    ) -> Result<Vec<JobId>, Error> {
        let mut claims = BTreeMap::<_, Vec<_>>::new();
        for fence in attempts {
            let claim = (&*fence.owner, fence.attempted_at);
            claims.entry(claim).or_default().push(fence.job);
        }
        let mut current = Vec::new();
        let dialect = self.dialect();
        let schema = &dialect.schema;
        let new_metadata = dialect.metadata_with("$2");
        let among_ids = dialect.among_ids("$1");
        let job_owner = dialect.owner();
        let claimed_at = dialect.time("$4");
        for ((owner, time), jobs) in claims {
            let time = time.to_string();
            let keys = json!({UNBEGUN: unbegun.then_some(&time)}).to_string();
            let sql = format!(
                "UPDATE {schema}.river_job SET metadata = {new_metadata}
                 WHERE id {among_ids}
                   AND (state = 'running' AND {job_owner} = $3
                     AND attempted_at = {claimed_at}) IS TRUE
                 RETURNING id"
            );
            let mark = self.query(&sql).bind(id_list(&jobs)).bind(keys);
            let rows: Vec<(i64,)> = mark.bind(owner).bind(time).fetch().await?;
            current.extend(rows.into_iter().map(|(id,)| JobId(id)));
        }
        Ok(current)
    }
}
