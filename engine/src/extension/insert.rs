//! The extensions of an insert.

use std::fmt;
use std::future::pending;

use futures_util::FutureExt;
use tokio::sync::oneshot;

use super::{Callback, Extension, Point};
use crate::job::{Inserted, NewJob};
use crate::{BoxError, Engine, Error};

type Written = Result<Vec<Inserted>, Error>;
pub(super) type Hook = Callback<NewJob, Result<NewJob, BoxError>>;
pub(super) type Middleware = Callback<(Vec<NewJob>, NextInsert), Result<Vec<Inserted>, BoxError>>;

/// A hook that is given each job about to be inserted, and returns it, changed or not.
///
/// The job's unique key has been computed by then. An error aborts the whole insert, which fails
/// with [`Error::Extension`] and that cause.
pub fn insert_begin<F, Fut>(hook: F) -> Extension
where
    F: Fn(NewJob) -> Fut + Send + Sync + 'static,
    Fut: Future<Output = Result<NewJob, BoxError>> + Send + 'static,
{
    Extension(Point::InsertBegin(Box::new(move |job| hook(job).boxed())))
}

/// Middleware around each batch of inserts, inside its transaction.
///
/// It may change the jobs, and returns one result for each job that it was given. An error, even
/// after [`NextInsert::run`], undoes the insert.
pub fn insert_middleware<F, Fut>(middleware: F) -> Extension
where
    F: Fn(Vec<NewJob>, NextInsert) -> Fut + Send + Sync + 'static,
    Fut: Future<Output = Result<Vec<Inserted>, BoxError>> + Send + 'static,
{
    let middleware = Box::new(move |(jobs, next)| middleware(jobs, next).boxed());
    Extension(Point::InsertMiddleware(middleware))
}

/// The rest of an insert: the inner middleware, the hooks and the write.
pub struct NextInsert {
    engine: Engine,
    /// The first point that has not been entered.
    place: usize,
    /// The write borrows the caller's connection, so it stays with the caller, and the jobs go to
    /// it. That keeps lifetimes out of middleware.
    writer: oneshot::Sender<(Vec<NewJob>, oneshot::Sender<Written>)>,
}

impl NextInsert {
    /// Inserts `jobs`, and returns their results in order.
    pub async fn run(mut self, jobs: Vec<NewJob>) -> Written {
        let engine = self.engine.clone();
        for point in &engine.config().extensions.points[self.place..] {
            self.place += 1;
            if let Point::InsertMiddleware(middleware) = point {
                return middleware((jobs, self)).await.map_err(own_or_extension);
            }
        }
        let jobs = engine.run_insert_begin_hooks(jobs).await?;
        let (reply, written) = oneshot::channel();
        // If the caller has gone, `reply` is dropped too.
        let _ = self.writer.send((jobs, reply));
        let gone = |_| Error::Extension("the insert ended before its middleware ran it".into());
        written.await.map_err(gone)?
    }
}

impl fmt::Debug for NextInsert {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("NextInsert").finish_non_exhaustive()
    }
}

/// An error of the engine keeps its variant when middleware passes it on.
fn own_or_extension(error: BoxError) -> Error {
    error.downcast().map_or_else(Error::Extension, |own| *own)
}

impl Engine {
    pub(crate) fn has_insert_middleware(&self) -> bool {
        let mut points = self.config().extensions.points.iter();
        points.any(|point| matches!(point, Point::InsertMiddleware(_)))
    }

    /// Passes `jobs` through the insert middleware and hooks to `write`. There are as many results
    /// as jobs. After an error, the caller must roll back.
    pub(crate) async fn extend_insert<Fut: Future<Output = Written>>(
        &self,
        jobs: Vec<NewJob>,
        write: impl FnOnce(Vec<NewJob>) -> Fut,
    ) -> Written {
        if !self.has_insert_middleware() {
            return write(self.run_insert_begin_hooks(jobs).await?).await;
        }
        let count = jobs.len();
        let (writer, request) = oneshot::channel();
        let next = NextInsert {
            engine: self.clone(),
            place: 0,
            writer,
        };
        let writing = async {
            if let Ok((jobs, reply)) = request.await {
                let _ = reply.send(write(jobs).await);
            }
            pending().await
        };
        let results = tokio::select! {
            results = next.run(jobs) => results?,
            never = writing => never,
        };
        if results.len() != count {
            let problem = format!(
                "middleware returned {} results for {count} jobs; return one for each",
                results.len()
            );
            return Err(Error::Extension(problem.into()));
        }
        Ok(results)
    }

    async fn run_insert_begin_hooks(&self, jobs: Vec<NewJob>) -> Result<Vec<NewJob>, Error> {
        let points = self.config().extensions.points.iter();
        let hooks: Vec<_> = points
            .filter_map(|point| match point {
                Point::InsertBegin(hook) => Some(hook),
                _ => None,
            })
            .collect();
        if hooks.is_empty() {
            return Ok(jobs);
        }
        let mut hooked = Vec::with_capacity(jobs.len());
        for mut job in jobs {
            for hook in &hooks {
                job = hook(job).await.map_err(Error::Extension)?;
            }
            hooked.push(job);
        }
        Ok(hooked)
    }
}
