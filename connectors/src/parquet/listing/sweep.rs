//! The contents that the run cannot go on with: those that were all rejected, and those that have gone.

use std::collections::{BTreeMap, HashSet};

use braidway::BoxError;

use super::ledger::{self, History};
use super::state::Listing;
use crate::parquet::error::FileError;

impl Listing<'_> {
    /// Forgets each file of which every row was rejected, if its name is still there, so that it is read anew.
    pub(super) async fn forget_rejected(&mut self) -> Result<(), BoxError> {
        let mut rejected = ledger::groups(self.ledger.all_rejected().await?);
        if rejected.is_empty() {
            return Ok(());
        }
        let names = HashSet::<_>::from_iter(self.files.iter().map(|found| found.name()));
        rejected.retain(|group| names.contains(&*group.value.name));
        rejected.sort_unstable_by_key(|group| group.value.content);
        rejected.dedup_by_key(|group| group.value.content);
        let footers = Vec::from_iter(rejected.iter().map(|group| group.value.footer));
        let alike = ledger::with_footers(self.ledger, footers).await?;
        for group in rejected {
            let history = History::of(self.ledger, group.value.content, &alike).await?;
            if history.is_all_rejected() {
                history.forget(self.ledger);
            }
        }
        self.ledger.save().await
    }

    /// The footers of the run's contents that have rows left, and whose files have not been seen.
    async fn unseen(&self) -> Result<BTreeMap<u64, u64>, BoxError> {
        let (mut unseen, mut after) = (BTreeMap::new(), None);
        loop {
            let page = self.ledger.unfinished(after.as_ref()).await?;
            after = page.last().cloned();
            if after.is_none() {
                return Ok(unseen);
            }
            let groups = ledger::groups(page).into_iter().map(|group| group.value);
            unseen.extend(groups.map(|group| (group.content, group.footer)));
            unseen.retain(|id, _| !self.seen.contains(id) && !self.deferred.contains(id));
        }
    }

    /// Forgets the unread contents whose files have gone, and puts the half-read ones aside. They would
    /// otherwise fail every later call.
    pub(super) async fn sweep(&mut self) -> Result<(), BoxError> {
        let unseen = self.unseen().await?;
        let alike = ledger::with_footers(self.ledger, unseen.values().copied().collect()).await?;
        for id in unseen.into_keys() {
            let history = History::of(self.ledger, id, &alike).await?;
            let Some(first) = history.first_left().map(|group| &group.value) else {
                continue;
            };
            let left = Vec::from_iter(history.groups.iter().filter(|it| !it.value.is_finished()));
            let rows = Vec::from_iter(left.iter().map(|group| &group.known));
            if !self.displaced.contains(&id) && self.ledger.is_shared(&rows).await? {
                self.outcome.is_open = true;
                continue;
            } else if history.is_unread() {
                history.forget(self.ledger);
                continue;
            }
            for group in left {
                let split = group.value.clone().split();
                self.ledger.update(&group.known, split.ended(true));
            }
            history.unsettle(self.ledger, None);
            let gone = FileError::Vanished(first.before + first.read + 1);
            let reason = gone.at(&self.input.files.location(&first.name));
            self.summary.unreported.insert(id, reason.to_string());
        }
        self.outcome
            .refusals
            .extend(self.summary.unreported.values().cloned());
        Ok(())
    }
}
