//! A summary of work that has not ended.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use super::guards::Caller;
use crate::Store;

/// The work under way at one moment, by label. It may be stale as soon as it is made.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Outstanding(Vec<OutstandingWork>);

/// The [`Outstanding`] work that has one label.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct OutstandingWork {
    /// What it is: `transaction`, `snapshot`, `statement`, `attempt at KIND`, or one of the
    /// engine's own calls, such as `jobs.settle`.
    pub label: String,
    /// How many there are.
    pub count: usize,
    /// The age of the oldest.
    pub oldest: Duration,
}

impl Outstanding {
    /// The work, in the order of its labels.
    pub fn work(&self) -> &[OutstandingWork] {
        &self.0
    }
}

/// From the label and age of each piece of work.
impl FromIterator<(String, Duration)> for Outstanding {
    fn from_iter<I: IntoIterator<Item = (String, Duration)>>(pieces: I) -> Self {
        let mut labels = BTreeMap::<_, (usize, Duration)>::new();
        for (label, age) in pieces {
            let (count, oldest) = labels.entry(label).or_default();
            (*count, *oldest) = (*count + 1, age.max(*oldest));
        }
        let work = |(label, (count, oldest))| OutstandingWork {
            label,
            count,
            oldest,
        };
        Self(labels.into_iter().map(work).collect())
    }
}

impl fmt::Display for Outstanding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0.is_empty() {
            return f.write_str("nothing");
        }
        for (index, work) in self.0.iter().enumerate() {
            let comma = if index == 0 { "" } else { ", " };
            let (label, count, oldest) = (&work.label, work.count, work.oldest);
            write!(f, "{comma}{label} ({count}, for up to {oldest:.1?})")?;
        }
        Ok(())
    }
}

impl Store {
    /// The label and age of each session and transaction that holds a guard.
    pub fn in_use(&self) -> impl Iterator<Item = (String, Duration)> + use<> {
        let open = self.shared.guards.open().into_iter();
        open.map(|open| {
            (
                open.receipt.snapshot().label().to_owned(),
                open.since.elapsed(),
            )
        })
    }

    /// Whether the calling task began any of those.
    pub fn is_used_by_caller(&self) -> bool {
        let open = self.shared.guards.open();
        open.iter().any(|open| open.caller == Caller::current())
    }

    /// Waits for those that are open now, apart from the calling task's, which could not end
    /// meanwhile. It is cancel safe.
    pub async fn others_ended(&self) {
        for open in self.shared.guards.open() {
            if open.caller != Caller::current() {
                open.receipt.wait_released().await;
            }
        }
    }
}
