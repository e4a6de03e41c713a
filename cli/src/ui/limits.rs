//! Limits on what a request costs the database.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::middleware::Next;
use axum::response::Response;
use tokio::sync::{Mutex, Semaphore};
use tokio::time::{Instant, timeout};

use super::page::Problem;

/// How long a client waits for its answer, its wait for a turn included.
const DEADLINE: Duration = Duration::from_secs(5);

/// After this a handler is taken to have lost its connection, and gives up its turn.
const ABANDON: Duration = Duration::from_secs(30);

const IN_FLIGHT: usize = 8;

/// How long a [`Reading`] is shared.
const FRESH: Duration = Duration::from_secs(1);

pub(super) fn turns() -> Arc<Semaphore> {
    Arc::new(Semaphore::new(IN_FLIGHT))
}

/// Runs a handler in its turn, and answers by the deadline.
///
/// Dropping a query does not stop it in the database. So a late handler goes on and keeps its turn,
/// or each refresh of a slow page would add to the load.
pub(super) async fn take_turn(
    State(turns): State<Arc<Semaphore>>,
    request: Request,
    next: Next,
) -> Result<Response, Problem> {
    let advice = match request.method().is_safe() {
        true => "It may be down, or busy.",
        false => "The change may still take effect; look before you repeat it.",
    };
    let answer = async {
        let turn = turns.acquire_owned().await;
        tokio::spawn(async move {
            let _turn = turn;
            timeout(ABANDON, next.run(request)).await
        })
        .await
    };
    match timeout(DEADLINE, answer).await {
        Ok(Ok(Ok(response))) => Ok(response),
        Ok(Err(panic)) => Err(Problem::internal(panic)),
        Ok(Ok(Err(_))) | Err(_) => Err(Problem::new(
            StatusCode::SERVICE_UNAVAILABLE,
            "The database is not answering",
            format!("No answer came in {} seconds. {advice}", DEADLINE.as_secs()),
        )),
    }
}

/// A costly figure that all open tabs share for a moment.
pub(super) struct Reading<T>(Mutex<Option<(Instant, Arc<T>)>>);

impl<T> Default for Reading<T> {
    fn default() -> Self {
        Self(Mutex::new(None))
    }
}

impl<T> Reading<T> {
    /// The last value if it is fresh, or else what `read` gives. One caller reads at a time.
    pub(super) async fn get<E>(
        &self,
        read: impl IntoFuture<Output = Result<T, E>>,
    ) -> Result<Arc<T>, E> {
        let mut last = self.0.lock().await;
        if let Some((_, value)) = last.as_ref().filter(|(at, _)| at.elapsed() < FRESH) {
            return Ok(value.clone());
        }
        let value = Arc::new(read.await?);
        *last = Some((Instant::now(), value.clone()));
        Ok(value)
    }

    /// Makes the next caller read, so that a change shows at once.
    pub(super) async fn forget(&self) {
        *self.0.lock().await = None;
    }
}
