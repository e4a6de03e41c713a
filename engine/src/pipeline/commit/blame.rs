//! Finding the items that a sink refuses without naming them.
//!
//! An item is blamed only if the database refuses it, or a sink panics on it, when it is written
//! alone. No other failure says anything about the data.
//!
//! What has been written stays, so each refused item costs two trials for each halving of its chunk.

use std::collections::BTreeSet;
use std::ops::Range;

use braidway_store::{Blame, explain};

use super::writing::{Refused, Writing, check_size, extend, failed};
use crate::pipeline::process::Panicked;
use crate::pipeline::write::Stretch;
use crate::{DatabaseError, Error, Transaction};

/// How closely a try looks for refused items. Each costs more than the one before.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Scrutiny {
    None,
    Statements,
    /// Also the constraints that would otherwise wait for the commit.
    Deferred,
}

/// What the tries of one commit have found out, besides the items to withhold.
pub(super) struct Findings {
    /// The withheld items that one sink has named, perhaps for a clash with an earlier item. That
    /// stands only for as long as nothing else is refused.
    provisional: Vec<(usize, usize)>,
    blame: Blame,
    /// The items at which a search must cut its stretches, since it had to start over.
    cuts: BTreeSet<(usize, usize)>,
}

impl Findings {
    pub(super) fn new() -> Self {
        Self {
            provisional: Vec::new(),
            blame: Blame::InOrder,
            cuts: BTreeSet::new(),
        }
    }

    /// For what a sink may name an item.
    pub(super) fn blame(&self) -> Blame {
        self.blame
    }

    fn cut<'a>(&self, (index, piece, items): Stretch<'a>) -> Vec<Stretch<'a>> {
        let cuts = self
            .cuts
            .range((index, items.start + 1)..(index, items.end));
        let mut start = items.start;
        let ends = cuts.map(|&(_, item)| item).chain([items.end]);
        ends.map(|end| (index, piece, std::mem::replace(&mut start, end)..end))
            .collect()
    }
}

enum Trial {
    Written,
    /// A sink refuses these items.
    Named(Refused),
    /// A sink refuses some item.
    Refused {
        sink: String,
        reason: String,
        /// Whether writing other items first could help.
        may_be_early: bool,
        /// Whether the database has undone the whole transaction for it.
        is_fatal: bool,
    },
}

/// What was learnt from a refusal that has undone the whole transaction.
enum Undone {
    /// The stretch is to be cut before this item.
    Within((usize, usize)),
    By(Refused),
}

impl<'a> Writing<'a> {
    /// Withholds the items that one sink has named outside a search.
    pub(super) fn withhold_named(&mut self, named: Refused) -> Result<(), Error> {
        let findings = &mut self.findings;
        if findings.blame == Blame::InOrder {
            let earlier = findings.provisional.first();
            let earlier = earlier.and_then(|item| self.withheld.get(item));
            let both = earlier.zip(named.values().next());
            if both.is_some_and(|(earlier, later)| earlier.stage != later.stage) {
                findings.blame = Blame::Alone;
            }
            findings.provisional.extend(named.keys());
        }
        extend(&mut self.withheld, named)
    }

    /// Takes back the provisional refusals if others have followed, and says whether it did.
    pub(super) fn reconsider(&mut self, scrutiny: Scrutiny) -> bool {
        if scrutiny == Scrutiny::None && self.findings.blame == Blame::InOrder {
            return false;
        }
        self.findings.blame = Blame::Alone;
        let provisional = std::mem::take(&mut self.findings.provisional);
        for item in &provisional {
            self.withheld.remove(item);
        }
        !provisional.is_empty()
    }

    /// [`Self::write`] for a try that looks for refused items.
    pub(super) async fn search(
        &mut self,
        tx: &mut Transaction,
        stretches: Vec<Stretch<'a>>,
        scrutiny: Scrutiny,
    ) -> Result<Option<Refused>, Error> {
        let stretches = stretches.into_iter().flat_map(|it| self.findings.cut(it));
        let (stretches, mut refused) = (stretches.collect(), self.withheld.clone());
        match self.bisect(tx, stretches, scrutiny, &mut refused).await? {
            None => return Ok(Some(refused)),
            Some(Undone::Within(cut)) => drop(self.findings.cuts.insert(cut)),
            Some(Undone::By(named)) => extend(&mut self.withheld, named)?,
        }
        Ok(None)
    }

