//! The checks. All is read first, and each check is then a function of what was read.

use std::time::Duration;

use braidway_store::{RunId, RunRow, RunState, Session, Snapshot, Store, Stuck};
use jiff::Timestamp;

use super::finding::{Fault, argument, jobs, roughly};
use super::{Check, Finding, Leader, Liveness, ProcessInfo, QueueStats, Severity, Throughput};
use crate::job::Unserved;
use crate::{DatabaseError, JobState};

/// How long a process has to win an election, or to take up a run.
const GRACE: Duration = Duration::from_secs(10);

/// When a leader rescues the jobs of River's clients, by default.
const RESCUE_AFTER: Duration = Duration::from_secs(3600);

pub(super) struct Facts {
    patience: Duration,
    now: Timestamp,
    processes: Vec<ProcessInfo>,
    leader: Option<Leader>,
    unserved: Vec<Unserved>,
    queues: Vec<QueueStats>,
    ended: Throughput,
    running: Vec<Stuck>,
    long_running: Vec<Stuck>,
    parked: Vec<Stuck>,
    runs: Vec<RunRow>,
    /// The ids of the engines that work on them.
    run_engines: Vec<(RunId, String)>,
    snapshots: Vec<Snapshot>,
}

impl Facts {
    pub(super) async fn read(
        session: &mut Session<'_>,
        store: &Store,
        patience: Duration,
    ) -> Result<Self, DatabaseError> {
        let locks = store.locks();
        let unserved = session
            .inspection()
            .unserved_without(|p| locks.is_released(p))
            .await?;
        Ok(Self {
            patience,
            unserved,
            now: session.clock().await?,
            processes: session.inspection().process_infos(&locks).await?,
            leader: session.inspection().leader().await?,
            queues: session.inspection().queue_stats().await?,
            ended: session.inspection().throughput(10_000, 30).await?,
            running: session.inspection().running_jobs(Duration::ZERO).await?,
            long_running: session.inspection().running_jobs(patience).await?,
            parked: session.inspection().parked_jobs().await?,
            runs: session.runs().runs_with_work().await?,
            run_engines: session.runs().run_engines().await?,
            snapshots: session.inspection().snapshots().await?,
        })
    }

    pub(super) fn findings(&self) -> Vec<Finding> {
        let patience = roughly(self.patience);
        let snapshots = self.snapshots.iter();
        let snapshots = snapshots.filter_map(|open| super::snapshots::fault(open, self.patience));
        let checks = [
            Check::Processes.findings(self.lost_processes(), self.census()),
            self.leadership(),
            Check::Unserved.findings(self.unserved(), "every waiting job has a worker"),
            Check::Attempts.findings(self.attempts(), format!("none has run for {patience}")),
            Check::Queues.findings(self.queues(), format!("no due job has waited {patience}")),
            Check::Parked.findings(self.parked(), "no job is parked"),
            Check::Runs.findings(self.runs(), "none has failed or lacks a process"),
            Check::Snapshots.findings(snapshots, "none is old"),
        ];
        checks.concat()
    }

    fn alive(&self) -> impl Iterator<Item = &ProcessInfo> {
        (self.processes.iter()).filter(|process| process.liveness == Liveness::Alive)
    }

    fn has_settled(&self, since: Timestamp) -> bool {
        self.now.duration_since(since).as_secs_f64() > GRACE.as_secs_f64()
    }

    fn census(&self) -> String {
        match self.alive().count() {
            0 => "none is running".to_owned(),
            alive => {
                let running = self.alive().map(|process| process.running).sum();
                format!("{alive} alive, running {}", jobs(running, false))
            }
        }
    }

    fn lost_processes(&self) -> impl Iterator<Item = Fault> {
        self.processes.iter().filter_map(|process| {
            let fate = match process.liveness {
                Liveness::Alive => return None,
                Liveness::Dead => "is dead",
                Liveness::LeaseExpired => "has let its lease expire",
            };
            let (id, claimed) = (&process.engine_id, jobs(process.running, false));
            let remedy = match self.alive().next() {
                None => "start an engine on this database, which recovers it",
                Some(_) => {
                    "a living engine recovers it within a lease; if it stays, end the process, \
                     whose open transaction may have its jobs locked"
                }
            };
            Some((
                Severity::problem_if(process.running > 0),
                format!(
                    "{id:?} {fate}, and holds {claimed}; of the others, {}",
                    self.census()
                ),
                remedy.to_owned(),
            ))
        })
    }

    fn river_leads(&self) -> bool {
        self.leader.is_some() && !self.processes.iter().any(|process| process.leads)
    }

    fn leadership(&self) -> Vec<Finding> {
        let lost = |process: &ProcessInfo| process.leads && process.liveness != Liveness::Alive;
        // A process that only runs pipelines stands for no election.
        let is_candidate = |process: &ProcessInfo| {
            !process.kinds.is_empty() && self.has_settled(process.started_at)
        };
        let (seen, remedy) = match &self.leader {
            Some(leader) if self.processes.iter().any(lost) => (
                format!("{:?} leads, but is not alive", leader.id),
                "keep an engine running, which takes over when the term expires",
            ),
            Some(leader) => {
                // A dead engine's term outlasts its registration by some seconds.
                let whose = if self.river_leads() {
                    ", a River client or an engine that has just died,"
                } else {
                    ""
                };
                return Check::Leader.findings([], format!("{:?}{whose} leads", leader.id));
            }
            None if self.alive().any(is_candidate) => (
                "nobody leads, so no periodic job is inserted and no finished job removed".into(),
                "an election takes some seconds; if this lasts, start an engine without `never_lead`",
            ),
            None => return Check::Leader.findings([], "nobody leads, and no engine is waiting to"),
        };
        Check::Leader.findings([(Severity::Warning, seen, remedy.to_owned())], "")
    }

