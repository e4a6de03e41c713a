//! The extensions of an attempt.

use futures_util::FutureExt;

use super::{Callback, Extension, HOOK_LIMIT, Point, contain};
use crate::JobError;
use crate::job::Attempt;

type Worked = Result<(), JobError>;
pub(super) type BeginHook = Callback<Attempt, Worked>;
pub(super) type EndHook = Callback<(Attempt, Worked), Worked>;
pub(super) type Middleware = Callback<(Attempt, NextWork), Worked>;

/// A hook that runs before each attempt's arguments are decoded.
///
/// If it returns an error, panics or takes over 30 s, the attempt ends with that, and neither the
/// worker nor the work-end hooks run.
pub fn work_begin<F, Fut>(hook: F) -> Extension
where
    F: Fn(Attempt) -> Fut + Send + Sync + 'static,
    Fut: Future<Output = Result<(), JobError>> + Send + 'static,
{
    let hook = Box::new(move |attempt| hook(attempt).boxed());
    Extension(Point::WorkBegin(hook))
}

/// A hook that is given the result of each worker, and may keep, replace or clear its error.
///
/// If it panics or takes over 30 s, that is logged, and the result stays as it was.
pub fn work_end<F, Fut>(hook: F) -> Extension
where
    F: Fn(Attempt, Result<(), JobError>) -> Fut + Send + Sync + 'static,
    Fut: Future<Output = Result<(), JobError>> + Send + 'static,
{
    let hook = Box::new(move |(attempt, result)| hook(attempt, result).boxed());
    Extension(Point::WorkEnd(hook))
}

/// Middleware around each attempt. What it returns is the attempt's result, and a panic fails it.
///
/// The job's timeout covers only the worker, so middleware that waits should watch
/// [`Attempt::cancelled`] and set a limit of its own.
pub fn work_middleware<F, Fut>(middleware: F) -> Extension
where
    F: Fn(Attempt, NextWork) -> Fut + Send + Sync + 'static,
    Fut: Future<Output = Result<(), JobError>> + Send + 'static,
{
    let middleware = Box::new(move |(attempt, next)| middleware(attempt, next).boxed());
    Extension(Point::WorkMiddleware(middleware))
}

/// The rest of an attempt: the inner middleware, the hooks and the worker.
#[derive(Debug)]
pub struct NextWork {
    attempt: Attempt,
    /// The first point that has not been entered.
    place: usize,
}

impl NextWork {
    pub(crate) fn new(attempt: Attempt) -> Self {
        Self { attempt, place: 0 }
    }

    /// Runs it. A panic of the worker arrives as an error.
    pub async fn run(self) -> Result<(), JobError> {
        let attempt = &self.attempt;
        let points = &attempt.engine().config().extensions.points;
        for (place, point) in (1..).zip(points).skip(self.place) {
            if let Point::WorkMiddleware(middleware) = point {
                let next = Self {
                    attempt: attempt.clone(),
                    place,
                };
                return middleware((attempt.clone(), next)).await;
            }
        }
        for point in points {
            if let Point::WorkBegin(hook) = point {
                let late = |_| format!("a work-begin hook was dropped after {HOOK_LIMIT:?}");
                let begun = tokio::time::timeout(HOOK_LIMIT, hook(attempt.clone()));
                begun.await.map_err(late)??;
            }
        }
        attempt.run_worker().await
    }
}

impl Attempt {
    pub(crate) async fn run_work_end_hooks(&self, mut result: Worked) -> Worked {
        for point in &self.engine().config().extensions.points {
            if let Point::WorkEnd(hook) = point {
                let before = result.clone();
                let run = async { hook((self.clone(), before)).await };
                result = contain("a work-end hook", run).await.unwrap_or(result);
            }
        }
        result
    }
}
