//! Whether a split has more to give, as the watermarks need to know it.
//!
//! Only its reader can tell, so a split that waits for a turn or for a process is never idle.

use std::time::Duration;

use tokio::time::Instant;

use crate::source::Batch;

/// How long a split must have had nothing to give before it is idle, and holds no watermark back.
pub(in crate::pipeline) const IDLE: Duration = Duration::from_secs(2);

/// Gives the database's time, in milliseconds since 1970.
pub(in crate::pipeline) type Clock = Box<dyn Fn() -> i64 + Send + Sync>;

/// What a move stores for the watermarks.
#[derive(Clone, Copy, Default)]
pub(in crate::pipeline) struct Idleness {
    pub(in crate::pipeline) is_endless: bool,
    pub(in crate::pipeline) is_idle: bool,
    pub(in crate::pipeline) caught_up_at: Option<i64>,
}

/// Follows the batches of one split. Without a clock it notes nothing, and so asks for no commit.
pub(super) struct Idling<'a> {
    clock: Option<&'a Clock>,
    patience: Duration,
    now: Idleness,
    /// What the latest move said.
    told: Idleness,
    /// When it is idle, unless a record comes first.
    idle_at: Option<Instant>,
}

impl<'a> Idling<'a> {
    /// The split is idle once it has had nothing to give for as long as `patience`.
    pub(super) fn new(clock: Option<&'a Clock>, is_endless: bool, patience: Duration) -> Self {
        let now = Idleness {
            is_endless,
            ..Idleness::default()
        };
        Self {
            clock,
            patience,
            now,
            told: now,
            idle_at: None,
        }
    }

    pub(super) fn note<T, P>(&mut self, batch: &Batch<T, P>, records: usize) {
        let Some(clock) = self.clock else { return };
        self.now.is_endless |= batch.endless;
        if records > 0 {
            self.idle_at = None;
        } else if batch.idle {
            self.now.caught_up_at = Some(clock());
            self.idle_at
                .get_or_insert_with(|| Instant::now() + self.patience);
        }
    }

    /// Notes that the split cannot be read, so that it is not known what it has.
    pub(super) fn note_failure(&mut self) {
        (self.idle_at, self.now.caught_up_at) = (None, None);
    }

    /// Whether it has given no record since it said that it had none.
    pub(super) fn is_quiet(&self) -> bool {
        self.idle_at.is_some()
    }

    fn is_idle(&self) -> bool {
        self.idle_at.is_some_and(|at| at <= Instant::now())
    }

    /// When a move is to say that it is idle, unless one has.
    pub(super) fn due(&self) -> Option<Instant> {
        self.idle_at.filter(|_| !self.told.is_idle)
    }

    /// Whether it needs a move, even if its position is the same.
    pub(super) fn has_changed(&self) -> bool {
        (self.now.is_endless, self.is_idle()) != (self.told.is_endless, self.told.is_idle)
    }

    /// What the next move says.
    pub(super) fn tell(&mut self) -> Idleness {
        self.told = Idleness {
            is_idle: self.is_idle(),
            ..self.now
        };
        self.told
    }
}
