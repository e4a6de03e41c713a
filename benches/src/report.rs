//! The table, and the file of results.

use std::collections::BTreeMap;
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::row::{Comparison, Row};

/// A JSON object with the latest comparison of each row.
pub(crate) struct Results(PathBuf);

impl Results {
    pub(crate) fn new(folder: &Path, bench: &str) -> Self {
        Self(folder.join(format!("{bench}.json")))
    }

    /// A bench that has never run has no rows.
    pub(crate) fn read(&self) -> Result<BTreeMap<String, Comparison>> {
        let read = || -> Result<_> {
            match fs::read(&self.0) {
                Err(error) if error.kind() == ErrorKind::NotFound => Ok(BTreeMap::new()),
                json => Ok(serde_json::from_slice(&json?)?),
            }
        };
        read().with_context(|| format!("read {}", self.0.display()))
    }

    /// Replaces one row and keeps the others. A row that failed loses its earlier result.
    pub(crate) fn set(&self, row: &str, comparison: Option<&Comparison>) -> Result<()> {
        let mut rows = self.read()?;
        match comparison {
            Some(comparison) => rows.insert(row.to_owned(), comparison.clone()),
            None => rows.remove(row),
        };
        let json = serde_json::to_string_pretty(&rows)? + "\n";
        fs::write(&self.0, json).with_context(|| format!("write {}", self.0.display()))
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
