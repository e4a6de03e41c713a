//! What each part of a run has passed on and rejected.
//!
//! The counts are JSON objects in the run's row. So the statement that updates the account adds to
//! them too, and a reader sees both as of one commit.

use std::collections::BTreeMap;

use crate::dialect::{Dialect, Vendor};

/// Items by the name of a part: a run's totals, or what one transaction adds to them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PartCounts {
    /// Those that came out of it, or that it wrote.
    pub passed: Counts,
    /// Those that it set aside.
    pub rejected: Counts,
}

/// A number for each of some parts.
#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Counts(BTreeMap<String, i64>);

impl Counts {
    /// Adds to the number of `part`, or takes from it.
    pub fn add(&mut self, part: &str, items: i64) {
        match self.0.get_mut(part) {
            Some(count) => *count += items,
            None => _ = self.0.insert(part.to_owned(), items),
        }
    }

    /// Adds all of `other`.
    pub fn merge(&mut self, other: &Self) {
        for (part, items) in &other.0 {
            self.add(part, *items);
        }
    }

    /// The total of `part`.
    pub fn of(&self, part: &str) -> u64 {
        self.0.get(part).map_or(0, |&count| count.max(0) as u64)
    }

    /// The parts whose total is not zero.
    pub(crate) fn parts(&self) -> impl Iterator<Item = &str> {
        let counted = self.0.iter().filter(|(_, count)| **count > 0);
        counted.map(|(part, _)| &**part)
    }
}

impl Dialect {
    /// An assignment that adds the [`Counts`] in `parameter` to those in `column`.
    pub(super) fn add_counts(&self, column: &str, parameter: &str) -> String {
        let object = match self.vendor {
            Vendor::Postgres => "json_object_agg",
            Vendor::Sqlite => "json_group_object",
        };
        let [stored, added] = [column, parameter].map(|json| self.members(json));
        format!(
            "{column} = CASE {parameter} WHEN '{{}}' THEN {column} ELSE (
                SELECT CAST({object}(key, total) AS text) FROM (
                    SELECT key, sum(CAST(value AS bigint)) AS total FROM (
                        SELECT key, value FROM {stored}
                        UNION ALL SELECT key, value FROM {added}) AS terms
                    GROUP BY key) AS totals) END"
        )
    }
}
