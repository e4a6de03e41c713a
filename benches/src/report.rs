//! The table, and the file of results.

use std::collections::BTreeMap;
use std::fs;
use std::io::ErrorKind;
use std::path::PathBuf;

use anyhow::{Context, Result};
use serde_json::Value;

use crate::row::{Comparison, Row};

/// A JSON object with the latest comparison of each row.
pub(crate) struct Results(PathBuf);

impl Results {
    pub(crate) fn new(file: PathBuf) -> Self {
        Self(file)
    }

    /// Replaces one row and keeps the others. A row that failed loses its earlier result.
    pub(crate) fn set(&self, row: &str, comparison: Option<&Comparison>) -> Result<()> {
        let update = || -> Result<()> {
            let mut rows: BTreeMap<String, Value> = match fs::read(&self.0) {
                Err(error) if error.kind() == ErrorKind::NotFound => BTreeMap::new(),
                json => serde_json::from_slice(&json?)?,
            };
            match comparison {
                Some(comparison) => rows.insert(row.to_owned(), serde_json::to_value(comparison)?),
                None => rows.remove(row),
            };
            Ok(fs::write(
                &self.0,
                serde_json::to_string_pretty(&rows)? + "\n",
            )?)
        };
        update().with_context(|| format!("update {}", self.0.display()))
    }
}

pub(crate) fn print(rows: &[(&Row, Comparison)]) {
    if !rows.is_empty() {
        line([
            "row",
            "ours",
            "peer",
            "unit",
            "ratio",
            "target",
            "best peer",
        ]);
    }
    for (row, comparison) in rows {
        let [ours, peer, ratio] =
            [comparison.ours, comparison.peer, comparison.ratio].map(|n| format!("{n:.2}"));
        let target = match row.target {
            Some(target) if comparison.ratio >= target => format!("{target} met"),
            Some(target) => format!("{target} MISSED"),
            None => "none".to_owned(),
        };
        let (unit, name) = (comparison.unit, comparison.peer_name);
        line([row.name, &ours, &peer, unit, &ratio, &target, name]);
    }
}

fn line([row, ours, peer, unit, ratio, target, name]: [&str; 7]) {
    println!("{row:<20} {ours:>9} {peer:>9}  {unit:<10} {ratio:>6}  {target:<12} {name}");
}
