//! Replays the committed history: who held each job when, and who wrote to it.
//!
//! Rows are numbered as they are written, not as they commit. But a change that depends on another
//! has seen it committed, and so has a higher number.

use std::collections::{HashMap, HashSet};

use super::limits::{CONCURRENCY, CONCURRENCY_PER_TENANT, RATE};
use super::rows::Job;
use super::verdict::{LIMITED, Verdict};
use crate::error::Result;
use crate::journal::Entry;
use crate::sql::Database;

const FENCED: &str = "no superseded attempt writes anything";

#[derive(Default)]
struct Life<'a> {
    /// The signature of the attempt that holds the job.
    holder: Option<&'a str>,
    /// The signature of the attempt that held it when it was completed.
    completer: Option<&'a str>,
    effects: Vec<&'a str>,
    /// The signature on the effect that committed with the completion.
    finisher: Option<&'a str>,
}

pub(super) async fn check(
    database: &Database,
    journal: &[Entry],
    jobs: &[Job],
    verdict: &mut Verdict,
) -> Result {
    let sql = "SELECT event, job_id, attempt, said FROM chaos_history ORDER BY id";
    let history = database.rows(sql).await?;
    let by_id: HashMap<_, _> = jobs.iter().map(|job| (&job.id, job)).collect();
    let mut lives = HashMap::<&String, Life<'_>>::new();
    let (mut narrow, mut paced, mut latest) = (Occupancy::default(), Vec::new(), 0);
    for row in &history {
        let [event, id, attempt, said] = &row[..] else {
            unreachable!("four columns");
        };
        let Some(job) = by_id.get(id) else { continue };
        let life = lives.entry(id).or_default();
        let (name, signature) = match said.split_once('@') {
            Some((name, signature)) => (name, Some(signature)),
            None => (&**said, None),
        };
        let (holder, kind) = (life.holder, &job.kind);
        let breach = format_args!("{kind} {id}: {event} `{said}` while {holder:?} held it");
        verdict.expect(FENCED, signature.is_none() || signature == holder, breach);
        if event == "effect" {
            life.effects.push(name);
            life.finisher = signature.filter(|_| name == "finish");
            continue;
        }
        let breach = format_args!("{kind} {id} became {event}");
        verdict.expect("a completed job stays so", life.completer.is_none(), breach);
        life.holder = (event == "running").then_some(attempt);
        if event == "completed" {
            life.completer = Some(attempt);
            let kept = life.finisher.is_none() || life.finisher == holder;
            let breach = format_args!("{kind} {id} was finished by {:?}", life.finisher);
            verdict.expect(FENCED, kept, breach);
        }
        if job.queue == "narrow" && holder.is_some() {
            narrow.leave(job);
        }
        if event != "running" {
            let recovered = holder.is_some() && said.to_lowercase().contains("rescued");
            verdict.count("attempts recovered", recovered.into());
            let freed = recovered && kind == "hostage";
            verdict.count("drilled jobs recovered", freed.into());
            continue;
        }
        let breach = format_args!("{kind} {id} was claimed from {holder:?}");
        verdict.expect("a job has one holder", holder.is_none(), breach);
        let claimed: i64 = attempt.rsplit('/').next().unwrap_or_default().parse()?;
        // No time can be measured across a step back of the database's clock.
        if claimed < latest && !database.is_postgres() {
            paced.clear();
        }
        latest = claimed.max(latest);
        match &*job.queue {
            "narrow" => narrow.enter(job, "claimed", verdict),
            "paced" => paced.push(claimed),
            _ => continue,
        }
        verdict.count("starts under a limit", 1);
        if let (Some(first), "paced") = (paced.iter().rev().nth(RATE), &*job.queue) {
            let breach = format_args!("{} starts in {} ms", RATE + 1, claimed - first);
            verdict.expect(LIMITED, claimed - first >= 1000, breach);
        }
    }

    for Job { id, kind, .. } in jobs.iter().filter(|job| job.state == "completed") {
        let wanted: &[&str] = match &**kind {
            "pay" | "straggle" | "nudge" | "hostage" | "overtaken" => &["finish"],
            "flow" => &["reserve", "finish"],
            "credit" => &["credit"],
            _ => &[],
        };
        let effects = &lives[id].effects;
        let breach = format_args!("{kind} {id} had {effects:?}");
        verdict.expect("each effect happens once", effects == wanted, breach);
        verdict.count("transactional effects", effects.len());
    }
    check_handlers(journal, jobs, &lives, verdict);
    check_steps(journal, verdict);
    Ok(())
}

/// An attempt that completed its job was current from start to end. So those attempts' handlers
/// must keep the limit in real time too.
fn check_handlers(
    journal: &[Entry],
    jobs: &[Job],
    lives: &HashMap<&String, Life<'_>>,
    verdict: &mut Verdict,
) {
    let narrow = jobs.iter().filter(|job| job.queue == "narrow");
    let completers = narrow.filter_map(|job| {
        let signature = lives.get(&job.id)?.completer?;
        Some((format!("@{signature} {}", job.id), job))
    });
    let completers: HashMap<_, _> = completers.collect();
    let mut occupancy = Occupancy::default();
    for entry in journal {
        match (&*entry.event, completers.get(&entry.detail)) {
            ("began", Some(job)) => occupancy.enter(job, "in their handlers", verdict),
            ("ended", Some(job)) => occupancy.leave(job),
            _ => {}
        }
    }
}

fn check_steps(journal: &[Entry], verdict: &mut Verdict) {
    let mut draws = HashMap::new();
    for Entry { key, detail, .. } in journal.iter().filter(|entry| entry.event == "drew") {
        let first = *draws.entry(key).or_insert(detail);
        let breach = format_args!("flow {key} drew {first}, then {detail}");
        verdict.expect("a step's outcome never changes", first == detail, breach);
    }
}

/// The jobs of the queue `narrow` that are under way, with their tenants.
#[derive(Default)]
struct Occupancy<'a>(HashSet<(&'a str, &'a str)>);

impl<'a> Occupancy<'a> {
    fn enter(&mut self, job: &'a Job, how: &str, verdict: &mut Verdict) {
        self.0.insert((&job.tenant, &job.id));
        let peers = self.0.iter().filter(|(tenant, _)| *tenant == job.tenant);
        let kept = self.0.len() <= CONCURRENCY && peers.count() <= CONCURRENCY_PER_TENANT;
        verdict.expect(LIMITED, kept, format_args!("{how} at once: {:?}", self.0));
    }

    fn leave(&mut self, job: &'a Job) {
        self.0.remove(&(&*job.tenant, &*job.id));
    }
}
