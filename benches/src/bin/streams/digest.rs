//! A checksum of rows of numbers that their order does not change, in Rust and in SQL.

use serde::{Deserialize, Serialize};

/// A prime whose square fits an `i64`.
const MODULUS: i64 = (1 << 31) - 1;
const FACTOR: i64 = 48_271;

#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Serialize)]
pub(crate) struct Digest {
    pub(crate) rows: i64,
    pub(crate) sum: i64,
}

impl Digest {
    /// The hash is squared, or a value could move from one row to another unseen.
    pub(crate) fn add(&mut self, row: &[i64]) {
        let hash = (row.iter()).fold(0, |hash, value| (hash * FACTOR + value) % MODULUS);
        self.rows += 1;
        self.sum += hash * hash % MODULUS;
    }

    /// Selects the two fields for these columns of a table.
    pub(crate) fn query(table: &str, columns: &[&str]) -> String {
        let step = |hash, column| format!("(({hash} * {FACTOR} + {column}) % {MODULUS})");
        let hash = columns.iter().fold("0".to_owned(), step);
        format!("SELECT count(*), coalesce(sum({hash} * {hash} % {MODULUS}), 0) FROM {table}")
    }
}
