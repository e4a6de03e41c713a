//! Code that runs around every insert and every attempt: hooks, middleware and plugins.
//!
//! ```
//! use braidway::Engine;
//! use braidway::extension::{work_end, work_middleware};
//!
//! let builder = Engine::builder()
//!     .extension(work_middleware(async |attempt, next| {
//!         let start = std::time::Instant::now();
//!         let result = next.run().await;
//!         println!("{} took {:?}", attempt.row().kind, start.elapsed());
//!         result
//!     }))
//!     .extension(work_end(async |_, result| match result {
//!         Err(error) if error.cause().is::<std::fmt::Error>() => Ok(()),
//!         other => other,
//!     }));
//! ```
//!
//! # Order
//!
//! Plugins come first, and otherwise extensions run in the order in which they were added. The
//! first middleware is the outermost, and hooks run inside the innermost.
//!
//! - **An insert:** options are resolved and checked, and unique keys computed; middleware, once
//!   for the batch; insert-begin hooks, for each job; the write.
//! - **An attempt:** middleware; work-begin hooks; the arguments are decoded; the worker, under its
//!   timeout; work-end hooks; middleware unwinds; the [error handler](Builder::error_handler); the
//!   [retry policy](Builder::retry_policy); the result is stored.

mod insert;
mod log;
mod work;

use std::fmt;
use std::panic::AssertUnwindSafe;
use std::time::Duration;

use braidway_actors::panic_message;
use braidway_store::explain;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;

pub use self::insert::{NextInsert, insert_begin, insert_middleware};
pub use self::log::{AttemptLog, JobLog};
pub use self::work::{NextWork, work_begin, work_end, work_middleware};
use crate::{BoxError, Builder, Engine};

/// How long a hook may take, unless it runs in the caller's own insert.
const HOOK_LIMIT: Duration = Duration::from_secs(30);

/// An async closure, with its arguments as one value.
pub(crate) type Callback<In, Out> = Box<dyn Fn(In) -> BoxFuture<'static, Out> + Send + Sync>;

/// One hook or middleware, made by a function of this module.
#[must_use = "an extension does nothing until it is given to a builder"]
pub struct Extension(Point);

/// Where an extension runs.
enum Point {
    InsertBegin(insert::Hook),
    InsertMiddleware(insert::Middleware),
    PeriodicStart(Callback<Engine, Result<(), BoxError>>),
    WorkBegin(work::BeginHook),
    WorkEnd(work::EndHook),
    WorkMiddleware(work::Middleware),
}

impl fmt::Debug for Extension {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Extension").finish_non_exhaustive()
    }
}

/// Hooks and middleware that belong together.
pub trait Plugin {
    /// All of them, in the order in which they run.
    fn extensions(self) -> Vec<Extension>;
}

impl<const N: usize> Plugin for [Extension; N] {
    fn extensions(self) -> Vec<Extension> {
        self.into()
    }
}

/// A hook that runs when this engine becomes the leader, before it inserts periodic jobs.
///
/// If it fails, panics or takes over 30 s, that is logged, and the periodic jobs start anyway.
pub fn periodic_start<F, Fut>(hook: F) -> Extension
where
    F: Fn(Engine) -> Fut + Send + Sync + 'static,
    Fut: Future<Output = Result<(), BoxError>> + Send + 'static,
{
    let hook = Box::new(move |engine| hook(engine).boxed());
    Extension(Point::PeriodicStart(hook))
}

/// An engine's extensions, in the order in which they run.
#[derive(Default)]
pub(crate) struct Extensions {
    points: Vec<Point>,
    /// How many of the first points came from plugins.
    from_plugins: usize,
}

impl Builder {
    /// Adds a hook or middleware. It runs after, or inside, those added before it.
    pub fn extension(mut self, extension: Extension) -> Self {
        self.extensions.points.push(extension.0);
        self
    }

    /// Adds all the hooks and middleware of `plugin`: after those of earlier plugins, and ahead of
    /// any added with [`Self::extension`].
    pub fn plugin(mut self, plugin: impl Plugin) -> Self {
        let extensions = &mut self.extensions;
        for Extension(point) in plugin.extensions() {
            extensions.points.insert(extensions.from_plugins, point);
            extensions.from_plugins += 1;
        }
        self
    }
}

impl Engine {
    /// Runs the periodic-start hooks, and logs those that fail.
    pub(crate) async fn run_periodic_start_hooks(&self) {
        for point in &self.config().extensions.points {
            let Point::PeriodicStart(hook) = point else {
                continue;
            };
            let run = async { hook(self.clone()).await };
            if let Some(Err(error)) = contain("a periodic-start hook", run).await {
                tracing::error!(error = explain(&*error), "a periodic-start hook failed");
            }
        }
    }
}

/// Runs a user's callback whose panic or hang must harm nothing else. Either is logged as `None`.
pub(crate) async fn contain<T>(what: &str, callback: impl Future<Output = T>) -> Option<T> {
    match tokio::time::timeout(HOOK_LIMIT, AssertUnwindSafe(callback).catch_unwind()).await {
        Ok(Ok(value)) => return Some(value),
        Ok(Err(panic)) => tracing::error!(panic = %panic_message(&*panic), "{what} panicked"),
        Err(_) => tracing::error!("{what} was dropped after {HOOK_LIMIT:?}"),
    }
    None
}
