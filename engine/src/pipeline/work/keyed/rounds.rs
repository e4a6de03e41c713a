//! Taking one round from the database, through its stage and the stages after that, to its commit.

use std::sync::Arc;

use braidway_store::{CellWrites, KEY_GROUPS, KeyGroup, Move};
use futures_util::future::try_join_all;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::due::Due;
use super::group::Group;
use crate::Error;
use crate::pipeline::commit::{Fence, Output};
use crate::pipeline::keyed::{AnyKeyed, Applied, GroupWork, Round};
use crate::pipeline::outage::ask;
use crate::pipeline::process::{Accounting, Feed, Input};
use crate::pipeline::state::{Cache, Slot, Time};
use crate::pipeline::work::segment::Route;
use crate::pipeline::work::worker::Worker;

/// A group's items in one round end at this many bytes, as they are stored.
const ITEM_BYTES: usize = 4 << 20;

/// A round that takes more memory than this is given up, and begun again with less work.
const ROOM: usize = 96 << 20;

/// The most expired cells of each kind that one round removes from a group.
const EXPIRED: usize = 1 << 16;

/// What all the rounds of a stage share.
pub(super) struct Rounds {
    pub(super) worker: Arc<Worker>,
    pub(super) segment: u32,
    pub(super) stage: Arc<dyn AnyKeyed>,
    /// The stage's row.
    id: i64,
}

/// What one round is to do.
pub(super) struct Order {
    /// Each with the id of the last row of items that it may take, if it has any.
    pub(super) groups: Vec<(Group, Option<i64>)>,
    /// The most items, and the most timers, that it takes.
    pub(super) work: usize,
    pub(super) watermark: Time,
    pub(super) closing: Option<Time>,
}

pub(super) struct Done {
    pub(super) groups: Vec<Group>,
    /// How many items and timers it took, and about how much memory, unless it was given up.
    pub(super) work: usize,
    pub(super) bytes: Option<usize>,
}

/// The least name of a cell after all of this slot's kind up to its time.
fn after(slot: fn(Time) -> Slot, time: Time) -> Vec<u8> {
    match time.checked_add(1) {
        Some(next) => slot(next).name(&[]).into_vec(),
        None => slot(time).kind().names().end,
    }
}

impl Rounds {
    pub(super) fn new(
        worker: Arc<Worker>,
        segment: u32,
        stage: Arc<dyn AnyKeyed>,
        id: i64,
    ) -> Arc<Self> {
        Arc::new(Self {
            worker,
            segment,
            stage,
            id,
        })
    }

    fn key_group(&self, group: &Group) -> KeyGroup {
        KeyGroup {
            stage: self.id,
            number: group.number,
        }
    }

    /// Gives `None` if it has not committed, since the groups are another's or a stop has abandoned it.
    pub(super) async fn run(self: Arc<Self>, mut order: Order) -> Result<Option<Done>, Error> {
        let (worker, context) = (&self.worker, &self.worker.context);
        let mut round = Round {
            context: context.clone(),
            name: worker.plan().start(self.segment).to_owned(),
            stage: self.stage.clone(),
            watermark: order.watermark,
            closing: order.closing,
            may_revise: worker.plan().may_revise(self.segment),
            room: (order.work > 1).then_some(ROOM),
            groups: Vec::new(),
            input: Input::default(),
        };
        let was_due = order.groups.iter().any(|(group, _)| {
            group.due.has_timers(order.watermark, order.closing)
                || group
                    .due
                    .next(0)
                    .is_some_and(|next| next <= order.watermark)
        });
        for index in 0..order.groups.len() {
            round.groups.push(self.fetch(&mut order, index).await?);
        }
        let mut groups = Vec::from_iter(order.groups.into_iter().map(|(group, _)| group));
        let timers: usize = round.groups.iter().map(|work| work.timers.len()).sum();
        let taken = round.groups.iter().flat_map(|work| &work.rows);
        let work = timers + taken.map(|row| row.items.len()).sum::<usize>();
        let (round, Some(applied)) = self.apply(round, &groups).await? else {
            let outlooks = ask!(context, Read, stages().outlooks(self.id))?;
            for group in &mut groups {
                let Some(outlook) = outlooks.get(usize::from(group.number)) else {
                    return Ok(None);
                };
                group.cache = Cache::new(outlook);
            }
            return Ok(Some(Done {
                groups,
                work,
                bytes: None,
            }));
        };

        let (items, bytes) = (applied.items, Some(applied.bytes));
        let (mut rows, mut writes) = (Vec::new(), Vec::new());
        for (group, work) in groups.iter_mut().zip(round.groups) {
            group.cache = work.cache;
            group.due.add(&work.writes);
            rows.extend(work.rows);
            writes.push((group.number, group.version, work.writes));
        }
        let has_writes =
            |(.., it): &(_, _, CellWrites)| !it.ranges.is_empty() || it.expired.is_some();
        if !rows.is_empty() || writes.iter().any(has_writes) {
            let version = Move::new_version();
            let fence = Fence::Groups {
                stage: self.id,
                groups: writes,
                version,
                rows,
                items: items as u64,
            };
            match self.pass_on(applied).await? {
                Some(outputs) if worker.commit(self.segment, &outputs, &fence).await? => {}
                _ => return Ok(None),
            }
            groups.iter_mut().for_each(|it| it.version = version);
        } else if !was_due {
            // The status has shown items that are gone.
            worker.monitor.touch();
        }
        let outlooks = match was_due {
            true => ask!(context, Read, stages().outlooks(self.id))?,
            false => Vec::new(),
        };
        for group in &mut groups {
            let outlook = outlooks.get(usize::from(group.number));
            group.due = outlook.map_or(group.due, Due::of);
            group.served_at = Some(Instant::now());
        }
        Ok(Some(Done {
            groups,
            work,
            bytes,
        }))
    }

