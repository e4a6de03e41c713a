//! Finding the items that a sink refuses.
//!
//! An item is blamed only if the database refuses it, or a sink panics on it, when it is written
//! alone. No other failure says anything about the data.

use std::ops::Range;

use braidway_store::explain;

use super::{Panicked, Refused, Scrutiny, Stretch, Writing, failed};
use crate::pipeline::batch::{Action, Unwritable};
use crate::pipeline::chunk::REJECT_BYTES;
use crate::{DatabaseError, Error, Transaction};

struct Refusal {
    sink: String,
    reason: String,
    /// Whether writing other items first could help.
    may_be_early: bool,
}

impl Writing<'_> {
    /// Writes what can be written of `stretches`, in order, halving each that is refused.
    pub(super) async fn bisect(
        &self,
        tx: &mut Transaction,
        mut stretches: Vec<Stretch>,
        scrutiny: Scrutiny,
        refused: &mut Refused,
    ) -> Result<(), Error> {
        let dangling = match scrutiny {
            Scrutiny::Deferred => Some(self.store.join(&mut *tx)?.dangling_references().await?),
            _ => None,
        };
        let mut bytes = 0;
        stretches.reverse();
        // An item may only lack one that comes after it. Those are tried again for as long as that
        // helps, each round against the order of the last, so that a chain takes one round.
        loop {
            let (mut early, mut advanced) = (Vec::new(), false);
            while let Some(stretch) = stretches.pop() {
                let (batch, Range { start, end }) = (stretch.batch, stretch.items.clone());
                match self.try_stretch(tx, &stretch, dangling).await? {
                    None => {
                        refused.remove(&(batch, start));
                        advanced = true;
                    }
                    Some(_) if end - start > 1 => {
                        let middle = start.midpoint(end);
                        stretches.extend(
                            [middle..end, start..middle].map(|items| Stretch { batch, items }),
                        );
                    }
                    Some(refusal) => {
                        let (output, items) = self.batches[batch];
                        let reject =
                            output.reject(&refusal.sink, items.origins[start], &refusal.reason);
                        bytes += reject.size();
                        bytes -= refused
                            .insert((batch, start), reject)
                            .map_or(0, |earlier| earlier.size().min(bytes));
                        if bytes > REJECT_BYTES {
                            let cause = format!(
                                "the rows that it refused in one commit take over {} MiB, the last because {}",
                                REJECT_BYTES >> 20,
                                refusal.reason
                            );
                            return Err(failed(&refusal.sink, cause.into()));
                        }
                        early.extend(refusal.may_be_early.then_some(stretch));
                    }
                }
            }
            if !advanced {
                return Ok(());
            }
            stretches = early;
        }
    }

    /// Writes a stretch under a savepoint, and undoes it if it is refused.
    async fn try_stretch(
        &self,
        tx: &mut Transaction,
        stretch: &Stretch,
        dangling: Option<u64>,
    ) -> Result<Option<Refusal>, Error> {
        self.store.join(&mut *tx)?.mark().await?;
        let mut written = self.apply(tx, std::slice::from_ref(stretch)).await;
        let mut deferred = false;
        if let (Ok(()), Some(dangling)) = (&written, dangling)
            && let Some(first) = self.batches[stretch.batch]
                .1
                .writes
                .iter()
                .find(|write| matches!(write.action, Action::Load(..) | Action::Call(_)))
        {
            deferred = true;
            // The database does not say whose statement broke the constraint.
            written = match self.store.join(&mut *tx)?.check_deferred(dangling).await {
                Ok(()) => Ok(()),
                Err(cause) => Err(failed(&first.sink, cause.into())),
            };
        }
        let mut session = self.store.join(tx)?;
        let Err(error) = written else {
            session.keep_marked().await?;
            return Ok(None);
        };
        let answer = error
            .database_cause()
            .and_then(sqlx::Error::as_database_error);
        let may_be_early =
            deferred || answer.is_some_and(|answer| answer.is_foreign_key_violation());
        match (is_refusal(&error), error) {
            (true, Error::Sink { sink, cause }) => {
                // This fails if the sink panicked over a lost connection, which is then an outage.
                session.undo_marked().await?;
                Ok(Some(Refusal {
                    sink,
                    reason: explain(&*cause),
                    may_be_early,
                }))
            }
            (_, error) => Err(error),
        }
    }
}

/// Whether the failure may be due to some of the items, so that the others can be written.
pub(crate) fn is_refusal(error: &Error) -> bool {
    let broken = match error {
        Error::Sink { cause, .. } => {
            cause.is::<Panicked>()
                || cause.is::<Unwritable>()
                || matches!(cause.downcast_ref(), Some(DatabaseError::DanglingReference))
        }
        _ => false,
    };
    broken
        || error
            .database_cause()
            .is_some_and(|cause| DatabaseError::is_refusal(cause))
}
