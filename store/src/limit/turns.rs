//! Fair shares: which keys of a queue are served, and with how many jobs each.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap, HashSet};
use std::time::Duration;

use super::Limit;
use super::scope::Scope;
use super::start::LimitedClaim;
use super::throttled::{FRONT, still_throttled};
use crate::{Error, JobRow, Process};

/// How soon to claim again after passing over a job that another transaction had locked.
const LOCKED_PAUSE: Duration = Duration::from_millis(100);

/// A key whose turn has come.
struct Key {
    name: String,
    running: usize,
    rested_at: i64,
    room: usize,
    /// How many of its jobs are to start.
    share: usize,
    /// How many of those did.
    used: usize,
}

/// What came of the keys' shares.
#[derive(Default)]
struct Served {
    jobs: Vec<JobRow>,
    /// Whether any job is throttled no longer.
    moved: bool,
    /// Whether a job that was to start was locked.
    locked: bool,
}

impl Scope<'_> {
    /// Shares `room` among the keys whose turn it is.
    pub(super) async fn serve(
        &mut self,
        process: &Process,
        queue: &str,
        limit: Limit,
        running: &HashMap<String, usize>,
        room: usize,
    ) -> Result<LimitedClaim, Error> {
        let unseen = self.throttle(queue).await?;
        let mut claim = LimitedClaim::default();
        let (mut more, mut locked) = (unseen.is_some(), false);
        if room > 0 {
            let mut keys = self.keys(limit, running, room).await?;
            share(&mut keys, room);
            let shared: usize = keys.iter().map(|key| key.share).sum();
            let served = self.take(process, &mut keys, unseen).await?;
            let moved = served.moved;
            (claim.jobs, locked) = (served.jobs, served.locked);
            let put_off = self.pass_turns(limit, &keys).await?;
            // What a key left of its share, or could not use, may do for another.
            more |= claim.jobs.len() < room && (put_off || moved && claim.jobs.len() < shared);
        }
        let schema = self.tx.dialect().schema;
        if more {
            claim.again = Some(Duration::ZERO);
        } else if limit.rate.is_some() && claim.jobs.len() < room {
            let sql = format!(
                "SELECT turn FROM {schema}.braidway_lane WHERE scope = $1 AND turn > $5
                 ORDER BY turn LIMIT 1"
            );
            let now = self.now;
            let next: Vec<(i64,)> = self.query(&sql, &()).bind(now).fetch().await?;
            claim.again = next.first().map(|&(turn,)| self.until(turn));
        }
        if locked {
            claim.again = claim.again.into_iter().chain([LOCKED_PAUSE]).min();
        }
        Ok(claim)
    }

    /// The next keys in turn: enough to fill `room`, even if all that have jobs running are full.
    async fn keys(
        &mut self,
        limit: Limit,
        running: &HashMap<String, usize>,
        room: usize,
    ) -> Result<Vec<Key>, Error> {
        let dialect = self.tx.dialect();
        let schema = &dialect.schema;
        let is_known = dialect.is_known();
        let sql = format!(
            "SELECT lane, coalesce(
                 (SELECT rested_at FROM {schema}.braidway_rate WHERE lane = own.lane), 0)
             FROM {schema}.braidway_lane AS own
             WHERE scope = $1 AND turn <= $5 AND (
                 SELECT 1 FROM {schema}.braidway_held WHERE lane = own.lane AND {is_known}
                 ORDER BY priority LIMIT 1) = 1
             ORDER BY turn LIMIT $6"
        );
        let (now, count) = (self.now, (room + running.len()) as i64);
        let rows = self.query(&sql, &()).bind(now).bind(count).fetch().await?;
        let key = |(name, rested_at): (String, i64)| {
            let running = running.get(&name).copied().unwrap_or(0);
            Key {
                room: limit.room(running, rested_at, now),
                share: 0,
                used: 0,
                name,
                running,
                rested_at,
            }
        };
        Ok(rows.into_iter().map(key).collect())
    }

    /// Starts each key's share, as far as it has jobs.
    async fn take(
        &mut self,
        process: &Process,
        keys: &mut [Key],
        unseen: Option<i64>,
    ) -> Result<Served, Error> {
        let served = keys.iter().filter(|key| key.share > 0);
        let mut left: HashMap<_, _> = served.map(|key| (&*key.name, key.share)).collect();
        let Some(&depth) = left.values().max() else {
            return Ok(Served::default());
        };
        let names = Vec::from_iter(left.keys().copied());
        let (mut chosen, mut stale) = (HashMap::new(), HashSet::new());
        for throttled in self.fronts(&names, depth).await? {
            // A job that has not been seen yet may be of this key, and more urgent.
            let is_next = unseen.is_none_or(|priority| throttled.priority <= priority);
            if !throttled.belongs {
                stale.insert(throttled.key);
            } else if let Some(left @ 1..) = left.get_mut(&*throttled.key).filter(|_| is_next) {
                *left -= 1;
                chosen.insert(throttled.id, throttled.key);
            }
        }
        let mut ids = Vec::from_iter(chosen.keys().copied());
        let dialect = self.tx.dialect();
        let jobs = self
            .start(process, &still_throttled(&dialect, "$2"), &ids)
            .await?;
        if !stale.is_empty() {
            // Jobs are cancelled and deleted in bulk, so where there is one there may be many.
            let stale = Vec::from_iter(stale.iter().map(String::as_str));
            let fronts = self.fronts(&stale, depth.max(FRONT / stale.len()));
            let strays = fronts
                .await?
                .into_iter()
                .filter(|throttled| !throttled.belongs);
            let strays = Vec::from_iter(strays.map(|throttled| throttled.id));
            self.give_back(&strays).await?;
            ids.extend(strays);
        }
        let moved = self.forget(&ids, &names).await? > 0;
        let mut used = HashMap::<_, usize>::new();
        for job in &jobs {
            *used.entry(&chosen[&job.id.0]).or_default() += 1;
        }
        for key in keys {
            key.used = used.get(&key.name).copied().unwrap_or(0);
        }
        Ok(Served {
            locked: jobs.len() < chosen.len(),
            jobs,
            moved,
        })
    }

    /// Sends the keys that were served to the back, and those that have spent their rate to the
    /// time of their next start. Returns whether one of the latter had stood in the way.
    async fn pass_turns(&mut self, limit: Limit, keys: &[Key]) -> Result<bool, Error> {
        let (mut turns, mut rates, mut put_off) = (HashMap::new(), HashMap::new(), false);
        for key in keys {
            let mut turn = self.now;
            if let Some(rate) = limit.rate {
                let rested_at = rate.spend(key.rested_at, self.now, key.used);
                turn = rate.next(rested_at, self.now);
                if key.used > 0 || turn > self.now {
                    rates.insert(&*key.name, rested_at);
                }
            }
            if key.share > 0 || turn > self.now {
                put_off |= key.share == 0;
                turns.insert(&*key.name, turn);
            }
        }
        self.set_rates(&rates).await?;
        let dialect = self.tx.dialect();
        let schema = &dialect.schema;
        let members = dialect.members("$4");
        if !turns.is_empty() {
            let sql = format!(
                "UPDATE {schema}.braidway_lane SET turn = CAST(entry.value AS bigint)
                 FROM {members} AS entry WHERE lane = entry.key"
            );
            self.query(&sql, &turns).execute().await?;
        }
        Ok(put_off)
    }
}

/// Gives each slot to the key with the fewest jobs running, and of those to the first in turn.
fn share(keys: &mut [Key], slots: usize) {
    let open = keys.iter().enumerate().filter(|(_, key)| key.room > 0);
    let mut next = BinaryHeap::from_iter(open.map(|(turn, key)| Reverse((key.running, turn))));
    for _ in 0..slots {
        let Some(Reverse((running, turn))) = next.pop() else {
            return;
        };
        let key = &mut keys[turn];
        key.share += 1;
        if key.share < key.room {
            next.push(Reverse((running + 1, turn)));
        }
    }
}