    /// Reads a group's due timers. Only if those are all, it also has the group take items and forget
    /// what has expired.
    async fn fetch(&self, order: &mut Order, index: usize) -> Result<GroupWork, Error> {
        let (context, page) = (
            &self.worker.context,
            order.work.div_ceil(order.groups.len()),
        );
        let (watermark, (group, last)) = (order.watermark, &mut order.groups[index]);
        let (key_group, due) = (self.key_group(group), group.due);
        let mut work = GroupWork::new(std::mem::take(&mut group.cache));
        work.timers_until = order.closing.map_or(watermark, |_| Time::MAX);
        if let Some(first) = due.timer.filter(|&first| first <= work.timers_until) {
            let names =
                Slot::Timer(first).name(&[]).into_vec()..after(Slot::Timer, work.timers_until);
            work.timers = ask!(context, Read, stages().scan_cells(key_group, &names, page))?;
            if let Some((last, ..)) = work.timers.last() {
                (work.writes.ranges).push(names.start..[&**last, &[0]].concat());
            }
        }
        group.is_behind = work.timers.len() == page;
        if group.is_behind {
            let time = Slot::parse(&work.timers[page - 1].0).and_then(|(slot, _)| slot.time());
            work.timers_until = time.unwrap_or(Time::MIN).saturating_sub(1);
            return Ok(work);
        }
        if let Some(first) = due.kept.filter(|&first| first <= watermark) {
            let names = Slot::Kept(first).name(&[]).into_vec()..after(Slot::Kept, watermark);
            let names = ask!(
                context,
                Read,
                stages().cut_cells(key_group, &names, EXPIRED)
            )?;
            work.writes.ranges.push(names);
        }
        if due.expiry.is_some_and(|first| first <= watermark) {
            work.writes.expired = Some((watermark, EXPIRED));
        }
        if let Some(last) = last.filter(|_| order.closing.is_none()) {
            let most = (order.work, ITEM_BYTES);
            work.rows = ask!(context, Read, stages().shuffled(key_group, last, most))?;
            if let [only] = &mut work.rows[..]
                && only.items.len() > order.work
            {
                (only.items.end, only.is_last) = (only.items.start + order.work, false);
            }
        }
        Ok(work)
    }

    /// Plans the round, loads what it lacks, and applies it.
    async fn apply(
        &self,
        mut round: Round,
        groups: &[Group],
    ) -> Result<(Round, Option<Applied>), Error> {
        let (worker, context, never) =
            (&self.worker, &self.worker.context, CancellationToken::new());
        let permits = worker.permits(self.segment).await;
        let plan = move |_: &_, _: &_| round.plan().map(|()| round);
        let mut round = worker.on_thread(permits, &never, plan).await?;

        for (group, work) in groups.iter().zip(&mut round.groups) {
            let (key_group, names) = (self.key_group(group), std::mem::take(&mut work.missing));
            if !names.is_empty() {
                work.loaded = ask!(context, Read, stages().cells(key_group, &names))?;
            }
        }

        let workers = worker.monitor.latest().map_or(1, |it| it.status.workers);
        let share = usize::from(KEY_GROUPS).div_ceil(workers.max(1) as usize);
        let (limits, cache) = (worker.plan().chunk(), worker.call.state_cache / share);
        let permits = worker.permits(self.segment).await;
        let apply = move |_: &_, _: &_| {
            let applied = round.apply(limits)?;
            (round.groups.iter_mut()).for_each(|work| work.cache.trim(cache));
            Ok((round, applied))
        };
        worker.on_thread(permits, &never, apply).await
    }

    /// Takes the outputs through the segment. Gives `None` if a stop abandons them.
    async fn pass_on(&self, applied: Applied) -> Result<Option<Vec<Output>>, Error> {
        let (worker, segment) = (&self.worker, self.segment);
        // They commit together, and the groups take no more input until then.
        let ticket = Feed::new(worker.call.stopping.clone(), || false).ticket(0);
        let mut chunks = Vec::new();
        for input in applied.outputs {
            let accounting = Accounting::new(&worker.context, worker.plan().start(segment), input);
            let (worker, ticket) = (worker.clone(), ticket.clone());
            chunks.push(worker.process(segment, Route::ToNextEdge, ticket, || Ok(accounting)));
        }
        let own = Output {
            inputs: applied.items as u64,
            accounting: applied.accounting,
            pieces: Vec::new(),
            payload: None,
            shuffled: Vec::new(),
        };
        Ok((try_join_all(chunks).await?.into_iter().chain([Some(own)])).collect())
    }
}
