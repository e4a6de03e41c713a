//! The run's unfinished entries, each of which a listing must meet or put aside.
//!
//! An entry whose file has gone would otherwise fail every later call.

use super::FileError;
use super::ledger::{Listed, forget, park};
use super::listing::{Listing, PAGE};
use super::position::{Row, Stored};
use crate::BoxError;

impl Listing<'_> {
    pub(super) async fn note_unfinished(&mut self) -> Result<(), BoxError> {
        let (mut after, mut old) = (None, None);
        loop {
            let mut page = self.splits.unfinished(after.as_ref()).await?;
            for known in &page {
                match known.position.as_ref().map(|position| &position.0) {
                    Some(Row::Entry(_)) => drop(self.unmet.insert(known.id.clone())),
                    Some(Row::Part(part)) => drop(self.unmet.insert(part.of.clone())),
                    Some(Row::Format1(position)) => old = Some((known.clone(), position.clone())),
                    _ => {}
                }
            }
            after = page.pop().filter(|_| page.len() + 1 >= PAGE);
            if after.is_none() {
                break;
            }
        }
        match old.filter(|(known, _)| !known.cancelled) {
            Some((known, position)) => self.convert_format1(&known, &position).await,
            None => Ok(()),
        }
    }

    /// Forgets the unread entries whose files have not been met, and parks the half-read ones.
    pub(super) async fn sweep(&mut self) -> Result<(), BoxError> {
        if self.unmet.is_empty() {
            return Ok(());
        } else if self.splits.is_shared().await? {
            self.is_settled = false;
            return Ok(());
        }
        let mut ids = Vec::from_iter(self.unmet.drain());
        ids.sort_unstable();
        for ids in ids.chunks(PAGE) {
            self.splits.save().await?;
            let entries = Stored::all(self.splits.with_ids(ids).await?).collect();
            let mut unread = Vec::new();
            for listed in Listed::complete(self.splits, entries).await? {
                let location = listed.entry.known.location.as_deref().unwrap_or_default();
                let Some(left) = listed
                    .first_left()
                    .filter(|_| !self.spared.contains(location))
                else {
                    continue;
                };
                if listed.is_unread() {
                    unread.push(listed.entry);
                    continue;
                }
                park(self.splits, &listed);
                if !self.replaced.contains(location) {
                    let reason = FileError::Vanished(left.line).at(location.as_ref());
                    self.outcome.refusals.push(reason);
                }
            }
            forget(self.splits, &unread).await?;
        }
        Ok(())
    }
}
