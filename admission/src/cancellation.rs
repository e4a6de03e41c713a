//! Asking work to stop. It releases nothing.

use tokio_util::sync::CancellationToken;

use crate::{Error, Reason, wait};

/// Whether an operation was asked to stop: by [`Call::cancel`](crate::Call::cancel) or a lifetime
/// token, its own or an ancestor's, or because the runtime is closing. It reads those directly, so
/// it never lags.
#[derive(Debug, Clone)]
pub struct Cancellation {
    /// Descends from the parent's, and a root's from the runtime's.
    own: CancellationToken,
    /// The lifetime tokens of the operation and its ancestors.
    tokens: Vec<CancellationToken>,
}

impl Cancellation {
    pub(crate) fn root(closing: &CancellationToken, tokens: Vec<CancellationToken>) -> Self {
        Self {
            own: closing.child_token(),
            tokens,
        }
    }

    pub(crate) fn child(&self, mut tokens: Vec<CancellationToken>) -> Self {
        tokens.extend_from_slice(&self.tokens);
        Self {
            own: self.own.child_token(),
            tokens,
        }
    }

    /// The same, and also cancelled by any of `tokens`.
    pub(crate) fn or(&self, tokens: &[CancellationToken]) -> Self {
        let mut wider = self.clone();
        wider.tokens.extend_from_slice(tokens);
        wider
    }

    pub(crate) fn cancel(&self) {
        self.own.cancel();
    }

    /// Whether the work should stop.
    pub fn is_cancelled(&self) -> bool {
        self.own.is_cancelled() || self.tokens.iter().any(CancellationToken::is_cancelled)
    }

    /// Waits until the work should stop. It is cancel safe.
    pub async fn cancelled(&self) {
        tokio::select! {
            () = self.own.cancelled() => {}
            () = wait::cancelled(&self.tokens) => {}
        }
    }

    pub(crate) fn error(&self) -> Option<Error> {
        self.is_cancelled()
            .then(|| Error::explained(Reason::Closed, "the call was cancelled"))
    }
}
