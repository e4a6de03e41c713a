//! How far event time has come, over several splits or inputs.

use crate::pipeline::state::Time;

/// How far some splits have come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Reach {
    /// Items of any time may be yet to come.
    Unknown,
    /// The slowest of those that have more to give is here.
    Moving(Time),
    /// None has more to give for now, and the furthest is here.
    Idle(Option<Time>),
}

impl Reach {
    pub(super) fn and(self, other: Self) -> Self {
        match (self, other) {
            (Self::Unknown, _) | (_, Self::Unknown) => Self::Unknown,
            (Self::Moving(a), Self::Moving(b)) => Self::Moving(a.min(b)),
            (Self::Moving(time), _) | (_, Self::Moving(time)) => Self::Moving(time),
            (Self::Idle(a), Self::Idle(b)) => Self::Idle(a.max(b)),
        }
    }

    pub(super) fn less(self, lateness: Time) -> Self {
        match self {
            Self::Unknown => self,
            Self::Moving(time) => Self::Moving(time.saturating_sub(lateness)),
            Self::Idle(time) => Self::Idle(time.map(|time| time.saturating_sub(lateness))),
        }
    }

    pub(super) fn time(self) -> Option<Time> {
        match self {
            Self::Unknown => None,
            Self::Moving(time) => Some(time),
            Self::Idle(time) => time,
        }
    }
}
