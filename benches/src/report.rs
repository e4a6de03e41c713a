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
            "by hand",
            "unit",
            "ratio",
            "target",
            "best peer",
        ]);
    }
    for (row, result) in rows {
        let [ours, peer, limit, ratio] =
            [Some(result.ours), result.peer, result.limit, result.ratio]
                .map(|figure| figure.map_or("-".to_owned(), |figure| format!("{figure:.2}")));
        let target = match result.target.filter(|_| result.ratio.is_some()) {
            Some(target) if result.missed() => format!("{target} MISSED"),
            Some(target) => format!("{target} met"),
            None => "-".to_owned(),
        };
        let (unit, name) = (&result.unit, result.peer_name.as_deref().unwrap_or("-"));
        line([row.name, &ours, &peer, &limit, unit, &ratio, &target, name]);
    }
}

fn line([row, ours, peer, limit, unit, ratio, target, name]: [&str; 8]) {
    println!(
        "{row:<20} {ours:>9} {peer:>9} {limit:>9}  {unit:<13} {ratio:>6}  {target:<12} {name}"
    );
}
