//! Fair shares: which lanes of a queue are served, and with how many jobs each.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap, HashSet};
use std::time::Duration;

use super::held::{FRONT, still_held};
use super::scope::Scope;
use super::{Limit, LimitedClaim};
use crate::{Error, JobRow, Process};

/// How soon to claim again after passing over a job that another transaction had locked.
const LOCKED_PAUSE: Duration = Duration::from_millis(100);

/// A lane whose turn has come.
struct Lane {
    name: String,
    running: usize,
    rested_at: i64,
    room: usize,
    /// How many of its jobs are to start.
    share: usize,
    /// How many of those did.
    used: usize,
}

/// What came of the lanes' shares.
#[derive(Default)]
struct Served {
    jobs: Vec<JobRow>,
    /// Whether any row left its lane.
    moved: bool,
    /// Whether a job that was to start was locked.
    locked: bool,
}

impl Scope<'_> {
    /// Shares `room` among the lanes whose turn it is.
    pub(super) async fn serve(
        &mut self,
        process: &Process,
        queue: &str,
        limit: Limit,
        running: &HashMap<String, usize>,
        room: usize,
    ) -> Result<LimitedClaim, Error> {
        let unseen = self.hold(queue).await?;
        let mut claim = LimitedClaim::default();
        let (mut more, mut locked) = (unseen.is_some(), false);
        if room > 0 {
            let mut lanes = self.lanes(limit, running, room).await?;
            share(&mut lanes, room);
            let shared: usize = lanes.iter().map(|lane| lane.share).sum();
            let served = self.take(process, &mut lanes, unseen).await?;
            let moved = served.moved;
            (claim.jobs, locked) = (served.jobs, served.locked);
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
        if locked {
            claim.again = claim.again.into_iter().chain([LOCKED_PAUSE]).min();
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

    /// Starts each lane's share, as far as it has jobs.
    async fn take(
        &mut self,
        process: &Process,
        lanes: &mut [Lane],
        unseen: Option<i64>,
    ) -> Result<Served, Error> {
        let served = lanes.iter().filter(|lane| lane.share > 0);
        let mut left: HashMap<_, _> = served.map(|lane| (&*lane.name, lane.share)).collect();
        let Some(&depth) = left.values().max() else {
            return Ok(Served::default());
        };
        let names = Vec::from_iter(left.keys().copied());
        let (mut chosen, mut littered) = (HashMap::new(), HashSet::new());
        for held in self.fronts(&names, depth).await? {
            // A job that has not been seen yet may be of this key, and more urgent.
            let is_next = unseen.is_none_or(|priority| held.priority <= priority);
            if !held.belongs {
                littered.insert(held.lane);
            } else if let Some(left @ 1..) = left.get_mut(&*held.lane).filter(|_| is_next) {
                *left -= 1;
                chosen.insert(held.id, held.lane);
            }
        }
        let mut ids = Vec::from_iter(chosen.keys().copied());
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
        let mut used = HashMap::<_, usize>::new();
        for job in &jobs {
            *used.entry(&chosen[&job.id.0]).or_default() += 1;
        }
        for lane in lanes {
            lane.used = used.get(&lane.name).copied().unwrap_or(0);
        }
        Ok(Served {
            locked: jobs.len() < chosen.len(),
            jobs,
            moved,
        })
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
