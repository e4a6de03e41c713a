//! The task that works on this worker's share of the key groups of one stage.
//!
//! Each group is in one round at a time, and a round takes as many groups as fit. So a quiet stream costs
//! one commit for all its groups, and in a backlog each group commits alone, with many items for each key.

mod due;
mod group;
mod pace;
mod rounds;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use braidway_store::{KEY_GROUPS, RunStatus, StageStatus};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

pub(super) use self::due::Due;
use self::group::Group;
use self::pace::Pace;
use self::rounds::{Done, Order, Rounds};
use super::cores::cores;
use super::worker::{Ended, Worker};
use crate::Error;
use crate::pipeline::keyed::{AnyKeyed, fullness};
use crate::pipeline::outage::ask;
use crate::pipeline::read::DEATHS;
use crate::pipeline::state::Time;

/// While files are being read, a group's items wait this long for more, or until half the room is taken.
/// Each key is then written once for many of them.
const LINGER: Duration = Duration::from_secs(1);

/// In processing time, cells are removed this long after they have expired, so that many go at once.
const GRACE: Time = Duration::from_secs(1).as_nanos() as Time;

struct Consumer {
    rounds: Arc<Rounds>,
    /// The groups that it has, by number. Those in a round are `None`.
    groups: BTreeMap<u8, Option<Group>>,
    pace: Pace,
    tasks: JoinSet<Result<Option<Done>, Error>>,
    /// It never goes back, though the database's clock may.
    watermark: Time,
    /// When there may be work that no change of status will announce.
    wake: Option<Instant>,
}

pub(super) async fn consume(
    worker: Arc<Worker>,
    segment: u32,
    stage: Arc<dyn AnyKeyed>,
) -> Result<Ended, Error> {
    let (name, stopping) = (worker.plan().start(segment), &worker.call.stopping);
    let Some(id) = worker
        .monitor
        .current()
        .await
        .stages
        .get(name)
        .map(|it| it.id)
    else {
        return Ok(Ended::Superseded);
    };
    let mut consumer = Consumer {
        rounds: Rounds::new(worker.clone(), segment, stage, id),
        groups: BTreeMap::new(),
        pace: Pace::new(&worker, segment),
        tasks: JoinSet::new(),
        watermark: Time::MIN,
        wake: None,
    };
    loop {
        let (status, is_stopping) = (worker.monitor.current().await, stopping.is_cancelled());
        let is_ours = |stage: &&StageStatus| {
            let mut numbers = consumer.groups.keys();
            stage.id == id && numbers.all(|&it| stage.groups[usize::from(it)].is_available)
        };
        let Some(stage) = status.stages.get(name).filter(is_ours) else {
            return Ok(Ended::Superseded);
        };
        consumer.wake = None;
        if is_stopping && consumer.tasks.is_empty() {
            return Ok(Ended::Drained);
        } else if !is_stopping {
            // The last owner of a group may have seen a later watermark than this status has.
            if consumer.rebalance(&status, stage).await? {
                continue;
            }
            consumer.begin_rounds(&status, stage);
        }
        let wake = consumer.wake;
        tokio::select! {
            Some(joined) = consumer.tasks.join_next() => {
                let Some(done) = joined.map_err(|error| worker.lost(error))?? else {
                    // A stop may have abandoned it.
                    return Ok(if stopping.is_cancelled() { Ended::Drained } else { Ended::Superseded });
                };
                consumer.pace.note(done.work, done.bytes);
                (consumer.groups).extend(done.groups.into_iter().map(|it| (it.number, Some(it))));
            }
            _ = worker.monitor.after(&status) => {}
            () = sleep_until(wake.unwrap_or_else(Instant::now)), if wake.is_some() => {}
            () = stopping.cancelled(), if !is_stopping => {}
        }
    }
}

