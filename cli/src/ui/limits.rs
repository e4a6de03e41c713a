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

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

    use axum::middleware::from_fn_with_state;
    use futures_util::future::join_all;
    use hyper::service::Service;
    use hyper_util::service::TowerToHyperService;
    use tokio::time::sleep;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn late_requests_are_answered_and_keep_their_turns() {
        static STARTED: AtomicUsize = AtomicUsize::new(0);
        let hang = async || {
            STARTED.fetch_add(1, SeqCst);
            std::future::pending::<()>().await;
        };
        let router = axum::Router::new().fallback(hang);
        let service =
            TowerToHyperService::new(router.layer(from_fn_with_state(turns(), take_turn)));
        let crowd = async || {
            let start = Instant::now();
            let calls = (0..20).map(|_| service.call(Request::new(String::new())));
            for answer in join_all(calls).await {
                assert_eq!(answer.unwrap().status(), 503);
            }
            assert_eq!(start.elapsed(), DEADLINE);
            STARTED.load(SeqCst)
        };
        assert_eq!([crowd().await, crowd().await], [IN_FLIGHT; 2]);
        sleep(ABANDON).await;
        assert_eq!(crowd().await, 2 * IN_FLIGHT);
    }

    #[tokio::test(start_paused = true)]
    async fn many_tabs_share_one_reading_until_it_is_old() {
        let (reading, reads) = (Reading::default(), AtomicUsize::new(0));
        let read = async || {
            sleep(2 * FRESH).await;
            Ok::<_, ()>(reads.fetch_add(1, SeqCst))
        };
        for expected in 0..2 {
            let values = join_all((0..20).map(|_| reading.get(read()))).await;
            assert_eq!(values, vec![Ok(Arc::new(expected)); 20]);
            sleep(FRESH).await;
        }
    }
}
