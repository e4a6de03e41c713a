//! Sharing the work of a pipeline's runs, without reading their inputs.

use std::collections::HashSet;
use std::fmt;
use std::time::Duration;

use braidway_store::{Access, RunRow};
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tokio::time::{Instant, sleep};

use super::crew::Crew;
use super::declare::Plan;
use super::opening::{fail, reshape};
use super::reading::on_thread;
use super::shift::{Shift, WATCH_INTERVAL};
use super::stop::{CutOff, Stop};
use super::work::{Duty, through_outage};
use super::{Complete, Pipeline, RunId};
use crate::job::limits;
use crate::source::Input;
use crate::{Engine, Error};

impl<T: Send + Sync + 'static> Pipeline<T, Complete> {
    /// When awaited, works on the durable edges of every running run of this pipeline, as the runs
    /// appear, until it is told to stop.
    ///
    /// It starts no run and reads no input, so the source's file need not exist on this machine.
    ///
    /// ```
    /// # use braidway::{Csv, Engine, Pipeline, Table};
    /// # #[derive(serde::Serialize, serde::Deserialize)]
    /// # struct Order { cents: i64 }
    /// # async fn help(engine: Engine, shutdown: impl Future + Send) -> Result<(), braidway::Error> {
    /// Pipeline::read("orders", Csv::<Order>::open("orders.csv"))
    ///     .durable("to store")
    ///     .write("store", Table::named("orders"))
    ///     .serve(&engine)
    ///     .stop_on(shutdown)
    ///     .await?;
    /// # Ok(())
    /// # }
    /// ```
    pub fn serve(self, engine: &Engine) -> Serve<'_> {
        self.run(engine).into_serve()
    }
}

/// Work that happens when it is awaited, from [`Pipeline::serve`]. It gives what its stop cut off.
///
/// An error in one run fails that run, which keeps the reason, and the others go on. Of two
/// versions of a pipeline with different durable edges, a run belongs to the one started later.
///
/// # Cancel safety
///
/// Dropping the future stops the work, as [`Self::abort_on`] does, without waiting for that.
#[must_use = "nothing runs until this is awaited"]
pub struct Serve<'a> {
    pub(super) engine: &'a Engine,
    pub(super) plan: Plan,
    pub(super) workers: usize,
    pub(super) stop: Stop<'a>,
}

impl<'a> Serve<'a> {
    /// Sets how many chunks this process takes off each durable edge of a run at once.
    pub fn workers(mut self, workers: usize) -> Self {
        self.workers = workers;
        self
    }

    /// As [`Run::stop_on`](super::Run::stop_on).
    pub fn stop_on(mut self, signal: impl Future + Send + 'a) -> Self {
        self.stop.signal = signal.map(drop).boxed();
        self
    }

    /// As [`Run::grace`](super::Run::grace).
    pub fn grace(mut self, grace: Duration) -> Self {
        self.stop.grace = grace;
        self
    }

    /// As [`Run::abort_on`](super::Run::abort_on).
    pub fn abort_on(mut self, signal: impl Future + Send + 'a) -> Self {
        self.stop.abort = signal.map(drop).boxed().fuse();
        self
    }

    async fn serve(mut self) -> Result<Vec<CutOff>, Error> {
        self.plan.check()?;
        let (workers, started) = (limits::workers(self.workers)?, Instant::now());
        let crew = tokio::select! {
            biased;
            () = self.stop.requested() => return Ok(Vec::new()),
            crew = Crew::start(self.engine, self.plan, workers) => crew?,
        };
        let served = tokio::select! {
            biased;
            () = self.stop.requested() => Ok(crew.drain(&mut self.stop).await),
            error = crew.failure() => Err(error),
            error = follow(&crew, started) => Err(error),
        };
        crew.end(async {}, async { Some(()) }).await;
        served
    }
}

/// Keeps a shift on each running run, until the runs cannot be listed.
async fn follow(crew: &Crew, started: Instant) -> Error {
    let list = || async {
        let mut session = crew.engine.store().session(Access::Read).await?;
        Ok(session.running_runs(&crew.pipeline).await?)
    };
    let look = |pause| sleep(pause).then(|()| through_outage(list)).boxed();
    let (mut shifts, mut served) = (FuturesUnordered::new(), HashSet::<RunId>::new());
    let mut next = look(Duration::ZERO);
    loop {
        tokio::select! {
            Some(run) = shifts.next() => drop(served.remove(&run)),
            runs = &mut next => {
                let runs = match runs {
                    Ok(runs) => runs,
                    Err(error) => return error,
                };
                for run in runs {
                    let id = run.id;
                    if is_ours(crew, &run, started) && served.insert(id) {
                        shifts.push(help(crew, run).map(move |()| id));
                    }
                }
                next = look(WATCH_INTERVAL);
            }
        }
    }
}

/// Whether a run has the crew's edges, or got other ones before the crew started.
fn is_ours(crew: &Crew, run: &RunRow, started: Instant) -> bool {
    let age = run.seen_at.duration_since(run.opened_at).unsigned_abs();
    crew.edges
        .iter()
        .map(|edge| &edge.name)
        .eq(&run.terms.edges)
        || age > started.elapsed()
}

async fn help(crew: &Crew, run: RunRow) {
    let (store, id) = (crew.engine.store(), run.id);
    let helped = async {
        let edges = crew.edges.iter().map(|edge| edge.name.clone()).collect();
        let run = reshape(store, run, edges, &crew.shape).await?;
        // Parsing a record again may need the input, for its header.
        let source = crew.source.clone();
        let duties: &[_] = match on_thread(move || source.check()).await {
            Ok(_) => &[Duty::Consume(0)],
            Err(_) => &[],
        };
        let input = Input {
            name: run.input_name.clone(),
            stamp: String::new(),
            size: run.input_size,
            grows: false,
        };
        let mut shift = Shift::start(crew, &run, input, duties).await?;
        let watched = shift.watch(|_| {}).await;
        if let Err(error) = &watched {
            fail(store, &run, error).await;
        }
        shift.leave().await;
        watched
    };
    if let Err(error) = helped.await {
        tracing::warn!(run = %id, %error, "this process has stopped working on a run");
    }
}

impl<'a> IntoFuture for Serve<'a> {
    type Output = Result<Vec<CutOff>, Error>;
    type IntoFuture = BoxFuture<'a, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(self.serve())
    }
}

impl fmt::Debug for Serve<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut serve = f.debug_struct("Serve");
        serve
            .field("pipeline", &self.plan.name)
            .finish_non_exhaustive()
    }
}
