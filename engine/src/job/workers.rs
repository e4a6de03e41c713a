//! From a claimed row to the typed worker of its kind.

use std::collections::HashMap;
use std::future::ready;
use std::sync::Arc;
use std::time::Duration;

use braidway_actors::{Handler, Outcome};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio_util::sync::CancellationToken;

use super::limits;
use crate::{Engine, Error, Job, JobArgs, JobError, JobRow};

type Worker =
    dyn Fn(Engine, Arc<JobRow>, CancellationToken) -> BoxFuture<'static, Outcome> + Send + Sync;

#[derive(Default)]
pub(crate) struct Workers {
    by_kind: HashMap<&'static str, Box<Worker>>,
    repeated: Option<&'static str>,
}

impl Workers {
    pub(crate) fn add<A, F, Fut>(&mut self, work: F)
    where
        A: JobArgs,
        F: Fn(Job<A>) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<(), JobError>> + Send + 'static,
    {
        let worker = move |engine, row: Arc<JobRow>, cancel| match serde_json::from_str(&row.args) {
            Ok(args) => work(Job {
                args,
                row,
                engine,
                cancel,
            })
            .map(|result| result.map_or_else(|error| error.0, |()| Outcome::Success))
            .boxed(),
            Err(error) => {
                let error = format!("the arguments do not fit the worker's type: {error}");
                ready(Outcome::failure(error)).boxed()
            }
        };
        if self.by_kind.insert(A::KIND, Box::new(worker)).is_some() {
            self.repeated = Some(A::KIND);
        }
    }

    pub(crate) fn check(&self) -> Result<(), Error> {
        if let Some(kind) = self.repeated {
            return Err(Error::invalid(
                format!("the kind {kind:?}"),
                "has two workers; keep one",
            ));
        }
        self.by_kind.keys().try_for_each(|kind| limits::kind(kind))
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.by_kind.is_empty()
    }

    pub(crate) fn has(&self, kind: &str) -> bool {
        self.by_kind.contains_key(kind)
    }

    pub(crate) fn kinds(&self) -> Vec<String> {
        self.by_kind.keys().map(|&kind| kind.to_owned()).collect()
    }
}

/// An engine's workers, as the actors see them.
pub(crate) struct Dispatch(pub(crate) Engine);

impl Handler for Dispatch {
    fn work(&self, job: Arc<JobRow>, cancel: CancellationToken) -> BoxFuture<'_, Outcome> {
        // Only these kinds are claimed.
        self.0.config().workers.by_kind[&*job.kind](self.0.clone(), job, cancel)
    }

    fn timeout(&self, _: &JobRow) -> Option<Duration> {
        self.0.config().job_timeout
    }
}
