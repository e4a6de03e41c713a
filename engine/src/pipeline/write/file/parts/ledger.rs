//! Which of a sink's staged parts may still commit.
//!
//! A part gets a *ticket* before its first byte is written, and its commit uses that up. Both happen
//! under the lock of the sink's row, as does voiding a ticket. So a staged file whose ticket is neither
//! open nor in a stored token will never be published, whichever process is frozen where, and can be
//! removed. Voiding a ticket too early costs only that its part is staged again.

use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use braidway_store::{Extent, Session};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::BoxError;
use crate::pipeline::write::SinkContext;

/// How long a ticket stays open, unless its items are staged again.
const TICKET_LIFE: Duration = Duration::from_secs(15 * 60);

/// It is stored where a sink with one file has its extent: as the proof, beside the number of tickets.
#[derive(Serialize, Deserialize)]
pub(super) struct Ledger {
    /// Tells the sink's staging folder from those of all other runs, in any database.
    pub(super) owner: u64,
    #[serde(skip)]
    issued: u64,
    open: Vec<Ticket>,
    /// The last to have committed since the run began, or last finished.
    last: Option<Ticket>,
}

#[derive(Serialize, Deserialize)]
struct Ticket {
    number: u64,
    /// The idempotency key of its first item.
    first: String,
    target: Target,
    issued_at: Timestamp,
}

/// Hashes of the full name of a part's folder, and of its schema.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Target {
    pub(super) folder: u64,
    pub(super) schema: u32,
}

/// What [`Ledger::issue`] did.
pub(super) struct Issued {
    pub(super) number: u64,
    pub(super) has_voided: bool,
    /// Whether the last part went to the same folder, with the same schema.
    pub(super) continues: bool,
    /// Whether it went to a folder of another name.
    pub(super) has_moved: bool,
}

/// A part that has committed.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Token {
    pub(super) owner: u64,
    pub(super) ticket: u64,
    pub(super) name: String,
    /// The name of a marker that was beside it when it was staged.
    pub(super) marker: String,
}

impl Ledger {
    /// The sink's ledger, if it has one. It stays so until the transaction ends.
    pub(super) async fn lock(
        session: &mut Session<'_>,
        context: &SinkContext,
    ) -> Result<Option<Self>, BoxError> {
        let (run, sink) = (context.run(), context.name());
        let Some(extent) = session.sinks().lock_extent(run, sink).await? else {
            return Ok(None);
        };
        let ledger = serde_json::from_str(&extent.proof).map_err(
            |_| "it has written a single file in this run; restore that, or give it another name",
        )?;
        let issued = extent.length;
        Ok(Some(Self { issued, ..ledger }))
    }

    /// Makes the ledger that [`Self::lock`] did not find.
    pub(super) async fn begin(
        session: &mut Session<'_>,
        context: &SinkContext,
    ) -> Result<Self, BoxError> {
        let (run, sink) = (context.run(), context.name());
        // Only one process begins it.
        session.runs().lock_run(run).await?;
        if let Some(ledger) = Self::lock(session, context).await? {
            return Ok(ledger);
        }
        let owner = random();
        let path = format!("parts {owner:016x}");
        session.sinks().claim_file(run, sink, &path, "").await?;
        Ok(Self {
            owner,
            issued: 0,
            open: Vec::new(),
            last: None,
        })
    }

    pub(super) async fn save(
        &self,
        session: &mut Session<'_>,
        context: &SinkContext,
    ) -> Result<(), BoxError> {
        let extent = Extent {
            length: self.issued,
            proof: serde_json::to_string(self)?,
            complete: false,
        };
        let (run, sink) = (context.run(), context.name());
        Ok(session.sinks().save_extent(run, sink, &extent).await?)
    }

    /// Opens a ticket, and voids those that it replaces: the `earlier` one of the same commit, and any
    /// for the same items. One for another target is voided too, so that it is checked against this.
    pub(super) fn issue(
        &mut self,
        first: String,
        earlier: u64,
        target: Target,
        now: Timestamp,
    ) -> Issued {
        let before = self.open.len();
        self.open.retain(|it| {
            let age = now.duration_since(it.issued_at).unsigned_abs();
            it.number != earlier && it.first != first && it.target == target && age < TICKET_LIFE
        });
        self.issued += 1;
        let issued = Issued {
            number: self.issued,
            has_voided: self.open.len() < before,
            continues: self.last.as_ref().is_some_and(|it| it.target == target),
            has_moved: self
                .last
                .as_ref()
                .is_some_and(|it| it.target.folder != target.folder),
        };
        self.open.push(Ticket {
            number: self.issued,
            first,
            target,
            issued_at: now,
        });
        issued
    }

    /// Uses a ticket up, unless it is void. One transaction may do so several times.
    pub(super) fn redeem(&mut self, number: u64) -> bool {
        if let Some(index) = self.open.iter().position(|it| it.number == number) {
            self.last = Some(self.open.remove(index));
        }
        self.last.as_ref().is_some_and(|it| it.number == number)
    }

    pub(super) fn is_open(&self, number: u64) -> bool {
        self.open.iter().any(|it| it.number == number)
    }

    /// Whether no part may commit, and none has since the run began or last finished.
    pub(super) fn is_idle(&self) -> bool {
        self.open.is_empty() && self.last.is_none()
    }

    /// Voids all tickets, as the run finishes.
    pub(super) fn close(&mut self) {
        (self.open, self.last) = (Vec::new(), None);
    }
}

impl Token {
    pub(super) fn decode(token: &[u8]) -> Result<Self, BoxError> {
        let foreign = "what it has yet to publish is no part of a folder; restore it until it has";
        Ok(serde_json::from_slice(token).map_err(|_| foreign)?)
    }

    /// Those of the sink that are not known to be published.
    pub(super) async fn pending(
        session: &mut Session<'_>,
        context: &SinkContext,
    ) -> Result<Vec<Self>, BoxError> {
        let (run, sink) = (context.run(), context.name());
        let tokens = session.sinks().staged_tokens(run, sink).await?;
        tokens.iter().map(|token| Self::decode(token)).collect()
    }
}

/// Whether what is stored for a sink is a ledger, and not the extent of one file.
pub(in crate::pipeline::write::file) fn is_ledger(extent: &Extent) -> bool {
    extent.proof.starts_with('{')
}

/// This hasher's keys come from the system, so no two processes draw alike.
pub(super) fn random() -> u64 {
    RandomState::new().hash_one(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ticket_that_nobody_takes_over_is_void_after_its_life() {
        let (open, last, start) = (Vec::new(), None, Timestamp::UNIX_EPOCH);
        let mut ledger = Ledger {
            owner: 0,
            issued: 0,
            open,
            last,
        };
        let target = Target::default();
        ledger.issue("a".into(), 0, target, start);
        let soon = start + TICKET_LIFE / 2;
        assert!(!ledger.issue("b".into(), 0, target, soon).has_voided);
        let late = start + TICKET_LIFE;
        assert!(ledger.issue("c".into(), 0, target, late).has_voided);
        assert_eq!([1, 2, 3].map(|it| ledger.redeem(it)), [false, true, true]);
    }
}
