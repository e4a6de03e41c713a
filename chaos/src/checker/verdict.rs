//! What was done, and which promises were broken.

use std::collections::BTreeMap;
use std::fmt;

// The promises that more than one check looks at.
pub(super) const BALANCES: &str = "every pipeline account balances";
pub(super) const ONCE: &str = "each item is written or rejected once";
pub(super) const LIMITED: &str = "no limit is exceeded";

/// How many breaches of one promise are shown.
const SHOWN: usize = 8;

#[derive(Default)]
pub(crate) struct Verdict {
    work: BTreeMap<String, usize>,
    breaches: BTreeMap<&'static str, Vec<String>>,
}

impl Verdict {
    pub(crate) fn expect_none(
        &mut self,
        promise: &'static str,
        breaches: impl IntoIterator<Item = String>,
    ) {
        for breach in breaches {
            self.breaches.entry(promise).or_default().push(breach);
        }
    }

    pub(super) fn expect(&mut self, promise: &'static str, kept: bool, breach: fmt::Arguments<'_>) {
        self.expect_none(promise, (!kept).then(|| breach.to_string()));
    }

    pub(super) fn count(&mut self, work: &str, amount: usize) {
        *self.work.entry(work.to_owned()).or_default() += amount;
    }

    pub(super) fn counted(&self, work: &str) -> usize {
        self.work.get(work).copied().unwrap_or(0)
    }

    /// How often a promise has been broken.
    pub(super) fn broken(&self, promise: &str) -> usize {
        self.breaches.get(promise).map_or(0, Vec::len)
    }

    pub(crate) fn is_clean(&self) -> bool {
        self.breaches.is_empty()
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "Work:")?;
        for (work, amount) in &self.work {
            writeln!(f, "{amount:>8}  {work}")?;
        }
        for (promise, breaches) in &self.breaches {
            writeln!(f, "VIOLATED, {} times: {promise}", breaches.len())?;
            for breach in breaches.iter().take(SHOWN) {
                writeln!(f, "          {breach}")?;
            }
        }
        if self.is_clean() {
            writeln!(f, "No violation.")?;
        }
        Ok(())
    }
}