    fn unserved(&self) -> impl Iterator<Item = Fault> {
        let river = self.river_leads() || self.running.iter().any(|running| running.foreign);
        self.unserved.iter().map(move |waiting| {
            let Unserved { queue, kind, .. } = waiting;
            let count = jobs(waiting.jobs, waiting.capped);
            let unless = if river {
                "unless a River client works them, "
            } else {
                ""
            };
            (
                Severity::problem_if(!river),
                format!("nobody serves kind {kind:?} in queue {queue:?}, which has {count} of it"),
                format!(
                    "{unless}start an engine with that worker and that queue, or find the jobs \
                     with `braidway jobs list` and cancel them"
                ),
            )
        })
    }

    fn attempts(&self) -> impl Iterator<Item = Fault> {
        self.long_running.iter().map(|stuck| {
            let (id, age) = (stuck.first, roughly(stuck.age));
            let (owner, remedy) = match stuck.foreign {
                true => (
                    ", under a client that gives no sign of life",
                    "if that client is gone, keep an engine running, whose leader rescues such \
                     jobs after an hour"
                        .to_owned(),
                ),
                false => (
                    "",
                    format!(
                        "if one hangs, `braidway jobs cancel {id}`, and give its worker a timeout"
                    ),
                ),
            };
            (
                Severity::problem_if(stuck.foreign && stuck.age > RESCUE_AFTER),
                format!("{}: running for up to {age}{owner}", group(stuck)),
                format!("look with `braidway jobs get {id}`; {remedy}"),
            )
        })
    }

    fn queues(&self) -> impl Iterator<Item = Fault> {
        self.queues.iter().filter_map(|queue| {
            let (name, waited) = (&queue.name, queue.oldest_due?);
            let available = queue.count(JobState::Available);
            let backlog = format!(
                "has {} available, and the oldest due job has waited {}",
                jobs(available.jobs, available.capped),
                roughly(waited)
            );
            if queue.paused_at.is_some() {
                return Some((
                    Severity::Warning,
                    format!("{name:?} is paused; it {backlog}"),
                    format!(
                        "if the pause is over, `braidway queues resume {}`",
                        argument(name)
                    ),
                ));
            }
            if waited < self.patience {
                return None;
            }
            if self.unserved.iter().any(|waiting| waiting.queue == *name) {
                let remedy = "see first to the kinds that nobody serves in it".to_owned();
                return Some((Severity::Warning, format!("{name:?} {backlog}"), remedy));
            }
            let moves =
                queue.count(JobState::Running).jobs > 0 || self.ended.queues.contains_key(name);
            let (state, remedy) = match moves {
                true => (
                    "is behind",
                    "give it more workers or processes, or raise its limit",
                ),
                false => (
                    "stands still",
                    "check its limit, and read the logs of the engines that serve it",
                ),
            };
            let seen = format!("{name:?} {state}; it {backlog}");
            Some((Severity::problem_if(!moves), seen, remedy.to_owned()))
        })
    }

    fn parked(&self) -> impl Iterator<Item = Fault> {
        self.parked.iter().map(|stuck| {
            let id = stuck.first;
            let remedy = format!(
                "read why with `braidway jobs get {id}`, put that right, and then \
                 `braidway jobs retry {id}`"
            );
            (
                Severity::Problem,
                format!("{}: parked", group(stuck)),
                remedy,
            )
        })
    }

    fn runs(&self) -> impl Iterator<Item = Fault> {
        self.runs.iter().filter_map(|run| {
            let (id, pipeline) = (run.id, &run.pipeline);
            let or_cancel = format!("or give it up with `braidway runs cancel {id}`");
            if let RunState::Failed(reason) = &run.state {
                let reason = &reason[..reason.floor_char_boundary(200)];
                return Some((
                    Severity::Problem,
                    format!("run {id} of {pipeline:?} has failed: {reason}"),
                    format!(
                        "put that right, and run the pipeline again or `braidway runs resume {id}`; \
                         {or_cancel}"
                    ),
                ));
            }
            let mut engines = self.run_engines.iter().filter(|(run, _)| *run == id);
            let is_alive = |engine: &String| self.alive().any(|process| process.engine_id == *engine);
            (!engines.any(|(_, engine)| is_alive(engine))).then(|| {
                (
                    Severity::problem_if(self.has_settled(run.opened_at.max(run.resumed_at))),
                    format!("run {id} of {pipeline:?} is unfinished, and no process works on it"),
                    format!("run the pipeline again, which resumes it; {or_cancel}"),
                )
            })
        })
    }
}

fn group(stuck: &Stuck) -> String {
    let Stuck { kind, queue, .. } = stuck;
    format!(
        "{} of kind {kind:?} in queue {queue:?}",
        jobs(stuck.jobs, false)
    )
}
