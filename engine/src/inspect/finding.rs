//! What a diagnosis says.

use std::fmt;
use std::time::Duration;

/// The result of one check, or one of its results.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Finding {
    /// What was checked.
    pub check: Check,
    /// How much it matters.
    pub severity: Severity,
    /// What was seen. It may hold users' text.
    pub seen: String,
    /// What to do, unless all is well. Commands are in backticks.
    pub remedy: Option<String>,
}

/// What a [`Finding`] is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Check {
    /// Processes that have died or let their lease expire, and the jobs that they have claimed.
    Processes,
    /// Whether somebody does the upkeep.
    Leader,
    /// Jobs of a kind that nobody serves in their queue.
    Unserved,
    /// Attempts that have been running for long.
    Attempts,
    /// Due jobs that have waited for long, or that wait in a paused queue.
    Queues,
    /// Jobs that are parked until somebody retries them.
    Parked,
    /// Runs that have failed, or that nobody works on.
    Runs,
    /// What holds back PostgreSQL's vacuum, or makes SQLite's write-ahead log grow.
    Snapshots,
}

/// How much a [`Finding`] matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Severity {
    /// All is well.
    Ok,
    /// It may be meant, or pass by itself.
    Warning,
    /// Somebody should act.
    Problem,
}

impl fmt::Display for Check {
    /// One word.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

impl fmt::Display for Severity {
    /// One word.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

impl Severity {
    pub(super) fn problem_if(certain: bool) -> Self {
        match certain {
            true => Self::Problem,
            false => Self::Warning,
        }
    }
}

/// Something that is amiss: how much it matters, what was seen, and what to do.
pub(super) type Fault = (Severity, String, String);

/// The most faults that one check lists.
const LISTED: usize = 10;

impl Check {
    /// The worst of `faults`, or else that all is `well`.
    pub(super) fn findings(
        self,
        faults: impl IntoIterator<Item = Fault>,
        well: impl Into<String>,
    ) -> Vec<Finding> {
        let finding = |severity, seen, remedy| Finding {
            check: self,
            severity,
            seen,
            remedy,
        };
        let mut faults = Vec::from_iter(faults);
        if faults.is_empty() {
            return vec![finding(Severity::Ok, well.into(), None)];
        }
        faults.sort_by_key(|(severity, ..)| std::cmp::Reverse(*severity));
        if let Some(&(severity, ..)) = faults.get(LISTED) {
            let seen = format!("{} more of this kind", faults.len() - LISTED);
            faults.truncate(LISTED);
            faults.push((
                severity,
                seen,
                "deal with those above, and look again".into(),
            ));
        }
        let listed = |(severity, seen, remedy)| finding(severity, seen, Some(remedy));
        faults.into_iter().map(listed).collect()
    }
}

/// `1 job`, `7 jobs` or `at least 100 jobs`.
pub(super) fn jobs(count: u64, capped: bool) -> String {
    let least = if capped { "at least " } else { "" };
    format!("{least}{count} job{}", if count == 1 { "" } else { "s" })
}

/// `42s`, `12m`, `5h` or `3d`, rounded down.
pub(super) fn roughly(duration: Duration) -> String {
    match duration.as_secs() {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..7200 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h", seconds / 3600),
        seconds => format!("{}d", seconds / 86_400),
    }
}

/// `name` as the last argument of a shell's command, whatever it holds.
pub(super) fn argument(name: &str) -> String {
    let plain = |c: char| c.is_ascii_alphanumeric() || "_-.".contains(c);
    let dashes = if name.starts_with('-') { "-- " } else { "" };
    match name.chars().all(plain) {
        true => format!("{dashes}{name}"),
        false => format!("{dashes}'{}'", name.replace('\'', r"'\''")),
    }
}
