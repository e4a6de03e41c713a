//! Session windows. A key's open sessions never overlap, so they are in order of start and of end.

use std::{
    collections::{BTreeMap, VecDeque},
    fmt,
    hash::Hash,
    time::Duration,
};

use foldhash::HashMap;

use super::{
    Shape, Window,
    store::{Invalid, Nanos, Store, duration, length, nanos},
};

/// The shape of [session](super::Windows::sessions) windows.
#[derive(Clone, Copy)]
pub struct Sessions<M> {
    pub(super) gap: Duration,
    pub(super) merge: M,
}

impl<M> fmt::Debug for Sessions<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sessions")
            .field("gap", &self.gap)
            .finish_non_exhaustive()
    }
}

impl<K, A, M> Shape<K, A> for Sessions<M>
where
    K: Hash + Eq + Clone + Send + 'static,
    A: Default + Send + 'static,
    M: FnMut(&mut A, A) + Send + 'static,
{
    type Store = OpenSessions<K, A, M>;

    fn check(&self) -> Result<(), Invalid> {
        length("gap", self.gap)
    }

    fn store(self) -> Self::Store {
        OpenSessions {
            gap: nanos(self.gap),
            merge: self.merge,
            by_key: HashMap::default(),
            agenda: BTreeMap::new(),
            opened: 0,
            events: 0,
        }
    }
}

#[derive(Debug)]
pub struct OpenSessions<K, A, M> {
    gap: Nanos,
    merge: M,
    /// No list is empty.
    by_key: HashMap<K, VecDeque<Session<A>>>,
    /// One entry for each session. An event that extends a session leaves its entry alone; that
    /// is moved when it comes up.
    agenda: BTreeMap<Filed, K>,
    opened: u64,
    events: u64,
}

/// An end that a session has had, and how many sessions opened before it.
type Filed = (Nanos, u64);

#[derive(Debug)]
struct Session<A> {
    start: Nanos,
    end: Nanos,
    filed: Filed,
    events: u64,
    value: A,
}

impl<K, A, M> Store<K, A> for OpenSessions<K, A, M>
where
    K: Hash + Eq + Clone + Send + 'static,
    A: Default + Send + 'static,
    M: FnMut(&mut A, A) + Send + 'static,
{
    fn add(&mut self, key: K, time: Nanos, watermark: Nanos, mut fold: impl FnMut(&mut A)) -> bool {
        let end = time + self.gap;
        let sessions = match self.by_key.get_mut(&key) {
            Some(sessions) if time >= watermark.min(sessions[0].start) => sessions,
            None if time >= watermark => self.by_key.entry(key.clone()).or_default(),
            // It may belong to a session that has closed.
            _ => return false,
        };
        let at = sessions.partition_point(|session| session.end <= time);
        if sessions.get(at).is_none_or(|next| next.start >= end) {
            let filed = (end, self.opened);
            self.opened += 1;
            self.agenda.insert(filed, key);
            let session = Session {
                start: time,
                end,
                filed,
                events: 0,
                value: A::default(),
            };
            sessions.insert(at, session);
        }
        // A session is at least a gap long, so one event can bridge no more than two.
        let bridged = sessions.get(at + 1).is_some_and(|next| next.start < end);
        let later = bridged.then(|| sessions.remove(at + 1)).flatten();
        let session = &mut sessions[at];
        session.start = session.start.min(time);
        session.end = session.end.max(end);
        fold(&mut session.value);
        session.events += 1;
        self.events += 1;
        if let Some(later) = later {
            self.agenda.remove(&later.filed);
            session.end = later.end;
            session.events += later.events;
            (self.merge)(&mut session.value, later.value);
        }
        true
    }

    fn close_next(&mut self, mut limit: Nanos, mut emit: impl FnMut(Window<K, A>)) -> bool {
        let mut closed = false;
        while let Some(entry) = self.agenda.first_entry().filter(|at| at.key().0 <= limit) {
            let ((end, ordinal), key) = entry.remove_entry();
            let sessions = self.by_key.get_mut(&key).expect("an entry has a session");
            // The key's earlier sessions end, and so were filed, before this one: they have closed.
            let mut session = sessions.pop_front().expect("no list is empty");
            if session.end > end {
                session.filed = (session.end, ordinal);
                self.agenda.insert(session.filed, key);
                sessions.push_front(session);
                continue;
            }
            if sessions.is_empty() {
                self.by_key.remove(&key);
            }
            self.events -= session.events;
            (limit, closed) = (end, true);
            emit(Window {
                key,
                start: duration(session.start),
                end: duration(end),
                value: session.value,
                evicted: false,
            });
        }
        closed
    }

    fn due(&self) -> Nanos {
        self.agenda.keys().next().map_or(Nanos::MAX, |at| at.0)
    }

    fn open(&self) -> usize {
        self.agenda.len()
    }

    fn events(&self) -> u64 {
        self.events
    }
}
