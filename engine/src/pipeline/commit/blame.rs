//! Finding the items that a sink refuses without naming them.
//!
//! An item is blamed only if the database refuses it, or a sink panics on it, when it is written
//! alone. No other failure says anything about the data.
//!
//! What has been written stays, so each refused item costs two trials for each halving of its chunk.

use std::collections::BTreeSet;
use std::ops::Range;

use braidway_store::{Blame, explain};

use super::output::{Refused, check_size, extend};
use super::writing::Writing;
use crate::pipeline::process::Panicked;
use crate::pipeline::write::{Selection, sink_failed};
use crate::{DatabaseError, Error, Transaction};

/// How closely a try looks for refused items. Each costs more than the one before.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum SearchLevel {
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
    /// For what a sink may name an item.
    blame: Blame,
    /// The items at which a search must cut its selections, since it had to start over.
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

    /// Takes back the provisional refusals if others have followed, and says whether it did.
    pub(super) fn reconsider(&mut self, withheld: &mut Refused, level: SearchLevel) -> bool {
        if level == SearchLevel::None && self.blame == Blame::InOrder {
            return false;
        }
        self.blame = Blame::Alone;
        let provisional = std::mem::take(&mut self.provisional);
        for item in &provisional {
            withheld.remove(item);
        }
        !provisional.is_empty()
    }

    /// Writes all but the withheld items, and returns those and any that are refused. `None` means
    /// that it has learnt more of what is refused, and that `tx` must be rolled back.
    pub(super) async fn write(
        &mut self,
        writing: &mut Writing<'_>,
        tx: &mut Transaction,
        level: SearchLevel,
    ) -> Result<Option<Refused>, Error> {
        let selections = writing.selections(&writing.withheld);
        if level == SearchLevel::None {
            let named = writing.apply(tx, &selections, self.blame).await?;
            if named.is_empty() {
                return Ok(Some(writing.withheld.clone()));
            }
            self.withhold_named(&mut writing.withheld, named)?;
            return Ok(None);
        }
        let selections = self.cut(selections);
        let mut refused = writing.withheld.clone();
        match writing.bisect(tx, selections, level, &mut refused).await? {
            None => return Ok(Some(refused)),
            Some(Undone::Within(cut)) => drop(self.cuts.insert(cut)),
            Some(Undone::By(named)) => extend(&mut writing.withheld, named)?,
        }
        Ok(None)
    }

    /// Withholds the items that one sink has named outside a search.
    fn withhold_named(&mut self, withheld: &mut Refused, named: Refused) -> Result<(), Error> {
        if self.blame == Blame::InOrder {
            let earlier = self.provisional.first().and_then(|item| withheld.get(item));
            let both = earlier.zip(named.values().next());
            if both.is_some_and(|(earlier, later)| earlier.stage != later.stage) {
                self.blame = Blame::Alone;
            }
            self.provisional.extend(named.keys());
        }
        extend(withheld, named)
    }

    fn cut<'a>(&self, selections: Vec<Selection<'a>>) -> Vec<Selection<'a>> {
        let mut parts = Vec::new();
        for (index, piece, Range { mut start, end }) in selections {
            for &(_, item) in self.cuts.range((index, start + 1)..(index, end)) {
                parts.push((index, piece, start..item));
                start = item;
            }
            parts.push((index, piece, start..end));
        }
        parts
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
    /// The selection is to be cut before this item.
    Within((usize, usize)),
    By(Refused),
}

impl<'a> Writing<'a> {
    /// Writes what can be written of `selections`, in order, halving each that is refused.
    async fn bisect(
        &self,
        tx: &mut Transaction,
        mut selections: Vec<Selection<'a>>,
        level: SearchLevel,
        refused: &mut Refused,
    ) -> Result<Option<Undone>, Error> {
        let store = self.context.store();
        let dangling = match level {
            SearchLevel::Deferred => Some(store.join(&mut *tx)?.dangling_references().await?),
            _ => None,
        };
        let mut bytes = 0;
        selections.reverse();
        // An item may only lack one that comes after it. Those are tried again for as long as that
        // helps, each round against the order of the last, so that a chain takes one round.
        loop {
            let (mut early, mut advanced) = (Vec::new(), false);
            while let Some(selection) = selections.pop() {
                let (index, piece, Range { start, mut end }) = selection.clone();
                let blamed = match self.try_selection(tx, &selection, dangling).await? {
                    Trial::Written => {
                        refused.remove(&(index, start));
                        advanced = true;
                        continue;
                    }
                    Trial::Named(named) => {
                        for &(_, item) in named.keys().rev() {
                            selections.extend((item + 1 < end).then_some((
                                index,
                                piece,
                                item + 1..end,
                            )));
                            end = item;
                        }
                        selections.extend((start < end).then_some((index, piece, start..end)));
                        named
                    }
                    Trial::Refused { is_fatal, .. } if end - start > 1 => {
                        let middle = start.midpoint(end);
                        if is_fatal {
                            return Ok(Some(Undone::Within((index, middle))));
                        }
                        selections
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
                        early.extend(may_be_early.then_some(selection));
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
            selections = early;
        }
    }

    /// Writes a selection under a savepoint, and undoes it if any of it is refused.
    async fn try_selection(
        &self,
        tx: &mut Transaction,
        selection: &Selection<'a>,
        dangling: Option<u64>,
    ) -> Result<Trial, Error> {
        let store = self.context.store();
        store.join(&mut *tx)?.mark().await?;
        let mut written = self
            .apply(tx, std::slice::from_ref(selection), Blame::Alone)
            .await;
        let (mut session, mut deferred) = (store.join(tx)?, false);
        if let (Ok(true), Some(dangling)) = (written.as_ref().map(Refused::is_empty), dangling) {
            deferred = true;
            if let Err(cause) = session.check_deferred(dangling).await {
                // The database does not say whose statement broke the constraint.
                let sinks = &self.plan.sinks[selection.1.sinks.clone()];
                let first = sinks.iter().find(|sink| !sink.stage_is_final());
                written = Err(sink_failed(first.unwrap_or(&sinks[0]).name(), cause.into()));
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
                return Err(self.context.stopped(reason));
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
