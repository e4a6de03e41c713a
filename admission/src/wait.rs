//! Waiting for a fact, and giving up on it.

use std::task::Poll;

use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use crate::{Error, Reason};

/// Waits for `wait`, or drops it with [`Reason::WaitInterrupted`] once `token` is cancelled.
///
/// A result that is already known wins over a token that is already cancelled.
pub async fn until<F: Future>(token: &CancellationToken, wait: F) -> Result<F::Output, Error> {
    tokio::select! {
        biased;
        output = wait => Ok(output),
        () = token.cancelled() => Err(Error::new(Reason::WaitInterrupted)),
    }
}

/// Waits until `check` finds something. Whoever changes its answer must then call
/// [`Notify::notify_waiters`] on `changed`.
pub(crate) async fn watch<R>(changed: &Notify, mut check: impl FnMut() -> Option<R>) -> R {
    loop {
        // Made before the check: from here on it sees every `notify_waiters`, even unpolled.
        let notified = changed.notified();
        if let Some(found) = check() {
            return found;
        }
        notified.await;
    }
}

/// Waits for the cancellation of any of `tokens`, which never comes if there are none.
pub(crate) fn cancelled<'a>(
    tokens: impl IntoIterator<Item = &'a CancellationToken>,
) -> impl Future<Output = ()> {
    let mut waits: Vec<_> = tokens
        .into_iter()
        .map(|token| Box::pin(token.cancelled()))
        .collect();
    std::future::poll_fn(move |context| {
        let any = waits
            .iter_mut()
            .any(|wait| wait.as_mut().poll(context).is_ready());
        if any { Poll::Ready(()) } else { Poll::Pending }
    })
}
