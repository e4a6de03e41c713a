//! Calling the application's hooks, so that a panic or a hang in one harms nothing else.

use std::time::Duration;

use braidway_actors::catch_panic;
use futures_util::future::BoxFuture;

/// How long a hook may take, unless it runs in the caller's own insert.
pub(crate) const HOOK_LIMIT: Duration = Duration::from_secs(30);

/// An async closure, with its arguments as one value.
pub(crate) type Hook<In, Out> = Box<dyn Fn(In) -> BoxFuture<'static, Out> + Send + Sync>;

/// Runs `call`, and gives `None` after a panic or a hang, which it logs.
pub(crate) async fn contain<T>(what: &str, call: impl Future<Output = T>) -> Option<T> {
    match tokio::time::timeout(HOOK_LIMIT, catch_panic(call)).await {
        Ok(Ok(value)) => return Some(value),
        Ok(Err(panic)) => tracing::error!(panic = %panic.message(), "{what} panicked"),
        Err(_) => tracing::error!("{what} was dropped after {HOOK_LIMIT:?}"),
    }
    None
}
