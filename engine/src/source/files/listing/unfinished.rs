//! The run's unfinished entries, each of which a listing must see again or put aside.
//!
//! An entry whose file has gone would otherwise fail every later call.

use super::state::{FileListing, PAGE};
use crate::BoxError;
use crate::source::Split;
use crate::source::files::ledger::{Listed, forget, park};
use crate::source::files::position::{Row, Stored, UNREPORTED, Unreported};
use crate::source::files::{FileError, FilePosition};

impl FileListing<'_> {
    pub(super) async fn note_unfinished(&mut self) -> Result<(), BoxError> {
        self.load_unreported().await?;
        if let Some(Stored { value, .. }) = &self.stored_unreported {
            let Unreported(mut reasons) = value.clone();
            reasons.retain(|_, reason| !self.splits.has_reported(reason));
            self.unreported = Unreported(reasons);
        }
        let (mut after, mut old) = (None, None);
        loop {
            let mut page = self.splits.unfinished(after.as_ref()).await?;
            for known in &page {
                match known.position.as_ref().map(|position| &position.0) {
                    Some(Row::Entry(_)) => drop(self.unseen.insert(known.id.clone())),
                    Some(Row::Part(part)) => drop(self.unseen.insert(part.of.clone())),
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

    /// Forgets the unread entries whose files have not been seen, and parks the half-read ones.
    pub(super) async fn sweep(&mut self) -> Result<(), BoxError> {
        let mut ids = Vec::from_iter(self.unseen.drain());
        ids.sort_unstable();
        for ids in ids.chunks(PAGE) {
            self.splits.save().await?;
            let entries = Stored::all(self.splits.with_ids(ids).await?).collect();
            let entries = Listed::complete(self.splits, entries).await?;
            let rows = Vec::from_iter(entries.iter().flat_map(Listed::rows));
            if self.splits.is_shared(&rows).await? {
                self.is_settled = false;
                continue;
            }
            let mut unread = Vec::new();
            for listed in entries {
                let location = listed.entry.known.location.as_deref().unwrap_or_default();
                let Some(left) = listed
                    .first_left()
                    .filter(|_| !self.deferred.contains(location))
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
                    let id = listed.entry.known.id.clone();
                    self.unreported.0.insert(id, reason);
                }
            }
            forget(self.splits, &unread).await?;
            self.store_unreported().await?;
        }
        self.store_unreported().await?;
        let reasons = self.unreported.0.values().cloned();
        self.left_out.refusals.extend(reasons);
        Ok(())
    }

    /// Saves the refusals of parked entries together with their parking. A watch does not fail, and
    /// so keeps none.
    async fn store_unreported(&mut self) -> Result<(), BoxError> {
        let kept = match self.settings.watch {
            true => Unreported::default(),
            false => self.unreported.clone(),
        };
        let row = FilePosition(Row::Unreported(kept.clone()));
        let split = Split::new(UNREPORTED, row).ended(true);
        match self.stored_unreported.as_ref().filter(|it| self.is_own(it)) {
            Some(Stored { known, value }) if *value != kept => self.splits.update(known, split),
            None if !kept.0.is_empty() => self.splits.add(split),
            _ => return Ok(()),
        }
        self.splits.save().await?;
        self.load_unreported().await
    }

    async fn load_unreported(&mut self) -> Result<(), BoxError> {
        let rows = self.splits.with_ids(&[UNREPORTED.to_owned()]).await?;
        self.stored_unreported = Stored::all(rows).next();
        Ok(())
    }
}
