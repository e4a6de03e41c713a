//! The hooks and middleware through which an insert passes.

use std::fmt;
use std::future::pending;

use braidway_store::{Inserted, NewJob};
use tokio::sync::oneshot;

use crate::hook::Hook;
use crate::{BoxError, Engine, Error};

type Written = Result<Vec<Inserted>, Error>;
type Middleware = Hook<(Vec<NewJob>, NextInsert), Result<Vec<Inserted>, BoxError>>;

/// Each list is in the order in which it runs.
#[derive(Default)]
pub(crate) struct InsertHooks {
    pub(crate) middleware: Vec<Middleware>,
    pub(crate) begin: Vec<Hook<NewJob, Result<NewJob, BoxError>>>,
}

impl InsertHooks {
    async fn run_begin(&self, jobs: Vec<NewJob>) -> Result<Vec<NewJob>, Error> {
        if self.begin.is_empty() {
            return Ok(jobs);
        }
        let mut hooked = Vec::with_capacity(jobs.len());
        for mut job in jobs {
            for hook in &self.begin {
                job = hook(job).await.map_err(Error::Extension)?;
            }
            hooked.push(job);
        }
        Ok(hooked)
    }
}

/// The rest of an insert: the inner middleware, the hooks and the write.
pub struct NextInsert {
    engine: Engine,
    /// How much of the middleware has been entered.
    entered: usize,
    /// The write borrows the caller's connection, so it stays with the caller, and the jobs go to
    /// it. That keeps lifetimes out of middleware.
    writer: oneshot::Sender<(Vec<NewJob>, oneshot::Sender<Written>)>,
}

impl NextInsert {
    /// Inserts `jobs`, and returns their results in order.
    pub async fn run(mut self, jobs: Vec<NewJob>) -> Written {
        let engine = self.engine.clone();
        let hooks: &InsertHooks = engine.part();
        if let Some(middleware) = hooks.middleware.get(self.entered) {
            self.entered += 1;
            return middleware((jobs, self)).await.map_err(own_or_extension);
        }
        let jobs = hooks.run_begin(jobs).await?;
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
    pub(super) fn has_insert_middleware(&self) -> bool {
        !self.part::<InsertHooks>().middleware.is_empty()
    }

    /// Passes `jobs` through the insert middleware and hooks to `write`. There are as many results
    /// as jobs. After an error, the caller must roll back.
    pub(crate) async fn extend_insert<Fut: Future<Output = Written>>(
        &self,
        jobs: Vec<NewJob>,
        write: impl FnOnce(Vec<NewJob>) -> Fut,
    ) -> Written {
        let hooks: &InsertHooks = self.part();
        if hooks.middleware.is_empty() {
            return write(hooks.run_begin(jobs).await?).await;
        }
        let count = jobs.len();
        let (writer, request) = oneshot::channel();
        let next = NextInsert {
            engine: self.clone(),
            entered: 0,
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
}
