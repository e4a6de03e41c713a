//! A claim from a queue that has limits.
//!
//! What runs is counted from the queue's running jobs, so whatever ends an attempt frees its place.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap, HashSet};
use std::time::Duration;

use super::Limit;
use super::held::{DUE, FRONT, still_held};
use super::scope::Scope;
use crate::queue::to_json;
use crate::session::Link;
use crate::{Error, JobRow, Process, Session};

/// The limits of a queue. The default has none.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct QueueLimits {
    /// On all its jobs together.
    pub whole: Limit,
    /// The field names that lead to a job's key in its arguments, joined by dots, and the limit on
    /// each key.
    pub per_key: Option<(String, Limit)>,
}

impl QueueLimits {
    /// Whether a plain claim will do.
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Whether the end of one job can let another start.
    pub fn bound_concurrency(&self) -> bool {
        let per_key = self.per_key.as_ref();
        let count = per_key.and_then(|(_, limit)| limit.concurrency);
        count.or(self.whole.concurrency).is_some()
    }
}

/// What [`Session::claim_limited`] got.
#[derive(Debug, Default)]
pub struct LimitedClaim {
    /// The jobs that it started an attempt at, most urgent first.
    pub jobs: Vec<JobRow>,
    /// How soon another claim may get more, even if no job ends and none is inserted.
    pub again: Option<Duration>,
}

/// A lane whose turn has come.
struct Lane {
    name: String,
    running: usize,
    rested_at: i64,
    room: usize,
    /// How many of its jobs are to start.
    share: usize,
    /// How many of those it had.
    used: usize,
}

pub(super) fn scope_of(queue: &str) -> String {
    format!("queue:{queue}")
}

impl Session<'_> {
    /// Starts an attempt at up to `wanted` due jobs of these kinds, as far as `limits` allow.
    pub async fn claim_limited(
        &mut self,
        process: &Process,
        queue: &str,
        kinds: &[String],
        limits: &QueueLimits,
        wanted: usize,
    ) -> Result<LimitedClaim, Error> {
        let path = limits.per_key.as_ref().map_or("", |(path, _)| path);
        let mut scope = self.lock_scope(scope_of(queue)).await?.over(kinds, path);
        let (whole, name, now) = (limits.whole, scope.name.clone(), scope.now);
        let Some(rested_at) = scope.admit(process, queue).await? else {
            scope.tx.commit().await?;
            return Ok(LimitedClaim::default());
        };
        let running = scope.running(queue, limits).await?;
        let room = wanted.min(whole.room(running.values().sum(), rested_at, now));

        let mut claim = match limits.per_key {
            Some((_, limit)) => scope.serve(process, queue, limit, &running, room).await?,
            None => scope.serve_in_order(process, queue, room).await?,
        };
        if let Some(rate) = whole.rate {
            let rested_at = rate.spend(rested_at, now, claim.jobs.len());
            scope.set_rates(&[(&*name, rested_at)].into()).await?;
            if claim.jobs.len() == room && rate.starts(rested_at, now) == 0 {
                let next = scope.until(rate.next(rested_at, now));
                claim.again = claim.again.or(Some(next));
            }
        }
        scope.tx.commit().await?;
        let urgency = |job: &JobRow| (job.priority, job.scheduled_at, job.id);
        claim.jobs.sort_unstable_by_key(urgency);
        Ok(claim)
    }
}

