//! The balance of a run's items.

use std::fmt;
use std::ops::AddAssign;

/// What became of a run's items.
///
/// After every commit, `read + added = written + rejected + filtered + absorbed + held`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Account {
    /// Records taken from the source.
    pub read: u64,
    /// Extra items, from stages that made several out of one.
    pub added: u64,
    /// Items that reached the sinks.
    pub written: u64,
    /// Items set aside, each with its reason.
    pub rejected: u64,
    /// Items that a stage chose to pass over.
    pub filtered: u64,
    /// Items that keyed stages have taken into their state. What they later emit counts as added.
    pub absorbed: u64,
    /// Items waiting on durable edges, or for keyed stages.
    pub held: u64,
}

impl Account {
    /// The items whose fate is decided: written, rejected, filtered or absorbed.
    pub fn settled(&self) -> u64 {
        self.written + self.rejected + self.filtered + self.absorbed
    }
}

impl AddAssign for Account {
    fn add_assign(&mut self, other: Self) {
        self.read += other.read;
        self.added += other.added;
        self.written += other.written;
        self.rejected += other.rejected;
        self.filtered += other.filtered;
        self.absorbed += other.absorbed;
        self.held += other.held;
    }
}

impl fmt::Display for Account {
    /// The balance, without the rarer terms if they are zero: `9 read = 7 written + 2 rejected`.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let term = |count, name| match count {
            0 => String::new(),
            count => format!(" + {count} {name}"),
        };
        write!(f, "{} read{}", self.read, term(self.added, "added"))?;
        write!(
            f,
            " = {} written + {} rejected",
            self.written, self.rejected
        )?;
        f.write_str(&term(self.filtered, "filtered"))?;
        f.write_str(&(term(self.absorbed, "absorbed") + &term(self.held, "held")))
    }
}