impl Consumer {
    /// Claims or releases groups, so that it has its share. Returns whether it has tried either.
    async fn rebalance(&mut self, status: &RunStatus, stage: &StageStatus) -> Result<bool, Error> {
        let (worker, id) = (&self.rounds.worker, stage.id);
        let (context, who) = (&worker.context, (worker.context.run, worker.id));
        let share = usize::from(KEY_GROUPS).div_ceil(status.workers.max(1) as usize);
        let idle = self.groups.iter().filter(|(_, group)| group.is_some());
        let idle = idle.map(|(&number, _)| number);
        let mut given_up = Vec::from_iter(idle.take(self.groups.len().saturating_sub(share)));
        let free = (0..).zip(&stage.groups).filter(|(_, it)| it.is_available);
        let free = free.map(|(number, _)| number);
        let free = free.filter(|number| !self.groups.contains_key(number));
        let wanted = Vec::from_iter(free.take(share.saturating_sub(self.groups.len())));
        if given_up.is_empty() && wanted.is_empty() {
            return Ok(false);
        }
        let mut deadly = None;
        if !wanted.is_empty() {
            let claimed = ask!(context, Write, stages().claim_groups(who, id, &wanted))?;
            let outlooks = ask!(context, Read, stages().outlooks(id))?;
            for (claim, outlook) in claimed
                .iter()
                .filter_map(|claim| Some((claim, outlooks.get(usize::from(claim.number))?)))
            {
                (self.groups).insert(claim.number, Some(Group::new(claim, outlook)));
                if claim.deaths >= DEATHS {
                    given_up.push(*deadly.insert(claim.number));
                }
            }
        }
        if !given_up.is_empty() {
            self.groups.retain(|number, _| !given_up.contains(number));
            ask!(context, Write, stages().release_groups(who, id, &given_up))?;
        }
        worker.monitor.touch();
        deadly.map_or(Ok(true), |number| {
            Err(context.stopped(format!(
                "{DEATHS} processes in a row have died with the items of key group {number} of `{}`; \
                 find out why, and run again to resume",
                worker.plan().start(self.rounds.segment)
            )))
        })
    }

    fn wake_in(&mut self, wait: Duration) {
        // The database's clock is read again at least this often.
        let at = Instant::now() + wait.min(Duration::from_hours(1));
        self.wake = Some(self.wake.map_or(at, |wake| wake.min(at)));
    }

    /// Begins the rounds that there is work and room for, with the groups that have waited longest.
    fn begin_rounds(&mut self, status: &RunStatus, stage: &StageStatus) {
        let worker = self.rounds.worker.clone();
        if worker.room_after(self.rounds.segment, status) == 0 {
            return;
        }
        let is_event_time = self.rounds.stage.timing().is_some();
        let now = (!is_event_time).then(|| worker.monitor.now());
        self.watermark = stage
            .watermark
            .max(now)
            .unwrap_or(Time::MIN)
            .max(self.watermark);
        let grace = if is_event_time { 0 } else { GRACE };
        let (watermark, closing) = (self.watermark, stage.closing);
        let lingers = status.has_splits
            && status.run.listed
            && status.run.input_size.is_some()
            && fullness(stage.backlog()) < 0.5
            && !worker.call.crash.is_armed();

        let (mut ready, mut waits) = (Vec::new(), Vec::new());
        for group in self.groups.values().flatten() {
            let waiting = stage.groups[usize::from(group.number)];
            let rested = group.served_at.map_or(LINGER, |at| at.elapsed());
            let has_items = waiting.backlog.items > 0 && closing.is_none();
            let next = group.due.next(grace);
            if group.due.has_timers(watermark, closing)
                || next.is_some_and(|next| next <= watermark)
                || has_items && (!lingers || rested >= LINGER)
            {
                ready.push((group.served_at, waiting.first, group.number));
            } else if has_items {
                waits.push(LINGER - rested);
            }
            let left = now.zip(next).map(|(now, next)| next.saturating_sub(now));
            waits.extend(
                left.filter(|&left| left > 0)
                    .map(|left| Duration::from_nanos(left as u64)),
            );
        }
        waits.into_iter().for_each(|wait| self.wake_in(wait));
        ready.sort_unstable();

        let mut ready = ready.into_iter().map(|(.., number)| number).peekable();
        while self.tasks.len() < cores() && ready.peek().is_some() {
            let (mut groups, mut room) = (Vec::new(), self.pace.work());
            while let Some(&number) = ready.peek() {
                let (slot, waiting) =
                    (self.groups.entry(number), stage.groups[usize::from(number)]);
                let work = |group: &Group| match group.is_behind {
                    true => usize::MAX,
                    false => waiting.backlog.items as usize,
                };
                let fits = |group: &mut Group| groups.is_empty() || work(group) <= room;
                let Some(group) = slot.or_default().take_if(fits) else {
                    break;
                };
                room = room.saturating_sub(work(&group));
                groups.push((group, (waiting.backlog.items > 0).then_some(waiting.last)));
                ready.next();
            }
            let order = Order {
                groups,
                work: self.pace.work(),
                watermark,
                closing,
            };
            self.tasks.spawn(self.rounds.clone().run(order));
        }
    }
}
