//! A call to `run`: it lists its input, and works on whichever run that finds.

use std::sync::Arc;

use braidway_store::{RunRow, RunState, WorkerId};
use futures_util::FutureExt;

use super::Call;
use super::finish::report;
use super::listing::Lister;
use super::opening::open;
use super::supervise::Supervisor;
use crate::Error;
use crate::pipeline::outage::ask;
use crate::pipeline::stop::Stop;
use crate::pipeline::{Progress, Report, RunId, Status};

pub(in crate::pipeline) struct Options<'a> {
    pub(in crate::pipeline) on_progress: Box<dyn FnMut(Progress) + Send + 'a>,
    pub(in crate::pipeline) reject_limit: f64,
    pub(in crate::pipeline) max_rejects: Option<u64>,
}

pub(in crate::pipeline) async fn run(
    call: Arc<Call>,
    mut stop: Stop<'_>,
    options: Options<'_>,
    key: Option<String>,
) -> Result<Report, Error> {
    let id = WorkerId::random();
    let (lister, mut listing) = Lister::start(call.clone(), id, key);
    let mut runner = Runner {
        call: call.clone(),
        id,
        lister: lister.clone(),
        supervisor: None,
        view: View {
            options,
            lister: lister.clone(),
            seen: None,
            has_worked: false,
            shown: 0.0,
        },
    };
    let (ended, is_its_fault) = tokio::select! {
        biased;
        cut_off = stop.cut_off(&call.stopping, &call.in_flight) => (Ok(cut_off), false),
        () = call.crash.crashed.cancelled() => (Ok(Vec::new()), false),
        // Others may have the input that this process lacks.
        error = &mut listing => (Err(error.unwrap_or_else(|lost| Error::Source(lost.into()))), false),
        worked = runner.work() => (worked.map(|()| Vec::new()), true),
    };
    drop(listing);
    if let Some(supervisor) = runner.supervisor.take() {
        let last = supervisor
            .end(ended.as_ref().err().filter(|_| is_its_fault))
            .await;
        let seen = runner
            .view
            .seen
            .take_if(|seen| seen.state == RunState::Finished);
        runner.view.seen = seen.or(last).or(runner.view.seen);
    }
    let cut_off = ended?;
    let run = runner.view.seen;
    let outcome = lister.outcome().unwrap_or_default();
    let status = match run.as_ref().map(|run| &run.state) {
        Some(RunState::Cancelled) => Status::Cancelled,
        Some(RunState::Finished) if runner.view.has_worked => Status::Finished,
        Some(RunState::Finished) if is_its_fault && !call.stopping.is_cancelled() => {
            Status::AlreadyFinished
        }
        _ => Status::Stopped,
    };
    if status != Status::Cancelled && !call.crash.crashed.is_cancelled() {
        report(outcome.refusals.clone())?;
    }
    let own = *call.committed.lock();
    Ok(Report {
        written: own.written,
        rejected: own.rejected,
        run: run.as_ref().map(|run| run.id),
        account: run.map(|run| run.account).unwrap_or_default(),
        status,
        cut_off,
        skipped: outcome.skipped.clone(),
    })
}

/// A call's work on whichever run its listing finds.
struct Runner<'a> {
    call: Arc<Call>,
    id: WorkerId,
    lister: Lister,
    supervisor: Option<Supervisor>,
    view: View<'a>,
}

/// What the call has seen of that run.
struct View<'a> {
    options: Options<'a>,
    lister: Lister,
    seen: Option<RunRow>,
    /// Whether it has seen the run unfinished.
    has_worked: bool,
    /// The highest fraction that it has shown.
    shown: f64,
}

impl Runner<'_> {
    async fn work(&mut self) -> Result<(), Error> {
        let (lister, mut found) = (self.lister.clone(), self.lister.found.clone());
        let stopping = self.call.stopping.clone();
        loop {
            let run = *found.borrow_and_update();
            let work_on = async {
                match run {
                    Some(run) => self.work_on(run).await,
                    None => {
                        stopping.run_until_cancelled(lister.done()).await;
                        Ok(())
                    }
                }
            };
            tokio::select! {
                biased;
                Ok(()) = found.changed() => {}
                ended = work_on => if !found.has_changed().unwrap_or(false) {
                    return ended;
                }
            }
            if let Some(supervisor) = self.supervisor.take() {
                supervisor.end(None).await;
            }
        }
    }

    async fn work_on(&mut self, id: RunId) -> Result<(), Error> {
        let (call, lister) = (self.call.clone(), self.lister.clone());
        let is_listed = lister.done().now_or_never().is_some();
        let run = ask!(call.engine, Read, runs().run(id))?.ok_or(Error::RunNotFound(id))?;
        (self.view.has_worked, self.view.shown) = (false, 0.0);
        let Options {
            reject_limit,
            max_rejects,
            ..
        } = self.view.options;
        let run = match run.state {
            RunState::Finished if is_listed => {
                self.view.show(&run);
                return Ok(());
            }
            RunState::Cancelled => run,
            _ => open(&call, id, reject_limit, max_rejects).await?,
        };
        self.view.show(&run);
        let supervisor = Supervisor::new(call, self.id, &run, Some(lister)).await?;
        self.supervisor
            .insert(supervisor)
            .work(|run| self.view.show(run))
            .await
    }
}

impl View<'_> {
    fn show(&mut self, run: &RunRow) {
        let mut progress = Progress::of(run);
        // It is an estimate, which a burst of reading can lower.
        if let Some(fraction) = progress.fraction.as_mut().filter(|_| !run.state.is_over()) {
            // Until all is listed, it is not known what it is a fraction of.
            self.shown = fraction.min(run.listed.into()).max(self.shown);
            if run.listed || !self.lister.is_watching() {
                *fraction = self.shown;
            }
        }
        (self.options.on_progress)(progress);
        self.has_worked |= !run.state.is_over();
        self.seen = Some(run.clone());
    }
}
