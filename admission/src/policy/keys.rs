//! What a process has been granted of its shared limits, and which waiting call is next.
//!
//! A call starts only when its key and the whole both have room, so that it never sits on the one
//! while it waits for the other.

use std::{
    collections::{HashMap, VecDeque},
    mem,
    time::Duration,
};

use tokio::time::Instant;

use super::{
    limit::Limit,
    source::{Ask, Grant},
};

/// How long a granted start may be put off. Older ones would bunch up with the next.
const FRESH: Duration = Duration::from_millis(50);

/// `W` is a waiting call.
pub(super) struct Keys<W> {
    /// The most calls that this process makes at once.
    concurrency: usize,
    whole: Share,
    per_key: Limit,
    entries: HashMap<String, Key<W>>,
    /// The keys that may have both a waiting call and room for it, in turn.
    turns: VecDeque<String>,
    fresh_until: Instant,
    /// When the permits may have gone to others, unless a later answer says that they have not.
    lapses: Option<Instant>,
}

struct Key<W> {
    share: Share,
    waiting: VecDeque<W>,
    has_turn: bool,
}

/// This process's part of one limit.
struct Share {
    limit: Limit,
    running: usize,
    permits: usize,
    /// `None` without a rate.
    starts: Option<usize>,
    /// How many calls have started since the last ask.
    started: usize,
}

impl Share {
    fn new(limit: Limit) -> Self {
        let mut share = Self {
            limit,
            running: 0,
            permits: 0,
            starts: None,
            started: 0,
        };
        share.receive(Grant::nothing(limit));
        share
    }

    fn receive(&mut self, grant: Grant) {
        (self.permits, self.starts) = (grant.permits, grant.starts);
    }

    fn is_open(&self, fresh: bool) -> bool {
        self.running < self.permits && self.starts.is_none_or(|starts| fresh && starts > 0)
    }

    fn start(&mut self) {
        self.running += 1;
        self.started += 1;
        self.starts = self.starts.map(|starts| starts - 1);
    }

    /// Gives up what is not needed. Of the `waiting` calls, `ready` could start now.
    fn ask(&mut self, key: Option<&str>, waiting: usize, ready: usize) -> Ask {
        let permits = self.running + ready;
        if self.limit.concurrency.is_some() {
            self.permits = self.permits.min(permits);
        }
        Ask {
            key: key.map(str::to_owned),
            limit: self.limit,
            keeps: self.running.max(self.permits),
            permits,
            starts: waiting.min(ready + 2 * mem::take(&mut self.started) + 1),
            unused: self.starts.as_mut().map_or(0, mem::take),
        }
    }
}

impl<W> Keys<W> {
    pub(super) fn new(concurrency: usize, whole: Limit, per_key: Limit) -> Self {
        Self {
            concurrency,
            whole: Share::new(whole),
            per_key,
            entries: HashMap::new(),
            turns: VecDeque::new(),
            fresh_until: Instant::now(),
            lapses: None,
        }
    }

    /// Whether no call waits or runs, and the source has been told so.
    pub(super) fn is_idle(&self) -> bool {
        self.entries.is_empty()
    }

    pub(super) fn wait(&mut self, key: &str, call: W) {
        let entry = self.entries.entry(key.to_owned()).or_insert_with(|| Key {
            share: Share::new(self.per_key),
            waiting: VecDeque::new(),
            has_turn: false,
        });
        entry.waiting.push_back(call);
        entry.line_up(key, &mut self.turns);
    }

    pub(super) fn end(&mut self, key: &str) {
        let entry = self
            .entries
            .get_mut(key)
            .expect("a running call has its key");
        self.whole.running -= 1;
        entry.share.running -= 1;
        entry.line_up(key, &mut self.turns);
    }

