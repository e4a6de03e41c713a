//! Why a ring, or the edge around it, refuses an item.

use std::fmt;

/// A refusal, with the item. Batch sends leave the items in their `Vec` and carry `()`.
#[derive(Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum SendError<T> {
    /// The edge has no room now.
    #[error("the edge is full")]
    Full(T),
    /// The edge had no room in the time allowed.
    #[error("the edge stayed full for too long")]
    Timeout(T),
    /// The edge or its source is closed, or the graph has not started or is quiescing.
    #[error("the edge is closed, or its graph is not running")]
    Closed(T),
}

impl<T> SendError<T> {
    /// The item that was refused.
    pub fn into_inner(self) -> T {
        match self {
            Self::Full(item) | Self::Timeout(item) | Self::Closed(item) => item,
        }
    }

    #[inline]
    pub(crate) fn map<U>(self, convert: impl FnOnce(T) -> U) -> SendError<U> {
        match self {
            Self::Full(item) => SendError::Full(convert(item)),
            Self::Timeout(item) => SendError::Timeout(convert(item)),
            Self::Closed(item) => SendError::Closed(convert(item)),
        }
    }
}

impl<T> fmt::Debug for SendError<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Full(_) => "Full(..)",
            Self::Timeout(_) => "Timeout(..)",
            Self::Closed(_) => "Closed(..)",
        })
    }
}