    /// Writes what can be written of `stretches`, in order, halving each that is refused.
    async fn bisect(
        &self,
        tx: &mut Transaction,
        mut stretches: Vec<Stretch<'a>>,
        scrutiny: Scrutiny,
        refused: &mut Refused,
    ) -> Result<Option<Undone>, Error> {
        let store = self.commit.context.store();
        let dangling = match scrutiny {
            Scrutiny::Deferred => Some(store.join(&mut *tx)?.dangling_references().await?),
            _ => None,
        };
        let mut bytes = 0;
        stretches.reverse();
        // An item may only lack one that comes after it. Those are tried again for as long as that
        // helps, each round against the order of the last, so that a chain takes one round.
        loop {
            let (mut early, mut advanced) = (Vec::new(), false);
            while let Some(stretch) = stretches.pop() {
                let (index, piece, Range { start, mut end }) = stretch.clone();
                let blamed = match self.try_stretch(tx, &stretch, dangling).await? {
                    Trial::Written => {
                        refused.remove(&(index, start));
                        advanced = true;
                        continue;
                    }
                    Trial::Named(named) => {
                        for &(_, item) in named.keys().rev() {
                            stretches.extend((item + 1 < end).then_some((
                                index,
                                piece,
                                item + 1..end,
                            )));
                            end = item;
                        }
                        stretches.extend((start < end).then_some((index, piece, start..end)));
                        named
                    }
                    Trial::Refused { is_fatal, .. } if end - start > 1 => {
                        let middle = start.midpoint(end);
                        if is_fatal {
                            return Ok(Some(Undone::Within((index, middle))));
                        }
                        stretches
                            .extend([middle..end, start..middle].map(|half| (index, piece, half)));
                        continue;
                    }
                    Trial::Refused {
                        sink,
                        reason,
                        may_be_early,
                        is_fatal,
                    } => {
                        let reject = self.rejection(&sink, index, start, &reason);
                        let blamed = Refused::from([((index, start), reject)]);
                        if is_fatal {
                            return Ok(Some(Undone::By(blamed)));
                        }
                        early.extend(may_be_early.then_some(stretch));
                        blamed
                    }
                };
                for (item, reject) in blamed {
                    bytes += reject.size();
                    bytes -= refused
                        .get(&item)
                        .map_or(0, |earlier| earlier.size().min(bytes));
                    check_size(bytes, Some(&reject))?;
                    refused.insert(item, reject);
                }
            }
            if !advanced {
                return Ok(None);
            }
            stretches = early;
        }
    }

    /// Writes a stretch under a savepoint, and undoes it if any of it is refused.
    async fn try_stretch(
        &self,
        tx: &mut Transaction,
        stretch: &Stretch<'a>,
        dangling: Option<u64>,
    ) -> Result<Trial, Error> {
        let store = self.commit.context.store();
        store.join(&mut *tx)?.mark().await?;
        let mut written = self
            .apply(tx, std::slice::from_ref(stretch), Blame::Alone)
            .await;
        let (mut session, mut deferred) = (store.join(tx)?, false);
        if let (Ok(true), Some(dangling)) = (written.as_ref().map(Refused::is_empty), dangling) {
            deferred = true;
            if let Err(cause) = session.check_deferred(dangling).await {
                // The database does not say whose statement broke the constraint.
                let sinks = &self.commit.plan.sinks[stretch.1.sinks.clone()];
                let first = sinks.iter().find(|sink| !sink.stage_is_final());
                written = Err(failed(first.unwrap_or(&sinks[0]).name(), cause.into()));
            }
        }
        let mut trial = match written {
            Ok(named) if named.is_empty() => {
                session.keep_marked().await?;
                return Ok(Trial::Written);
            }
            Ok(named) => Trial::Named(named),
            Err(error) => {
                let answer = error
                    .database_cause()
                    .and_then(sqlx::Error::as_database_error);
                let may_be_early =
                    deferred || answer.is_some_and(|answer| answer.is_foreign_key_violation());
                match (is_refusal(&error), error) {
                    (true, Error::Sink { sink, cause }) => Trial::Refused {
                        sink,
                        reason: explain(&*cause),
                        may_be_early,
                        is_fatal: false,
                    },
                    (_, error) => return Err(error),
                }
            }
        };
        // This fails if the sink panicked over a lost connection, which is then an outage.
        match (session.undo_marked().await?, &mut trial) {
            (true, _) => {}
            (false, Trial::Refused { is_fatal, .. }) => *is_fatal = true,
            (false, _) => {
                let reason = "a sink has gone on after an error that undid its transaction; return that error";
                return Err(self.commit.context.stopped(reason));
            }
        }
        Ok(trial)
    }
}

/// Whether the failure may be due to some of the items, so that the others can be written.
pub(super) fn is_refusal(error: &Error) -> bool {
    let broken = match error {
        Error::Sink { cause, .. } => {
            cause.is::<Panicked>()
                || matches!(cause.downcast_ref(), Some(DatabaseError::DanglingReference))
        }
        _ => false,
    };
    broken
        || error
            .database_cause()
            .is_some_and(|cause| DatabaseError::is_refusal(cause))
}
