//! Sharing the work of a pipeline's runs, without reading their inputs.

use std::fmt;
use std::time::Duration;

use futures_util::future::BoxFuture;

use super::{Complete, Pipeline, Run};
use crate::pipeline::CutOff;
use crate::pipeline::work::serve;
use crate::{Engine, Error};

impl<T: Send + Sync + 'static> Pipeline<T, Complete> {
    /// When awaited, works on the durable edges and retries of every running run of this pipeline, as
    /// the runs appear, until it is told to stop.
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
}

impl<'a> IntoFuture for Serve<'a> {
    type Output = Result<Vec<CutOff>, Error>;
    type IntoFuture = BoxFuture<'a, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async {
            let (call, stop, _) = self.0.into_call()?;
            serve(call, stop).await
        })
    }
}

impl fmt::Debug for Serve<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Serve").field(&self.0).finish()
    }
}