    /// Counts the next call that may start as running, and returns it with its key.
    pub(super) fn next(&mut self, now: Instant) -> Option<(String, W)> {
        if self.lapses.is_some_and(|lapses| now >= lapses) {
            return None;
        }
        let fresh = now < self.fresh_until;
        while self.whole.running < self.concurrency && self.whole.is_open(fresh) {
            let key = self.turns.pop_front()?;
            let Some(entry) = self.entries.get_mut(&key) else {
                continue;
            };
            entry.has_turn = false;
            if entry.share.is_open(fresh)
                && let Some(call) = entry.waiting.pop_front()
            {
                self.whole.start();
                entry.share.start();
                entry.line_up(&key, &mut self.turns);
                return Some((key, call));
            }
        }
        None
    }

    /// What to ask for, leaving out the calls that have `gone`. The whole comes last.
    pub(super) fn asks(&mut self, gone: impl Fn(&W) -> bool) -> Vec<Ask> {
        let free = self.concurrency - self.whole.running;
        let (mut asks, mut all_waiting, mut all_ready) = (Vec::new(), 0, 0);
        for (key, Key { share, waiting, .. }) in &mut self.entries {
            waiting.retain(|call| !gone(call));
            let ready = waiting.len().min(share.limit.free_slots(share.running));
            asks.push(share.ask(Some(key), waiting.len(), ready.min(self.concurrency)));
            all_waiting += waiting.len();
            all_ready += ready;
        }
        asks.push(self.whole.ask(None, all_waiting, all_ready.min(free)));
        asks
    }

    /// Takes in the answers. Without any, nothing that is limited starts. They last from when they
    /// were `asked` for, since they may have been long on their way.
    pub(super) fn receive(
        &mut self,
        asks: &[Ask],
        grants: Option<&[Grant]>,
        asked: Instant,
        now: Instant,
    ) {
        self.fresh_until = now + FRESH;
        let lasts = grants.into_iter().flatten().filter_map(|grant| grant.lasts);
        self.lapses = lasts.min().map(|lasts| asked + lasts);
        for (index, ask) in asks.iter().enumerate() {
            let grant = grants.map_or(Grant::nothing(ask.limit), |grants| grants[index]);
            let Some(key) = &ask.key else {
                self.whole.receive(grant);
                continue;
            };
            let entry = self.entries.get_mut(key).expect("only this removes a key");
            entry.share.receive(grant);
            entry.line_up(key, &mut self.turns);
            let unused = ask.permits + entry.share.running + entry.waiting.len() == 0;
            if unused && grants.is_some() {
                self.entries.remove(key);
            }
        }
    }
}

impl<W> Key<W> {
    fn line_up(&mut self, key: &str, turns: &mut VecDeque<String>) {
        if !self.waiting.is_empty() && !mem::replace(&mut self.has_turn, true) {
            turns.push_back(key.to_owned());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LEASE: Duration = Duration::from_secs(15);

    fn grant_one(keys: &mut Keys<u8>, asked: Instant, now: Instant) {
        let asks = keys.asks(|_| false);
        let grant = |ask: &Ask| Grant {
            permits: 1,
            lasts: Some(LEASE),
            ..Grant::nothing(ask.limit)
        };
        let grants = Vec::from_iter(asks.iter().map(grant));
        keys.receive(&asks, Some(&grants), asked, now);
    }

    #[test]
    fn no_call_starts_on_a_permit_that_has_outlived_its_lease() {
        let mut keys = Keys::new(4, Limit::new().concurrency(1), Limit::new());
        let start = Instant::now();
        let late = start + LEASE;
        keys.wait("", 1);
        keys.wait("", 2);
        grant_one(&mut keys, start, start);
        assert_eq!(keys.next(start), Some((String::new(), 1)));
        keys.end("");

        assert_eq!(keys.next(late), None, "the exchange has stalled");
        grant_one(&mut keys, start, late);
        assert_eq!(keys.next(late), None, "its answer is as old");

        grant_one(&mut keys, late, late);
        assert_eq!(keys.next(late), Some((String::new(), 2)));
    }
}
