//! A table, and how rows get into it.

use std::collections::BTreeMap;

use braidway_store::{Blame, Replacing, Session, Upsert};

use super::rows::{ItemRows, rows_of};
use crate::BoxError;
use crate::pipeline::write::{SinkContext, Slice};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Target {
    pub(super) name: String,
    pub(super) key: Vec<String>,
    pub(super) if_newer: Option<String>,
    pub(super) update_only: Option<Vec<String>>,
    pub(super) ignores_conflicts: bool,
    pub(super) deletes: bool,
    pub(super) replace: bool,
}

impl Target {
    /// Fails if its settings contradict each other.
    pub(super) fn check(&self) -> Result<(), String> {
        let if_newer = self.if_newer.as_ref().map(|_| "if_newer");
        let update_only = self.update_only.as_ref().map(|_| "update_only");
        let delete_if = self.deletes.then_some("delete_if");
        let updated = self.update_only.iter().flatten();
        let in_key = updated
            .chain(&self.if_newer)
            .find(|it| self.key.contains(it));
        Err(
            if let Some(call) = if_newer.or(update_only).or(delete_if)
                && self.key.is_empty()
            {
                format!("`{call}` needs the key by which a row is found; name that with `upsert`")
            } else if let Some(call) = if_newer.or(update_only)
                && self.ignores_conflicts
            {
                format!(
                    "`ignore_conflicts` updates no row, so `{call}` can do nothing; leave one out"
                )
            } else if let Some(call) = update_only.or(delete_if)
                && self.replace
            {
                format!(
                    "`replace` keeps nothing of the old rows, so `{call}` cannot go with it; leave one out"
                )
            } else if let Some(column) = in_key {
                format!(
                    "`{column}` is a column of the key, which an update cannot change; name another"
                )
            } else if self.update_only.as_ref().is_some_and(Vec::is_empty) {
                "`update_only` names no column; name some, or use `ignore_conflicts`".to_owned()
            } else {
                return Ok(());
            },
        )
    }

    pub(super) async fn write(
        &self,
        context: &SinkContext,
        session: &mut Session<'_>,
        slices: &[Slice<'_, ItemRows>],
    ) -> Result<(), BoxError> {
        let selected = Vec::from_iter(slices.iter().map(rows_of));
        let rows = Vec::from_iter(selected.iter().map(|rows| &**rows));
        // A row that another of its item takes with it must not count against a later one.
        let is_plain = |slice: &Slice<'_, ItemRows>| {
            let bounds = &slice.prepared.bounds[slice.range.start..=slice.range.end];
            bounds.windows(2).all(|pair| pair[1] - pair[0] <= 1)
        };
        let upsert = Upsert {
            blame: match slices.iter().all(is_plain) {
                true => context.blame,
                false => Blame::Alone,
            },
            key: &self.key,
            if_newer: self.if_newer.as_deref(),
            update_only: match self.ignores_conflicts {
                true => Some(&[]),
                false => self.update_only.as_deref(),
            },
            may_delete: self.deletes,
            may_be_stale: context.may_be_stale(),
        };
        let (run, name) = (context.run(), &self.name);
        let replacing = match self.replace {
            true => {
                session
                    .sinks()
                    .replacing(run, context.name(), name, &rows)
                    .await?
            }
            false => Replacing::Done,
        };
        let refused = match replacing {
            Replacing::Done => session.tables().upsert(name, upsert, &rows).await?,
            Replacing::Staging(staging) => {
                session.sinks().stage_rows(&staging, upsert, &rows).await?
            }
            Replacing::Superseded => {
                let reason = format!(
                    "a later run has replaced table `{name}`; put the record into the current input"
                );
                for slice in slices {
                    (slice.range.clone()).for_each(|index| slice.refuse(index, &reason));
                }
                return Ok(());
            }
        };
        let mut items = BTreeMap::new();
        for refusal in &refused {
            let slice = &slices[refusal.batch];
            let bounds = &slices[refusal.batch].prepared.bounds;
            let row = bounds[slice.range.start] + refusal.row;
            let index = bounds.partition_point(|&start| start <= row) - 1;
            items
                .entry((refusal.batch, index))
                .or_insert(&refusal.reason);
        }
        for ((slice, index), reason) in items {
            slices[slice].refuse(index, reason);
        }
        Ok(())
    }
}