impl Scope<'_> {
    /// When the queue as a whole has rested, unless it is paused or `process` is not registered.
    async fn admit(&mut self, process: &Process, queue: &str) -> Result<Option<i64>, Error> {
        let sql = "
            SELECT coalesce((SELECT rested_at FROM {schema}.braidway_rate WHERE lane = $1), 0)
            FROM {schema}.braidway_process
            WHERE engine_id = $6 AND token = $7 AND NOT EXISTS (
                SELECT 1 FROM {schema}.river_queue WHERE name = $5 AND paused_at IS NOT NULL)
            {keep}";
        let query = self.query(sql, &()).bind(queue).bind(&process.engine_id);
        let rows: Vec<(i64,)> = query.bind(process.token).fetch().await?;
        Ok(rows.first().map(|row| row.0))
    }

    /// How many jobs run in each lane.
    async fn running(
        &mut self,
        queue: &str,
        limits: &QueueLimits,
    ) -> Result<HashMap<String, usize>, Error> {
        let lane = match (&limits.per_key, limits.whole.concurrency) {
            (Some(_), _) => "{lane}",
            (None, Some(_)) => "queue",
            (None, None) => return Ok(HashMap::new()),
        };
        let sql = format!(
            "SELECT {lane}, count(*) FROM {{schema}}.river_job AS job
             WHERE state = 'running' AND queue = $5 GROUP BY 1"
        );
        let rows: Vec<(String, i64)> = self.query(&sql, &()).bind(queue).fetch().await?;
        let count = |(lane, jobs)| (lane, jobs as usize);
        Ok(rows.into_iter().map(count).collect())
    }

    async fn serve_in_order(
        &mut self,
        process: &Process,
        queue: &str,
        room: usize,
    ) -> Result<LimitedClaim, Error> {
        let sql =
            format!("SELECT id {DUE} ORDER BY priority, scheduled_at, id LIMIT $6 {{skip_locked}}");
        let first = self.query(&sql, &()).bind(queue).bind(room as i64);
        let ids = Vec::from_iter(first.fetch().await?.into_iter().map(|(id,): (i64,)| id));
        let all = "SELECT CAST(value AS bigint) FROM {list}";
        let jobs = self.start(process, all, &ids).await?;
        Ok(LimitedClaim { jobs, again: None })
    }

    /// Shares `room` among the lanes whose turn it is.
    async fn serve(
        &mut self,
        process: &Process,
        queue: &str,
        limit: Limit,
        running: &HashMap<String, usize>,
        room: usize,
    ) -> Result<LimitedClaim, Error> {
        let unseen = self.hold(queue).await?;
        let mut claim = LimitedClaim::default();
        let mut more = unseen.is_some();
        if room > 0 {
            let mut lanes = self.lanes(limit, running, room).await?;
            share(&mut lanes, room);
            let shared: usize = lanes.iter().map(|lane| lane.share).sum();
            let moved;
            (claim.jobs, moved) = self.take(process, &mut lanes, unseen).await?;
            let put_off = self.pass_turns(limit, &lanes).await?;
            // What a lane left of its share, or could not use, may do for another.
            more |= claim.jobs.len() < room && (put_off || moved && claim.jobs.len() < shared);
        }
        if more {
            claim.again = Some(Duration::ZERO);
        } else if limit.rate.is_some() && claim.jobs.len() < room {
            let sql = "SELECT turn FROM {schema}.braidway_lane WHERE scope = $1 AND turn > $5
                       ORDER BY turn LIMIT 1";
            let now = self.now;
            let next: Vec<(i64,)> = self.query(sql, &()).bind(now).fetch().await?;
            claim.again = next.first().map(|&(turn,)| self.until(turn));
        }
        Ok(claim)
    }

    /// The next lanes in turn: enough to fill `room`, even if all that have jobs running are full.
    async fn lanes(
        &mut self,
        limit: Limit,
        running: &HashMap<String, usize>,
        room: usize,
    ) -> Result<Vec<Lane>, Error> {
        let sql = "
            SELECT lane, coalesce(
                (SELECT rested_at FROM {schema}.braidway_rate WHERE lane = own.lane), 0)
            FROM {schema}.braidway_lane AS own
            WHERE scope = $1 AND turn <= $5 AND (
                SELECT 1 FROM {schema}.braidway_held WHERE lane = own.lane AND {known}
                ORDER BY priority LIMIT 1) = 1
            ORDER BY turn LIMIT $6";
        let (now, count) = (self.now, (room + running.len()) as i64);
        let rows = self.query(sql, &()).bind(now).bind(count).fetch().await?;
        let lane = |(name, rested_at): (String, i64)| {
            let running = running.get(&name).copied().unwrap_or(0);
            Lane {
                room: limit.room(running, rested_at, now),
                share: 0,
                used: 0,
                name,
                running,
                rested_at,
            }
        };
        Ok(rows.into_iter().map(lane).collect())
    }

    /// Starts each lane's share, as far as it has jobs. Also returns whether any row left its lane.
    async fn take(
        &mut self,
        process: &Process,
        lanes: &mut [Lane],
        unseen: Option<i64>,
    ) -> Result<(Vec<JobRow>, bool), Error> {
        let served = lanes.iter().filter(|lane| lane.share > 0);
        let mut left: HashMap<_, _> = served.map(|lane| (&*lane.name, lane.share)).collect();
        let Some(&depth) = left.values().max() else {
            return Ok((Vec::new(), false));
        };
        let names = Vec::from_iter(left.keys().copied());
        let (mut ids, mut littered) = (Vec::new(), HashSet::new());
        for held in self.fronts(&names, depth).await? {
            // A job that has not been seen yet may be of this key, and more urgent.
            let is_next = unseen.is_none_or(|priority| held.priority <= priority);
            if !held.belongs {
                littered.insert(held.lane);
            } else if let Some(left @ 1..) = left.get_mut(&*held.lane).filter(|_| is_next) {
                *left -= 1;
                ids.push(held.id);
            }
        }
        let jobs = self.start(process, &still_held(), &ids).await?;
        if !littered.is_empty() {
            // Jobs are cancelled and deleted in bulk, so where there is one there may be many.
            let littered = Vec::from_iter(littered.iter().map(String::as_str));
            let fronts = self.fronts(&littered, depth.max(FRONT / littered.len()));
            let strays = fronts.await?.into_iter().filter(|held| !held.belongs);
            let strays = Vec::from_iter(strays.map(|held| held.id));
            self.give_back(&strays).await?;
            ids.extend(strays);
        }
        let moved = self.forget(&ids, &names).await? > 0;
        let left = lanes.iter().map(|lane| left.get(&*lane.name).copied());
        for (index, left) in Vec::from_iter(left).into_iter().enumerate() {
            lanes[index].used = lanes[index].share - left.unwrap_or(0);
        }
        Ok((jobs, moved))
    }

    /// Sends the lanes that were served to the back, and those that have spent their rate to the
    /// time of their next start. Returns whether one of the latter had stood in the way.
    async fn pass_turns(&mut self, limit: Limit, lanes: &[Lane]) -> Result<bool, Error> {
        let (mut turns, mut rates, mut put_off) = (HashMap::new(), HashMap::new(), false);
        for lane in lanes {
            let mut turn = self.now;
            if let Some(rate) = limit.rate {
                let rested_at = rate.spend(lane.rested_at, self.now, lane.used);
                turn = rate.next(rested_at, self.now);
                if lane.used > 0 || turn > self.now {
                    rates.insert(&*lane.name, rested_at);
                }
            }
            if lane.share > 0 || turn > self.now {
                put_off |= lane.share == 0;
                turns.insert(&*lane.name, turn);
            }
        }
        self.set_rates(&rates).await?;
        if !turns.is_empty() {
            let sql = "UPDATE {schema}.braidway_lane SET turn = CAST(entry.value AS bigint)
                       FROM {map} AS entry WHERE lane = entry.key";
            self.query(sql, &turns).execute().await?;
        }
        Ok(put_off)
    }

    /// Starts an attempt at each job that `chosen` selects from `ids`.
    async fn start(
        &mut self,
        process: &Process,
        chosen: &str,
        ids: &[i64],
    ) -> Result<Vec<JobRow>, Error> {
        if ids.is_empty() {
            return Ok(Vec::new());
        }
        let ids = to_json(&ids);
        Ok(on_database!(&mut self.tx.link, Link(link) => {
            link.claim_chosen(process, chosen, &ids).await
        })?)
    }
}

/// Gives each place to the lane with the fewest jobs running, and of those to the first in turn.
fn share(lanes: &mut [Lane], places: usize) {
    let open = lanes.iter().enumerate().filter(|(_, lane)| lane.room > 0);
    let mut next = BinaryHeap::from_iter(open.map(|(turn, lane)| Reverse((lane.running, turn))));
    for _ in 0..places {
        let Some(Reverse((running, turn))) = next.pop() else {
            return;
        };
        let lane = &mut lanes[turn];
        lane.share += 1;
        if lane.share < lane.room {
            next.push(Reverse((running + 1, turn)));
        }
    }
}
