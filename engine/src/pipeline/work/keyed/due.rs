//! When a key group next has something to do without an item.

use braidway_store::{CellKind, CellWrites, Outlook};

use crate::pipeline::state::{Slot, Time};

/// The earliest time of each. After a cancelled timer, say, it may be earlier than it need be.
#[derive(Clone, Copy, Default)]
pub(in crate::pipeline::work) struct Due {
    pub(super) timer: Option<Time>,
    pub(super) kept: Option<Time>,
    pub(super) expiry: Option<Time>,
}

fn earlier(a: Option<Time>, b: Option<Time>) -> Option<Time> {
    a.into_iter().chain(b).min()
}

impl Due {
    pub(in crate::pipeline::work) fn of(outlook: &Outlook) -> Self {
        let first = |kind: CellKind| {
            let [first, _] = outlook.ends[kind.index()].as_ref()?;
            Slot::parse(first)?.0.time()
        };
        Self {
            timer: first(CellKind::Timer),
            kept: first(CellKind::Kept),
            expiry: outlook.expires,
        }
    }

    pub(super) fn add(&mut self, writes: &CellWrites) {
        for (name, expires, _) in &writes.stored {
            match Slot::parse(name) {
                Some((Slot::Timer(time), _)) => self.timer = earlier(self.timer, Some(time)),
                Some((Slot::Kept(time), _)) => self.kept = earlier(self.kept, Some(time)),
                _ => self.expiry = earlier(self.expiry, *expires),
            }
        }
    }

    pub(in crate::pipeline::work) fn has_timers(
        self,
        watermark: Time,
        closing: Option<Time>,
    ) -> bool {
        (self.timer).is_some_and(|first| first <= watermark || closing.is_some())
    }

    /// The watermark at which a timer fires, or a cell has been expired for `grace`.
    pub(in crate::pipeline::work) fn next(self, grace: Time) -> Option<Time> {
        let expiry = earlier(self.kept, self.expiry);
        earlier(self.timer, expiry.map(|time| time.saturating_add(grace)))
    }
}
