//! Ending attempts, in batches.

#[cfg(feature = "postgres")]
mod postgres;
#[cfg(feature = "sqlite")]
mod sqlite;

use super::Attempts;
use super::settlement::Write;
use crate::{Error, JobId, JobRow, Removal, Selection, Settlement, Transition};

/// The bytes of errors and metadata after which a batch of settlements goes on in a new statement.
/// Both databases refuse a statement of a gigabyte.
const STATEMENT_BYTES: usize = 32 * 1024 * 1024;

/// The writes of `settlements`, a list for each statement.
fn statements<'a>(settlements: impl IntoIterator<Item = &'a Settlement>) -> Vec<Vec<Write<'a>>> {
    let (mut full, mut open, mut bytes) = (Vec::new(), Vec::new(), 0);
    for write in settlements.into_iter().map(Settlement::write) {
        if bytes > STATEMENT_BYTES {
            full.push(std::mem::take(&mut open));
            bytes = 0;
        }
        let texts = write.error.iter().chain(&write.metadata);
        bytes += texts.map(String::len).sum::<usize>();
        open.push(write);
    }
    full.extend((!open.is_empty()).then_some(open));
    full
}

/// The jobs whose rows go if they are completed.
fn unwanted<'a>(settlements: impl IntoIterator<Item = &'a Settlement>) -> Vec<i64> {
    let unwanted = settlements
        .into_iter()
        .filter(|each| each.removal != Removal::Never);
    unwanted.map(|each| each.fence.job.0).collect()
}

fn suspended(settlements: &[Settlement]) -> Vec<JobId> {
    let suspends = |settlement: &&Settlement| matches!(settlement.transition, Transition::Suspend);
    let suspensions = settlements.iter().filter(suspends);
    suspensions.map(|settlement| settlement.fence.job).collect()
}

impl Attempts<'_, '_> {
    /// Ends attempts, and returns how many of them were still current.
    pub async fn settle(mut self, settlements: &[Settlement]) -> Result<u64, Error> {
        let (mut current, mut rest) = (0, Vec::from_iter(settlements));
        for removal in [Removal::Never, Removal::Direct] {
            let plain = Vec::from_iter(rest.extract_if(.., |each| each.is_plain(removal)));
            for plain in plain.chunk_by(|a, b| a.fence.owner == b.fence.owner) {
                let fences = Vec::from_iter(plain.iter().map(|each| &each.fence));
                let ended = match removal {
                    Removal::Never => {
                        by_database!(self.session, complete(&fences))
                    }
                    _ => by_database!(self.session, remove(&fences)),
                };
                current += ended?;
            }
        }
        for writes in statements(rest.iter().copied()) {
            current += by_database!(self.session, settle(&writes))?;
        }
        self.remove_completed(unwanted(rest)).await?;
        self.session
            .workflows()
            .wake(&suspended(settlements))
            .await?;
        Ok(current)
    }

    /// Like [`Self::settle`], but returns the rows that it changed, in no order.
    pub async fn settle_returning(
        mut self,
        settlements: &[Settlement],
    ) -> Result<Vec<JobRow>, Error> {
        let mut rows = Vec::new();
        for writes in statements(settlements) {
            rows.extend(by_database!(self.session, settle_returning(&writes))?);
        }
        self.remove_completed(unwanted(settlements)).await?;
        let mut moved = suspended(settlements);
        if !self.session.workflows().wake(&moved).await?.is_empty() {
            moved.sort_unstable();
            let stale = rows.extract_if(.., |row| moved.binary_search(&row.id).is_ok());
            let stale = Selection {
                ids: Some(stale.map(|row| row.id).collect()),
                ..Selection::default()
            };
            rows.extend(self.session.jobs().list(&stale, u32::MAX).await?);
        }
        Ok(rows)
    }

    async fn remove_completed(&mut self, ids: Vec<i64>) -> Result<(), Error> {
        if !ids.is_empty() {
            by_database!(self.session, remove_completed(&ids))?;
        }
        Ok(())
    }
}
