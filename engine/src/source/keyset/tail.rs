//! Following the end of a growing table.

use std::time::Duration;

use braidway_store::{Horizon, Key, Pager};
use tokio::time::{Instant, sleep};

use super::position::KeysetPosition;
use crate::BoxError;

/// The pause before another look at a table that had nothing to read.
const POLL: Duration = Duration::from_millis(250);

/// Writers that are open get this many pauses of this length to end, before the table counts as idle.
const PATIENCE: (u32, Duration) = (20, Duration::from_millis(25));

/// A count is followed by a rest this many times as long, so it takes little of the database's time.
const REST: u32 = 100;

pub(super) struct Tail {
    horizon: Horizon,
    /// The key up to which the rows are being read.
    until: Option<Key>,
    is_idle: bool,
    next_count: Instant,
}

impl Tail {
    /// Fails if a row that commits late could be missed.
    pub(super) async fn new(pager: &Pager) -> Result<Self, BoxError> {
        Ok(Self {
            horizon: Horizon::new(pager).await?,
            until: None,
            is_idle: false,
            next_count: Instant::now(),
        })
    }

    /// The key up to which rows may be read, unless there are none for now. After that answer, the
    /// next call pauses first. Rows are counted once it is known what the earlier ranges have `gained`.
    pub(super) async fn until(
        &mut self,
        pager: &Pager,
        position: &KeysetPosition,
        gained: Option<i64>,
    ) -> Result<Option<Key>, BoxError> {
        if self.until.is_none() {
            if self.is_idle {
                sleep(POLL).await;
            }
            if let Some(gained) = gained {
                self.check_count(pager, position, gained).await?;
            }
            let (pauses, pause) = PATIENCE;
            for left in (0..=pauses).rev() {
                self.until = self.horizon.advance(pager, position.after.as_ref()).await?;
                if !self.horizon.is_waiting() || self.is_idle || left == 0 {
                    break;
                }
                sleep(pause).await;
            }
            self.is_idle = self.until.is_none();
        }
        Ok(self.until.clone())
    }

    /// Says that the rows up to that key have been read.
    pub(super) fn reached(&mut self) {
        self.until = None;
    }

    /// Finds rows that the counter did not put where they are.
    async fn check_count(
        &mut self,
        pager: &Pager,
        at: &KeysetPosition,
        gained: i64,
    ) -> Result<(), BoxError> {
        let start = Instant::now();
        let Some(after) = at.after.as_ref().filter(|_| start >= self.next_count) else {
            return Ok(());
        };
        let (count, read) = (
            pager.count(None, after).await?,
            at.rows.saturating_add_signed(gained),
        );
        self.next_count = start + start.elapsed() * REST;
        if count > read {
            let reason = format!(
                "it has {count} rows up to the key {after}, where {read} were read, so rows appear \
                 behind the last key, and following it needs the database's change feed; to catch \
                 up, read it under another name into an upsert"
            );
            return Err(reason.into());
        }
        Ok(())
    }
}
