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
use super::opening::{fail, reshape};
use super::reading::on_thread;
use super::shift::{Shift, WATCH_INTERVAL};
use super::stop::CutOff;
use super::work::{Duty, through_outage};
use super::{Complete, Pipeline, Run, RunId};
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
        Serve(self.run(engine))
    }
}

/// Work that happens when it is awaited, from [`Pipeline::serve`]. It gives what its stop cut off.
///
/// An error in one run fails that run, which keeps the reason, and the others go on. Of two
/// versions of a pipeline whose parts differ in name or order, a run belongs to the one started later.
///
/// # Cancel safety
///
/// Dropping the future stops the work, as [`Self::abort_on`] does, without waiting for that.
#[must_use = "nothing runs until this is awaited"]
pub struct Serve<'a>(Run<'a>);

impl<'a> Serve<'a> {
    /// Sets how many chunks this process takes off each durable edge of a run at once.
    pub fn workers(self, workers: usize) -> Self {
        Self(self.0.workers(workers))
    }

    /// As [`Run::stop_on`].
    pub fn stop_on(self, signal: impl Future + Send + 'a) -> Self {
        Self(self.0.stop_on(signal))
    }

    /// As [`Run::grace`].
    pub fn grace(self, grace: Duration) -> Self {
        Self(self.0.grace(grace))
    }

    /// As [`Run::abort_on`].
    pub fn abort_on(self, signal: impl Future + Send + 'a) -> Self {
        Self(self.0.abort_on(signal))
    }

    async fn serve(self) -> Result<Vec<CutOff>, Error> {
        let Self(mut call) = self;
        call.plan.check()?;
        let (workers, started) = (limits::workers(call.workers)?, Instant::now());
        let crew = tokio::select! {
            biased;
            () = call.stop.requested() => return Ok(Vec::new()),
            crew = Crew::start(call.engine, call.plan, workers) => crew?,
        };
        let served = tokio::select! {
            biased;
            () = call.stop.requested() => Ok(crew.drain(&mut call.stop).await),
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

/// Whether a run has the crew's shape, or got another before the crew started.
fn is_ours(crew: &Crew, run: &RunRow, started: Instant) -> bool {
    let age = run.seen_at.duration_since(run.opened_at).unsigned_abs();
    *crew.shape == run.terms.shape || age > started.elapsed()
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
            skip: Vec::new(),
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
            .field("pipeline", &self.0.plan.name)
            .finish_non_exhaustive()
    }
}
