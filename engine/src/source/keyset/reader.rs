//! Reading one range, a page at a time.

use std::fmt;

use super::decoding::Decoding;
use super::input::Input;
use super::position::KeysetPosition;
use super::tail::Tail;
use crate::BoxError;
use crate::source::{Batch, ChunkLimits};

/// What a [`Keyset`](super::Keyset) keeps while it reads one range.
pub struct KeysetReader {
    position: KeysetPosition,
    /// For the last range of one that is watched.
    tail: Option<Tail>,
}

impl KeysetReader {
    pub(super) async fn open(input: &Input, position: KeysetPosition) -> Result<Self, BoxError> {
        // A call helps with another's listing before its own has looked at the run.
        if input.identity.get() != Some(&position.input) {
            return Err("another call has listed it with another statement or database".into());
        }
        let tail = match input.watch && position.end.is_none() {
            true => Some(Tail::new(input.pager().await?).await?),
            false => None,
        };
        Ok(Self { position, tail })
    }

    pub(super) async fn read<T, D: Decoding<T>>(
        &mut self,
        input: &Input,
        limits: ChunkLimits,
    ) -> Result<Batch<T, KeysetPosition>, BoxError> {
        let (pager, position) = (input.pager().await?, &mut self.position);
        let until = match &mut self.tail {
            None => position.end.clone().map(|(key, _)| key),
            Some(tail) => {
                let gained = *input.gained.lock();
                match tail.until(pager, position, gained).await? {
                    None => return Ok(Batch::idle(position.clone())),
                    until => until,
                }
            }
        };
        let limit = input.page_rows.min(limits.records).max(1);
        let within = [position.after.as_ref(), until.as_ref()];
        let mut rows = pager.page(D::SHAPE, within, limit).await?;
        let (page, is_short) = (
            D::page(pager, &rows, position.rows + 1, input.schema.as_ref())?,
            rows.len() < limit,
        );
        position.rows += rows.len() as u64;
        position.after = rows.pop().map(|(key, _)| key).or(position.after.take());
        let has_reached = is_short || position.after == until;
        if let Some(tail) = self.tail.as_mut().filter(|_| has_reached) {
            tail.reached();
        }
        let batch = Batch::of(page, position.clone());
        Ok(match self.tail {
            Some(_) => batch.ends_backlog(has_reached),
            None => batch.last(has_reached),
        })
    }
}

impl fmt::Debug for KeysetReader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KeysetReader")
            .field("position", &self.position)
            .finish_non_exhaustive()
    }
}
