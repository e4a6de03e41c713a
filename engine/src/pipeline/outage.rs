//! Waiting out what may pass by itself.

use std::time::Duration;

use braidway_actors::Backoff;
use braidway_store::Store;
use tokio::time::Instant;

use crate::Error;

/// How long one call is tried through an outage, before the run stops.
pub(super) const OUTAGE_LIMIT: Duration = Duration::from_secs(15 * 60);

/// The failures of one call so far.
#[derive(Default)]
pub(super) struct OutageWait {
    since: Option<Instant>,
    backoff: Backoff,
}

impl OutageWait {
    /// Pauses before the next try, or gives the error back if there is to be none.
    pub(super) async fn wait_out(&mut self, error: Error) -> Result<(), Error> {
        if !error.is_transient()
            || self.since.get_or_insert_with(Instant::now).elapsed() >= OUTAGE_LIMIT
        {
            return Err(error);
        }
        tracing::warn!(%error, "a pipeline is waiting out an outage");
        self.backoff.pause().await;
        Ok(())
    }
}

/// Makes a call again for as long as it fails for a reason that may pass, up to [`OUTAGE_LIMIT`].
/// One reason is that it [makes no progress](Store::watched).
pub(super) async fn through_outage<T, F>(store: &Store, call: impl Fn() -> F) -> Result<T, Error>
where
    F: Future<Output = Result<T, Error>>,
{
    let mut outage = OutageWait::default();
    loop {
        match store.watched(call()).await {
            Ok(value) => return Ok(value),
            Err(error) => outage.wait_out(error).await?,
        }
    }
}

/// The future of one of the store's verbs, on a session of its own that it then ends.
///
/// A function would take an async closure, whose future the compiler cannot prove to be `Send`.
macro_rules! in_session {
    ($store:expr, $access:ident, $subject:ident().$verb:ident($($argument:expr),*)) => {
        async {
            let mut session = $store.session(braidway_store::Access::$access).await?;
            let outcome = session.$subject().$verb($($argument),*).await;
            session.end(outcome)
        }
    };
}
pub(super) use in_session;

/// Calls one of the store's verbs for whatever has a `store`, through an outage.
macro_rules! ask {
    ($context:expr, $access:ident, $subject:ident().$verb:ident($($argument:expr),*)) => {
        $crate::pipeline::outage::through_outage($context.store(), || async {
            Ok($crate::pipeline::outage::in_session!($context.store(), $access, $subject().$verb($($argument),*)).await?)
        })
        .await
    };
}
pub(super) use ask;
