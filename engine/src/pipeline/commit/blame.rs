//! Finding the items that a sink refuses without naming them.
//!
//! An item is blamed only if the database refuses it, or a sink panics on it, when it is written
//! alone. No other failure says anything about the data.

use std::ops::Range;

use braidway_store::explain;

use super::writing::{Refused, Scrutiny, Writing, check_size, failed};
use crate::pipeline::process::Panicked;
use crate::pipeline::write::Stretch;
use crate::{DatabaseError, Error, Transaction};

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
    },
}

impl<'a> Writing<'a> {
    /// Writes what can be written of `stretches`, in order, halving each that is refused.
    pub(super) async fn bisect(
        &self,
        tx: &mut Transaction,
        mut stretches: Vec<Stretch<'a>>,
        scrutiny: Scrutiny,
        refused: &mut Refused,
    ) -> Result<(), Error> {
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
                    Trial::Refused { .. } if end - start > 1 => {
                        let middle = start.midpoint(end);
                        stretches
                            .extend([middle..end, start..middle].map(|half| (index, piece, half)));
                        continue;
                    }
                    Trial::Refused {
                        sink,
                        reason,
                        may_be_early,
                    } => {
                        early.extend(may_be_early.then_some(stretch));
                        Refused::from([(
                            (index, start),
                            self.rejection(&sink, index, start, &reason),
                        )])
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
                return Ok(());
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
        let mut written = self.apply(tx, std::slice::from_ref(stretch)).await;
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
        let trial = match written {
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
                    },
                    (_, error) => return Err(error),
                }
            }
        };
        // This fails if the sink panicked over a lost connection, which is then an outage.
        session.undo_marked().await?;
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
